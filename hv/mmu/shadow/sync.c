/* Unsynchronised tables: the guest writes them freely, and we catch up when it invalidates. */
#include "host/clock.h"
#include "mmu/base/flush.h"
#include "mmu/shadow/internal.h"

/* An unsynchronised table costs a little at each comparison. Guarding it costs a shootdown now and
 * a fault at the next write. We cannot know when that write will come, so a table is guarded once
 * its comparisons since the guest last changed it have cost as much as guarding would. The unit is
 * the comparison of one entry. */
#define COST_OF_COMPARING 8
#define COST_OF_SKIPPING  2
#define COST_OF_GUARDING  768

/* The bound on `shadow.backlog`, as a number of full tables. */
#define UNSYNCED_BASE     240
#define UNSYNCED_PER_VCPU 16

bool sync_entry(struct shadow *shadow, struct shadow_table *table, unsigned index)
{
    u64 source = entry_source(table, index);

    if (source == table->sources[index])
        return false;
    entry_fill(shadow, table, index, source, LINK_NEVER);
    return true;
}

/* Only present entries can be stale. An absent one is in no TLB either, and faults when it is used.
 * The guest may write an entry just after we have read it, but then it owes another flush, which
 * brings us back. */
NOINLINE FLATTEN bool sync_table(struct shadow *shadow, struct shadow_table *table)
{
    u64 *cycles = shadow->holder->resync_cycles, start = unlikely(cycles) ? clock_tsc() : 0;
    const u64 *guest = table->guest, *sources = table->sources;
    bool changed = table->promotion.slot && superpage_sync(shadow, table, 0, TABLE_ENTRIES);
    unsigned index;

    if (unlikely(table->role & ROLE_32BIT)) {
        for_each_entry (index, table)
            changed |= sync_entry(shadow, table, index);
    } else {
        for_each_entry (index, table) {
            u64 source = entry_load(&guest[index]);

            if (unlikely(source != sources[index])) {
                entry_fill(shadow, table, index, source, LINK_NEVER);
                changed = true;
            }
        }
    }
    shadow->holder->counters.resyncs++;
    if (unlikely(cycles))
        *cycles += clock_tsc() - start;
    return changed;
}

/* Granting write access needs no shootdown. A TLB that still has the page read-only only causes one
 * more fault, which flushes it. */
void sync_release(struct shadow *shadow, struct shadow_table *first)
{
    unguard_frame(shadow, first->origin);
    for (struct shadow_table *table = first; table; table = table->next) {
        superpage_demote(shadow, table);
        table->guarded = false;
        table->resync_cost = 0;
        set_add(shadow, SET_UNSYNCED, table);
        shadow->backlog += MAX(table->count, LEAST_BACKLOG);
        if (table->level > 1) {
            shadow->upper_unsynced = true;
            shadow->link_changes++;
        }
    }
}

/* The first half of guarding: no shadow entry lets the guest write the table any more. TLBs still
 * may, so it stays in the unsynchronised set. The caller must call sync_finish_guarding before it
 * unlocks; several tables can share that call's shootdown. */
void sync_begin_guarding(struct shadow *shadow, struct shadow_table *first)
{
    guard_frame(shadow, first->origin);
    for (struct shadow_table *table = first; table; table = table->next) {
        table->guarded = true;
        set_add(shadow, SET_GUARDING, table);
    }
}

/* Invariant 2 rests on this order: take write access away, shoot down, compare. Until the shootdown
 * another vCPU can write the table through its TLB. If we compared first, such a write would never
 * be seen, because nothing looks at a guarded table again. */
void sync_finish_guarding(struct shadow *shadow)
{
    struct shadow_table *table;

    guard_untracked_frames(shadow);
    flush_direct_stores(shadow->mmu);
    pool_shootdown(shadow);
    for_each_member (table, &shadow->set[SET_GUARDING]) {
        set_remove(shadow, SET_GUARDING, table);
        set_remove(shadow, SET_UNSYNCED, table);
        if (table->count)
            sync_table(shadow, table);
    }
}

/* A CR3 load goes through the whole set with the lock held, so the work in it is bounded. All go at
 * once, to share one shootdown. */
void sync_limit_unsynced(struct shadow *shadow)
{
    u32 limit = UNSYNCED_BASE + UNSYNCED_PER_VCPU * shadow->mmu->settings.vcpus;
    struct shadow_table *table;

    if (likely(shadow->backlog <= limit * TABLE_ENTRIES))
        return;
    for_each_member (table, &shadow->set[SET_UNSYNCED]) {
        if (!table->guarded)
            sync_begin_guarding(shadow, shadows_of(shadow, table->origin));
    }
    sync_finish_guarding(shadow);
    shadow->backlog = 0;
}

/* Invariant 3. Any invalidation empties a processor's paging-structure caches, whatever its
 * address, and these tables stand for those caches. So all of them are compared. A fault does the
 * same first, or it could fill a leaf that the guest's path no longer leads to. */
NOINLINE void sync_upper_tables(struct shadow *shadow)
{
    struct shadow_table *table;
    bool found = false;

    for_each_member (table, &shadow->set[SET_UNSYNCED]) {
        if (table->level > 1) {
            sync_table(shadow, table);
            found = true;
        }
    }
    shadow->upper_unsynced = found;
}

/* The table at `level` above `table`, or the root if that is lower. NULL: there may be several. */
static const struct shadow_table *ancestor_at(const struct shadow *shadow,
                                              const struct shadow_table *table, unsigned level)
{
    while (table->level < level && table->parents) {
        if (table->parents > 1)
            return NULL;
        table = table_of_slot(shadow, table->parent_slots);
    }
    return table;
}

/* A table with several parents on its way up may lie below `ancestor` by any of them, so it is
 * compared too. A needless comparison costs time; a missed one would break invariant 3. */
void sync_below(struct shadow *shadow, const struct shadow_table *ancestor)
{
    struct shadow_table *table;

    for_each_member (table, &shadow->set[SET_UNSYNCED]) {
        const struct shadow_table *above = ancestor_at(shadow, table, ancestor->level);

        if (!above || above == ancestor)
            sync_table(shadow, table);
    }
}

void sync_forget_roots(struct shadow *shadow)
{
    struct table_set *unsynced = &shadow->set[SET_UNSYNCED];

    for (u32 i = 0; i < unsynced->count; i++)
        unsynced->member[i].root = NULL;
}

/* Finding a table's root takes a walk up its parents, so the answer is kept in the set until a
 * table gains a second parent. With no single root, any root may lead to it. */
static NOINLINE bool may_be_in_use(const struct shadow *shadow, struct member *member)
{
    struct shadow_table *const *own = shadow->holder->shadow->root;
    const struct shadow_table *root = member->root;

    if (!root)
        root = member->root = ancestor_at(shadow, member->table, WALK_LEVELS);
    return !root || root == own[0] || root == own[1] || root == own[2] || root == own[3];
}

/* Returns whether the table is now to be guarded. If so the guarding is only half done, and the
 * caller owes sync_finish_guarding. */
static bool add_resync_cost(struct shadow *shadow, struct shadow_table *table, u32 cost)
{
    table->resync_cost += cost;
    if (table->resync_cost < COST_OF_GUARDING || !table->live || table->guarded)
        return false;
    sync_begin_guarding(shadow, shadows_of(shadow, table->origin));
    return true;
}

/* Returns whether the table is now to be guarded. */
static NOINLINE bool resync_and_count(struct shadow *shadow, struct shadow_table *table)
{
    bool changed = sync_table(shadow, table);

    if (changed)
        table->resync_cost = 0;
    table_prune(shadow, table);
    return !changed && add_resync_cost(shadow, table, COST_OF_COMPARING + table->count);
}

/* Invariant 3: a CR3 load is a flush, so each table that the new root reaches must be current
 * before the guest runs. Another address space's tables can stay stale until their root is loaded.
 * They are passed over without being touched, so one of them in turn is charged for skipping them
 * all. */
NOINLINE void sync_for_cr3_load(struct shadow *shadow)
{
    struct table_set *unsynced = &shadow->set[SET_UNSYNCED];
    const struct shadow_cpu *own = shadow->holder->shadow;
    const struct shadow_table *only_root = own->four_level ? own->root[0] : NULL;
    bool guarding =
        add_resync_cost(shadow, unsynced->member[shadow->next_to_charge++ % unsynced->count].table,
                        COST_OF_SKIPPING * unsynced->count);

    for (struct member *member = unsynced->member + unsynced->count; member > unsynced->member;) {
        member--;
        if (likely(member->root != only_root && member->root && only_root))
            continue;
        /* Global entries are compared too: an INVLPG under another root cannot have reached them.
         */
        guarding |= may_be_in_use(shadow, member) && resync_and_count(shadow, member->table);
        /* The comparison may have dropped tables, and so shortened the set. */
        member = MIN(member, unsynced->member + unsynced->count);
    }
    if (guarding)
        sync_finish_guarding(shadow);
}

/* A guest may clear an accessed bit with no flush, and count on the TLB soon losing the page. The
 * shadow never loses one by itself, so the page would look unused for good. This comparison drops
 * its entry, and the next use faults and sets the bit (invariants 1 and 3).
 *
 * Nothing is flushed: a TLB may keep such a page, as it may with no hypervisor. Tables that do not
 * change end up guarded; the first write to one after that brings it back here. */
void shadow_catch_up(struct mmu_cpu *cpu)
{
    struct shadow *shadow = shadow_lock(cpu);
    struct shadow_table *table;
    bool guarding = false;

    shadow->backlog = 0;
    for_each_member (table, &shadow->set[SET_UNSYNCED]) {
        guarding |= resync_and_count(shadow, table);
        shadow->backlog += table->live && !table->guarded ? MAX(table->count, LEAST_BACKLOG) : 0;
    }
    if (guarding)
        sync_finish_guarding(shadow);
    sync_limit_unsynced(shadow);
    sweep(shadow);
    shadow_unlock(shadow);
}

/* Invariant 3. The TLB is flushed even if the shadow is current: another vCPU may have brought the
 * shared entry up to date, while this one's TLB still has the old. */
FLATTEN void shadow_invalidate(struct mmu_cpu *cpu, gva_t gva, bool by_invlpg)
{
    struct shadow *shadow = shadow_lock(cpu);

    if (unlikely(shadow->upper_unsynced))
        sync_upper_tables(shadow);
    if (unlikely(shadow->written_unseen)) {
        if (by_invlpg)
            verify_for_invlpg(shadow, gva);
        verify_path(shadow, root_for(cpu->shadow, gva.addr), gva.addr);
    }

    struct shadow_table *table = path_to(shadow, cpu->shadow, gva.addr)->table;

    if (table && table->level == 1 && table->position[SET_UNSYNCED] &&
        sync_entry(shadow, table, level_index(gva.addr, 1)))
        table->resync_cost = 0;
    shadow_unlock(shadow);
    flush_page(cpu, gva);
}
