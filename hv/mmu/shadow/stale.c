/* Keeps account of which TLBs may hold what the tables no longer say, so that a flush goes only to
 * those, and is no wider than it has to be: invariant 10. */
#include "mmu/base/flush.h"
#include "mmu/shadow/internal.h"

/* ---- Changes ---- */

/* False if the roots above `table` are too many to be known. Under page-table isolation a program's
 * tables have two. */
static bool note_in_roots(struct shadow *shadow, struct shadow_table *table)
{
    while (table->parents) {
        slot_t parent = table->parent_slots;

        if (table->parents > 1) {
            if (table->parents > 2 || !table->first_parent ||
                !note_in_roots(shadow, table_of_slot(shadow, table->first_parent)))
                return false;
            parent ^= table->first_parent;
        }
        table = table_of_slot(shadow, parent);
    }
    shadow->stale |= table->loaded_by;
    table->tagged_in = 0;
    return true;
}

/* A global page is in a TLB whichever root is loaded. */
static bool note_if_private(struct shadow *shadow, struct shadow_table *table)
{
    if (table->role & ROLE_GLOBAL || !note_in_roots(shadow, table))
        return false;
    shadow->noted = table;
    return true;
}

void stale_note_everywhere(struct shadow *shadow, bool global_too)
{
    shadow->shared_changes++;
    shadow->stale = shadow->mmu->shadowed;
    shadow->globals_stale |= global_too;
}

/* For a leaf that many roots share: false unless all map this entry at the same address. */
static bool find_address(const struct shadow *shadow, const struct shadow_table *table,
                         unsigned index, gva_t *gva)
{
    u64 address = (u64)index << PAGE_SHIFT;

    for (; table->level < WALK_LEVELS - 1; table = table_of_slot(shadow, table->parent_slots)) {
        if (table->parents != 1)
            return false;
        address |= (u64)(table->parent_slots % TABLE_ENTRIES) << level_shift(table->level + 1);
    }
    address |= (u64)table->root_index << level_shift(WALK_LEVELS);
    *gva = GVA(address & BIT(47) ? address | BITS(63, 47) : address);
    return table->root_index < TABLE_ENTRIES;
}

NOINLINE void stale_note_entry(struct shadow *shadow, struct shadow_table *table, unsigned index)
{
    gva_t gva;

    if (note_if_private(shadow, table))
        return;
    if (table->level == 1 && find_address(shadow, table, index, &gva))
        flush_page_later(shadow->mmu, shadow->mmu->shadowed, gva);
    else
        stale_note_everywhere(shadow, table->role & ROLE_GLOBAL);
}

void stale_note_link(struct shadow *shadow, struct shadow_table *child, slot_t link)
{
    unsigned index = link % TABLE_ENTRIES;

    if (child->parents == 1)
        child->first_parent = link;
    else if (child->parents == 2)
        child->first_parent = child->parent_slots ^ link;
    child->root_index = child->root_index == ROOT_INDEX_NONE || child->root_index == index
                            ? index
                            : ROOT_INDEX_MANY;
    shadow->noted = NULL;
}

/* ---- Flushes ---- */

void stale_flush_later(struct shadow *shadow)
{
    struct mmu *mmu = shadow->mmu;

    if (shadow->globals_stale)
        flush_later(mmu, mmu->shadowed, FLUSH_EVERYTHING);
    else
        flush_later(mmu, mmu->shadowed & shadow->stale, MMU_FLUSH_NON_GLOBAL | MMU_FLUSH_NESTED);
    shadow->stale = 0;
    shadow->globals_stale = false;
    shadow->noted = NULL;
}

/* INVVPID cannot flush one PCID. So a root that has changed gets a tag that has not been used since
 * the last flush, and the other roots keep theirs. */
static bool needs_flush_for_tag(const struct shadow *shadow, struct mmu_cpu *cpu)
{
    struct shadow_cpu *own = cpu->shadow;
    struct shadow_table *root = own->root[0];
    struct root_tag *held = &own->tag[root->first_slot / TABLE_ENTRIES % TAGGED_ROOTS];
    bool flush = own->changes_flushed != shadow->shared_changes || own->last_tag == ROOT_TAGS;

    if (flush) {
        own->changes_flushed = shadow->shared_changes;
        own->last_tag = 0;
        own->tag_round++;
    }
    if (held->root != root->first_slot || held->round != own->tag_round ||
        !(root->tagged_in & BIT(cpu->index)))
        *held = (struct root_tag){own->tag_round, root->first_slot, ++own->last_tag};
    root->tagged_in |= BIT(cpu->index);
    cpu->hardware.cr3 |= held->tag;
    return flush;
}

/* Either way the vCPU leaves behind whatever was stale, global pages aside. */
bool stale_load_needs_flush(struct shadow *shadow, struct mmu_cpu *cpu)
{
    shadow->stale &= ~BIT(cpu->index);
    shadow->noted = NULL;
    return !(cpu->hardware.cr4 & CR4_PCIDE) || !cpu->shadow->root[0] ||
           needs_flush_for_tag(shadow, cpu);
}
