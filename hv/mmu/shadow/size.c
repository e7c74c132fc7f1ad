/* Keeps two page sizes for one address out of every TLB: invariants 7 and 8. Many processors take
 * a machine check if they find both (see nested/errata.h), whatever the guest has or has not
 * flushed. */
#include "mmu/shadow/internal.h"

/* A kernel changes tables a few times as it boots. Roots that go on disagreeing are meant to. */
#define MOST_TAKEOVERS 8

/* ---- Within one root ---- */

/* A directory's link always leads to small pages. A link above that may lead to either size. */
static unsigned sizes_behind(unsigned level, u64 entry)
{
    if (level > 2)
        return SIZE_SMALL | SIZE_LARGE;
    return entry & PTE_LARGE ? SIZE_LARGE : SIZE_SMALL;
}

/* A loss matters only until the next shootdown, after which no TLB can hold what was lost. */
static unsigned sizes_lost(const struct shadow *shadow, const struct shadow_table *table)
{
    return table->lost_at == shadow->shootdowns ? table->lost_sizes : 0;
}

/* Above a directory, a link to another table may have another size at any address below it. Finding
 * out would take a search of both subtrees, so it counts as a change. */
bool size_may_change(unsigned level, u64 old, u64 entry)
{
    return (old ^ entry) & (PTE_PRESENT | PTE_LARGE | (level > 2 ? PTE_ADDRESS : 0));
}

/* One record serves the whole table. That costs a needless shootdown now and then, but few: a
 * directory mostly gets back the size that it lost, and a new upper table has just had one. */
void size_note_loss(const struct shadow *shadow, struct shadow_table *table, u64 old)
{
    table->lost_sizes = (u8)(sizes_lost(shadow, table) | sizes_behind(table->level, old));
    table->lost_at = shadow->shootdowns;
}

/* Invariant 7. Clearing an entry flushes nothing, so a TLB may hold its pages long afterwards. If
 * the new entry could bring the other size, they must go first. The entry is absent throughout the
 * shootdown, so no processor can fetch the old size again. */
void size_prepare(struct shadow *shadow, const struct shadow_table *table, u64 entry)
{
    unsigned lost = sizes_lost(shadow, table);

    if (lost && (lost | sizes_behind(table->level, entry)) == (SIZE_SMALL | SIZE_LARGE))
        pool_shootdown(shadow);
}

/* ---- Between roots ---- */

/* A root's role decides how its pages are mapped. A vCPU flushes everything when its role changes,
 * so only roots of one role can meet in a TLB. */
static bool could_be_global(const struct shadow_table *table, unsigned index)
{
    return table->level == WALK_LEVELS && index >= FIRST_GLOBAL_SLOT &&
           !(table->role & (ROLE_DIRECT | ROLE_NO_WP));
}

bool size_allows_global(const struct shadow *shadow, const struct shadow_table *table,
                        unsigned index)
{
    return could_be_global(table, index) &&
           shadow->global.claims[index - FIRST_GLOBAL_SLOT] <= MOST_TAKEOVERS;
}

/* The links go before the shootdown, or a processor could load the old global pages again. */
static void clear_in_every_root(struct shadow *shadow, unsigned index)
{
    for (u32 number = 1; number < shadow->used; number++) {
        struct shadow_table *table = shadow->tables[number];

        if (table->live && table->level == WALK_LEVELS)
            entry_clear(shadow, table, index);
    }
    stale_note_everywhere(shadow, true);
    pool_shootdown(shadow);
}

/* Invariant 8. A global page stays in the TLB across a CR3 load. If the next root mapped its
 * address with another size, the TLB could hold both, though no entry ever changed. So each root
 * entry that may lead to global pages belongs to one guest table at a time, and a root with another
 * table there first takes it from all the others. */
bool size_claim_slot(struct shadow *shadow, const struct shadow_table *table, unsigned index,
                     u64 gpa, bool may_take_over)
{
    struct global_slots *slots = &shadow->global;
    unsigned slot = index - FIRST_GLOBAL_SLOT;

    if (!could_be_global(table, index))
        return true;
    if (!slots->claims[slot]) {
        slots->claims[slot] = 1;
    } else if (slots->table[slot] != gpa && slots->claims[slot] <= MOST_TAKEOVERS) {
        if (!may_take_over)
            return false;
        slots->claims[slot]++;
        clear_in_every_root(shadow, index);
    }
    slots->table[slot] = gpa;
    return true;
}
