/* Makes one shadow entry from one guest entry. Faults, prefetch, table writes and resyncs all end
 * here.
 */
#include "mmu/shadow/internal.h"

/* A 32-bit guest's entry, as a PAE guest would have written it. Its tables cannot be shadowed in
 * their own format, which does not reach all of the host's memory. A directory entry covers 4 MiB
 * and ours 2, so each is the source of two. */
static u64 widened_source(const struct shadow_table *table, unsigned index)
{
    const _Atomic u32 *guest = table->guest;

    if (table->level == 1)
        return atomic_load_explicit(&guest[index], memory_order_acquire);

    u64 entry = atomic_load_explicit(&guest[index / 2], memory_order_acquire);

    if (!(entry & PTE_LARGE && table->role & ROLE_PSE))
        return entry & ~PTE_LARGE;
    return walk_widen_large(entry) + index % 2 * LARGE_PAGE_SIZE;
}

NOINLINE u64 entry_odd_source(const struct shadow_table *table, unsigned index)
{
    if (table->role & ROLE_DIRECT)
        return table->origin + ((u64)index << level_shift(table->level));
    return widened_source(table, index);
}

/* ---- Storing entries ---- */

/* Settles an upper entry that has just been cleared or replaced.
 *
 * Invariant 6: the guest may follow its change with a single INVLPG, which on its own tables would
 * cover a whole large page and every cached link. Ours covers one address. So where more could be
 * left in a TLB, it is flushed of all that is stale. That can wait for its vCPU's next exit,
 * because the INVLPG that the guest owes is such an exit. */
static NOINLINE void forget_upper(struct shadow *shadow, struct shadow_table *table, unsigned index,
                                  u64 entry, u64 source)
{
    bool needs_flush = source & PTE_LARGE && table->role & ROLE_32BIT;

    shadow->link_changes++;
    if (!table->sources[index])
        size_note_loss(shadow, table, entry);
    if (entry & SHADOW_SUPERPAGE)
        entry = superpage_forget(shadow, superpage_leaf(shadow, table->first_slot + index, source));
    if (entry_is_link(table->level, entry)) {
        struct shadow_table *child = table_below(entry);

        child->parent_slots ^= table->first_slot + index;
        child->parents--;
        if (child->first_parent == table->first_slot + index)
            child->first_parent = 0;
        /* A child that goes is emptied, and answers for its own entries. */
        needs_flush = source & PTE_LARGE || child->parents;
        if (!child->parents)
            table_drop(shadow, child);
    }
    if (needs_flush)
        stale_flush_later(shadow); /* invariant 6 */
}

/* A TLB that keeps an entry from before it became writable only causes one more fault. */
static bool loses_anything(u64 old, u64 entry)
{
    return (old ^ entry) & ~(PTE_ACCESSED | (entry & (PTE_WRITABLE | SHADOW_MAY_WRITE)));
}

/* This and entry_clear store every entry, an upper table's too. */
static ALWAYS_INLINE void put(struct shadow *shadow, struct shadow_table *table, unsigned index,
                              u64 entry, u64 source)
{
    u64 *place = &table->entries[index], old = entry_load(place);

    table->sources[index] = source;
    entry_store(place, entry);
    if (!old) {
        table->present[index / 64] |= BIT(index % 64);
        table->count++;
    } else if (table != shadow->noted && loses_anything(old, entry)) {
        stale_note_entry(shadow, table, index);
    }
}

void entry_clear(struct shadow *shadow, struct shadow_table *table, unsigned index)
{
    u64 *place = &table->entries[index], old = entry_load(place), source = table->sources[index];

    if (!old)
        return;
    table->sources[index] = 0;
    entry_store(place, 0);
    table->present[index / 64] &= ~BIT(index % 64);
    table->count--;
    if (table != shadow->noted)
        stale_note_entry(shadow, table, index);
    if (table->level > 1)
        forget_upper(shadow, table, index, old, source);
}

/* Invariant 7, break before make. If a large page turned into a link in one store, another core
 * could load a small page while it still held the large one. So the entry is made absent first, and
 * size_prepare flushes every TLB before the new one appears. */
static void put_in_upper(struct shadow *shadow, struct shadow_table *table, unsigned index,
                         u64 entry, u64 source)
{
    u64 old = entry_load(&table->entries[index]), old_source = table->sources[index];

    if (old && size_may_change(table->level, old, entry)) {
        entry_clear(shadow, table, index);
        old = 0;
    }
    if (!old)
        size_prepare(shadow, table, entry);
    shadow->link_changes++;
    put(shadow, table, index, entry, source);
    if (old)
        forget_upper(shadow, table, index, old, old_source);
}

/* ---- Entries that map pages ---- */

/* `source` with the rights that its entry is to give. Where the supervisor may write any page,
 * those are the rights of the whole path. A supervisor's page can simply be made writable. A
 * read-only user page cannot, or the user could write it too: see overrides_read_only. */
static u64 effective_source(u32 role, u64 source)
{
    if (likely(!(role & ROLE_NO_WP)))
        return source;
    source &=
        ~((role & ROLE_READ_ONLY ? PTE_WRITABLE : 0) | (role & ROLE_SUPERVISOR ? PTE_USER : 0));
    source |= role & ROLE_NO_EXECUTE ? PTE_NO_EXECUTE : 0;
    return source & PTE_USER ? source : source | PTE_WRITABLE;
}

/* Invariant 1: a clean page stays read-only, so that its first write faults and our walker sets the
 * guest's dirty bit. Otherwise the guest could discard the page without saving it. */
static bool allows_write(u64 source)
{
    return (source & (PTE_WRITABLE | PTE_DIRTY)) == (PTE_WRITABLE | PTE_DIRTY);
}

/* Guest RAM is always write-back, whatever the guest's cache bits say. Accessed and dirty are set
 * from the start, to spare the processor the locked writes. */
void entry_choose_flags(const struct shadow *shadow, struct shadow_table *table)
{
    bool global = (table->role & (ROLE_GLOBAL | ROLE_DIRECT)) == ROLE_GLOBAL; /* invariants 6, 8 */

    table->page_flags = PTE_IN_USE | PTE_DIRTY;
    table->copied_flags = PTE_USER | PTE_NO_EXECUTE | (global ? PTE_GLOBAL : 0);
    if (table->role & ROLE_NESTED) {
        table->page_flags = shadow->mmu->settings.nested_format->page_flags & ~PTE_WRITABLE;
        table->copied_flags = 0;
    }
}

static u64 read_only_flags(const struct shadow_table *table, u64 source)
{
    return table->page_flags | (source & table->copied_flags);
}

/* Invariants 2 and 4: the entry joins the reverse map and the frame is tested for a guard in one
 * hold of the lock. A vCPU that guards the frame either came first, and we withhold write access,
 * or comes later, and finds this entry. */
FLATTEN u64 entry_map_page(struct shadow *shadow, struct shadow_table *table, unsigned index,
                           u64 source)
{
    u64 gpa = source & PTE_ADDRESS, effective = effective_source(table->role, source);
    u64 offset = guest_map_offset(&shadow->map, GPA(gpa));

    /* A device's page stays absent, so that each access to it exits. */
    if (unlikely(offset == GUEST_NOT_RAM)) {
        entry_clear(shadow, table, index);
        return 0;
    }

    u64 entry = (gpa + offset) | read_only_flags(table, effective);

    if (allows_write(effective))
        entry |= frame_is_guarded(shadow, gpa) ? SHADOW_MAY_WRITE : SHADOW_MAY_WRITE | PTE_WRITABLE;
    put(shadow, table, index, entry, source);
    if (entry & SHADOW_MAY_WRITE)
        guard_note_writer(shadow, &shadow->frames[gpa / PAGE_SIZE], table, index, entry);
    if (unlikely(table->count == TABLE_ENTRIES) && table->guest && shadow->superpages)
        set_add(shadow, SET_FULL, table);
    return entry;
}

/* False if the page has to be mapped in pieces, or not at all. */
static bool map_large_page(struct shadow *shadow, struct shadow_table *table, unsigned index,
                           u64 source)
{
    u64 gpa = align_down(source & PTE_ADDRESS, LARGE_PAGE_SIZE);
    u64 offset = guest_map_region(&shadow->map, GPA(gpa));
    u64 effective = effective_source(table->role, source);

    if (!guest_map_is_whole(offset) || !shadow_uses(shadow, MMU_LARGE_PAGES))
        return false;
    if (table->role & ROLE_NESTED && shadow->mmu->settings.nested_format->largest_page == PAGE_SIZE)
        return false;

    u64 entry = (gpa + offset) | PTE_LARGE | read_only_flags(table, effective);

    if (allows_write(effective)) {
        /* Invariant 2: one guarded table in these 2 MiB would become writable with the rest. */
        if (region_is_guarded(shadow, gpa))
            return false;
        entry |= SHADOW_MAY_WRITE | PTE_WRITABLE;
        guard_note_writer(shadow, &shadow->regions[gpa / LARGE_PAGE_SIZE].large, table, index,
                          entry);
    }
    put_in_upper(shadow, table, index, entry, source);
    return true;
}

void entry_merge(struct shadow *shadow, struct shadow_table *table, unsigned index)
{
    map_large_page(shadow, table, index, table->sources[index]);
}

/* ---- Entries that link to tables ---- */

/* Under ROLE_NO_WP a read-only link would stop the supervisor as well. So the link grants all, and
 * its restrictions go down in the role to the entries that map pages. */
static u32 role_below(const struct shadow_table *table, unsigned index, u64 source)
{
    u32 role = (table->role & ~(u32)ROLE_PART) - 1;

    if (role & ROLE_NO_WP)
        role |= (source & PTE_WRITABLE ? 0 : ROLE_READ_ONLY) |
                (source & PTE_USER ? 0 : ROLE_SUPERVISOR) |
                (source & PTE_NO_EXECUTE ? ROLE_NO_EXECUTE : 0);
    if (source & PTE_LARGE)
        return role | ROLE_DIRECT;
    return role & ROLE_32BIT ? role | index % 2 << ROLE_PART_SHIFT : role;
}

void entry_link(struct shadow *shadow, struct shadow_table *table, unsigned index, u64 source,
                struct shadow_table *child)
{
    u64 flags = PTE_IN_USE | (source & PTE_RIGHTS);

    if (table->role & ROLE_NESTED)
        flags = shadow->mmu->settings.nested_format->table_flags;
    else if (table->role & ROLE_NO_WP)
        flags = PTE_IN_USE | PTE_WRITABLE | PTE_USER;
    /* Invariant 3: the tables below now belong to two roots, and a load of either must reach
     * them. */
    if (++child->parents == 2)
        sync_forget_roots(shadow);
    child->parent_slots ^= table->first_slot + index;
    stale_note_link(shadow, child, table->first_slot + index);
    put_in_upper(shadow, table, index,
                 pointer_to_hpa(child->entries).addr | flags |
                     (child->guest ? 0 : SHADOW_TO_DIRECT),
                 source);
}

/* NULL if there is none, or none to be had for this effort. */
static struct shadow_table *obtain_child(struct shadow *shadow, const struct shadow_table *table,
                                         unsigned index, u64 source, enum link_effort effort)
{
    u32 role = role_below(table, index, source);
    u64 gpa = source & PTE_ADDRESS;

    /* Pieces have no guest table to be found by, so each link to them has a table of its own. */
    if (role & ROLE_DIRECT)
        return effort == LINK_ALWAYS ? table_make(shadow, source & ~BIT(PAGE_SHIFT), role) : NULL;
    if (effort == LINK_NEVER || guest_map_offset(&shadow->map, GPA(gpa)) == GUEST_NOT_RAM ||
        !size_claim_slot(shadow, table, index, gpa, effort == LINK_ALWAYS))
        return NULL;
    if (size_allows_global(shadow, table, index))
        role |= ROLE_GLOBAL;

    struct shadow_table *child = table_find(shadow, gpa, role);

    if (!child)
        return effort == LINK_ALWAYS ? table_make(shadow, gpa, role) : NULL;
    /* Invariant 3: no TLB has seen these tables at the new addresses, so the guest owes no flush
     * for them, and a stale entry would show. Comparing can drop the child itself. */
    verify_tree(shadow, child);
    sync_below(shadow, child);
    return child->live ? child : NULL;
}

static NOINLINE void fill_upper(struct shadow *shadow, struct shadow_table *table, unsigned index,
                                u64 source, enum link_effort effort)
{
    if (source & PTE_LARGE && source & walk_reserved_in_large(table->level)) {
        entry_clear(shadow, table, index);
        return;
    }
    /* Linking afresh would drop the pieces of a large page that are already there. */
    if (source == table->sources[index] && entry_is_link(table->level, table->entries[index]))
        return;
    if (source & PTE_LARGE && table->level == 2 && map_large_page(shadow, table, index, source))
        return;

    struct shadow_table *child = obtain_child(shadow, table, index, source, effort);

    /* Making the child may have guarded `table` itself, which the guest could write until then. A
     * link from the old source would stay wrong for good, so the source is read again. */
    if (child && table->live && entry_source(table, index) == source) {
        entry_link(shadow, table, index, source, child);
        return;
    }
    if (child && !child->parents)
        table_drop(shadow, child);
    if (table->live)
        entry_clear(shadow, table, index);
}

/* Invariant 1: the processor marks only our entries. One made from a source that is not accessed
 * would let the guest use the page unnoticed, so it stays absent until a fault has set the bit. */
void entry_fill(struct shadow *shadow, struct shadow_table *table, unsigned index, u64 source,
                enum link_effort effort)
{
    if ((source & (PTE_IN_USE | table->reserved)) != PTE_IN_USE)
        entry_clear(shadow, table, index);
    else if (table->level > 1)
        fill_upper(shadow, table, index, source, effort);
    else
        entry_map_page(shadow, table, index, source);
}
