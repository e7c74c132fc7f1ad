/* Prefetch: a fault also fills the entries round its own that the guest has already used, going
 * outwards for as long as it finds some. After a switch to shadow paging, that refills a whole
 * table in one fault. An entry that was never accessed is left, or its accessed bit would be wrong.
 */
#include "mmu/shadow/internal.h"

/* How many entries in a row may have nothing new. */
#define PREFETCH_GAP 2
#define PREFILL_GAP  16 /* in a table that was empty */

static ALWAYS_INLINE bool is_worth_filling(const struct shadow_table *table, unsigned index,
                                           u64 source)
{
    u64 wanted = PTE_IN_USE | (table->level > 1 ? PTE_LARGE : 0);

    return source != table->sources[index] && (source & wanted) == wanted;
}

/* It fills only pages and never makes a table. A fault has room for just its own path, and a table
 * that the guest has not asked for might be freed memory that we would then guard. */
static NOINLINE void prefetch_towards(struct shadow *shadow, struct shadow_table *table,
                                      unsigned index, int step, unsigned gap)
{
    for (unsigned left = gap; left && (index += (unsigned)step) < TABLE_ENTRIES; left--) {
        u64 source = entry_source(table, index);

        if (is_worth_filling(table, index, source)) {
            entry_fill(shadow, table, index, source, LINK_NEVER);
            shadow->holder->counters.prefetched++;
            left = gap + 1;
        }
    }
}

/* Most faults have nothing to prefetch within `gap` of the middle, which a few comparisons show. */
static ALWAYS_INLINE bool window_is_current(const struct shadow_table *table, u64 middle, u64 gap)
{
    if (unlikely(table->role & ROLES_WITH_ODD_SOURCES || middle - gap >= TABLE_ENTRIES - 2 * gap))
        return false;

    const u64 *guest = (const u64 *)table->guest + middle, *sources = table->sources + middle;

#pragma GCC unroll 33
    for (s64 distance = -(s64)gap; distance <= (s64)gap; distance++) {
        u64 source = entry_load(&guest[distance]);

        if (unlikely(source != sources[distance]) && source & PTE_ACCESSED)
            return false;
    }
    return true;
}

/* A prefill's window would often reach over the table's edge, so it is moved inward. */
void prefetch_around(struct shadow *shadow, struct shadow_table *table, unsigned index)
{
    bool prefill = unlikely(table->count == 1) && shadow_uses(shadow, MMU_PREFILL);
    unsigned inward = MIN(MAX(index, PREFILL_GAP), TABLE_ENTRIES - 1 - PREFILL_GAP);

    if (prefill
            ? window_is_current(table, inward, PREFILL_GAP)
            : window_is_current(table, index, PREFETCH_GAP) || !shadow_uses(shadow, MMU_PREFETCH))
        return;
    prefetch_towards(shadow, table, index, 1, prefill ? PREFILL_GAP : PREFETCH_GAP);
    prefetch_towards(shadow, table, index, -1, prefill ? PREFILL_GAP : PREFETCH_GAP);
}
