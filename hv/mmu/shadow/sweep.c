/* Goes slowly round the pool, a few tables at each catch-up, for the work that nothing the guest
 * does would prompt. */
#include "mmu/shadow/internal.h"

#define TABLES_PER_SWEEP  64
#define ENTRIES_PER_SWEEP 2048 /* that are compared with the guest's */

/* In catch-ups. A merge, and the split that may follow, each empty every TLB. */
#define IDLE_PATIENCE  64
#define MERGE_PATIENCE 256

/* A process that has ended or moved to a nested vCPU left no trace in its shadow. Its guards would
 * go on trapping writes and splitting large pages. */
static bool is_abandoned_root(const struct shadow *shadow, const struct shadow_table *table)
{
    return !table->parents && !table->loaded_by && !table_is_trusted(shadow, table) &&
           shadow->sweeps - table->left_at > IDLE_PATIENCE;
}

static bool is_needless_split(const struct shadow *shadow, const struct shadow_table *table)
{
    u64 region = (table->origin & PTE_ADDRESS) / LARGE_PAGE_SIZE;

    return table->role & ROLE_DIRECT && table->level == 1 && region < shadow->map.regions &&
           !shadow->regions[region].guarded &&
           shadow->sweeps - shadow->regions[region].released_at > MERGE_PATIENCE;
}

void sweep(struct shadow *shadow)
{
    u32 left = MIN(TABLES_PER_SWEEP, shadow->used - 1), compared = 0;

    shadow->sweeps++;
    for (; left && compared < ENTRIES_PER_SWEEP; left--) {
        shadow->last_swept = shadow->last_swept % (shadow->used - 1) + 1;

        struct shadow_table *table = shadow->tables[shadow->last_swept];

        if (!table->live)
            continue;
        /* What kept a leaf from promotion, such as a dead process's guard, may have gone. */
        if (table->level == 1 && table->count == TABLE_ENTRIES && table->guest &&
            shadow->superpages && shadow->sweeps - table->left_at > IDLE_PATIENCE)
            set_add(shadow, SET_FULL, table);
        if (is_abandoned_root(shadow, table)) {
            table_drop(shadow, table);
        } else if (is_needless_split(shadow, table)) {
            entry_merge(shadow, table_of_slot(shadow, table->parent_slots),
                        table->parent_slots % TABLE_ENTRIES);
        } else if (shadow->written_unseen && table->guarded) {
            /* For the accessed bits that a nested vCPU has cleared: see shadow_catch_up. */
            compared += table->promotion.slot ? TABLE_ENTRIES : table->count;
            sync_table(shadow, table);
        }
    }
}
