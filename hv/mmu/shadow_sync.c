/* Unsynchronised tables: the guest writes them freely, and we catch up when it invalidates. */
#include "host/clock.h"
#include "mmu/flush.h"
#include "mmu/shadow_table.h"

/* Staying unsynchronised is rent, paid at each CR3 load; guarding is a purchase, a shootdown now
 * and a fault at the next write. A table is guarded once its rent since the guest last changed it
 * reaches that price. The unit is the comparison of one entry. */
#define RENT_FOR_LOOKING  8
#define PRICE_OF_GUARDING 768

#define UNSYNCED_BASE     48
#define UNSYNCED_PER_VCPU 16

/* These return whether anything had changed. */
static ALWAYS_INLINE bool sync_entry(struct shadow *shadow, struct shadow_table *table,
                                     unsigned index)
{
    u64 source = entry_source(table, index);

    if (source == table->sources[index])
        return false;
    entry_fill(shadow, table, index, source, LINK_NEVER);
    return true;
}

static bool sync_entries(struct shadow *shadow, struct shadow_table *table)
{
    const u64 *sources = table->sources, *guest = table->guest;
    bool changed = false;
    unsigned index;

    if (unlikely(table->role & ROLE_32BIT)) {
        for_each_entry (index, table)
            changed |= sync_entry(shadow, table, index);
        return changed;
    }
    for_each_entry (index, table) {
        if (unlikely(entry_load(&guest[index]) != sources[index]))
            changed |= sync_entry(shadow, table, index);
    }
    return changed;
}

static bool resync(struct shadow *shadow, struct shadow_table *table)
{
    u64 *cycles = shadow->holder->resync_cycles;
    u64 start = unlikely(cycles) ? clock_tsc() : 0;
    bool changed = sync_entries(shadow, table);

    shadow->holder->counters.resyncs++;
    if (unlikely(cycles))
        *cycles += clock_tsc() - start;
    return changed;
}

void sync_release(struct shadow *shadow, struct shadow_table *first)
{
    unguard_frame(shadow, first->origin);
    for (struct shadow_table *table = first; table; table = table->next) {
        table->guarded = false;
        table->rent = 0;
        set_add(shadow, SET_UNSYNCED, table);
        if (table->level > 1)
            shadow->upper_unsynced = true;
    }
}

/* The tables stay in the unsynchronised set, so that several can share one shootdown. */
void sync_begin_guarding(struct shadow *shadow, struct shadow_table *first)
{
    guard_frame(shadow, first->origin);
    for (struct shadow_table *table = first; table; table = table->next)
        table->guarded = true;
}

/* Only after the shootdown has the guest made its last unseen write. */
void sync_finish_guarding(struct shadow *shadow)
{
    struct shadow_table *table;

    guard_crowded_frames(shadow);
    pool_shootdown(shadow);
    for_each_member (table, &shadow->set[SET_UNSYNCED]) {
        if (table->guarded) {
            set_remove(shadow, SET_UNSYNCED, table);
            if (table->count)
                resync(shadow, table);
        }
    }
}

void sync_limit_unsynced(struct shadow *shadow)
{
    const struct table_set *unsynced = &shadow->set[SET_UNSYNCED];
    u32 limit = UNSYNCED_BASE + UNSYNCED_PER_VCPU * shadow->mmu->settings.vcpus;

    if (likely(unsynced->count <= limit))
        return;
    for (u32 i = 0; i < limit / 2; i++)
        if (!unsynced->member[i]->guarded)
            sync_begin_guarding(shadow, shadows_of(shadow, unsynced->member[i]->origin));
    sync_finish_guarding(shadow);
}

/* Any invalidation empties a processor's paging-structure caches, which these tables stand for. */
void sync_upper_tables(struct shadow *shadow)
{
    struct shadow_table *table;
    bool found = false;

    for_each_member (table, &shadow->set[SET_UNSYNCED]) {
        if (table->level > 1) {
            resync(shadow, table);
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

void sync_below(struct shadow *shadow, const struct shadow_table *ancestor)
{
    struct shadow_table *table;

    for_each_member (table, &shadow->set[SET_UNSYNCED]) {
        const struct shadow_table *above = ancestor_at(shadow, table, ancestor->level);

        if (!above || above == ancestor)
            resync(shadow, table);
    }
}

static bool may_be_in_use(const struct shadow *shadow, const struct shadow_table *table)
{
    const struct shadow_table *root = ancestor_at(shadow, table, WALK_LEVELS);
    struct shadow_table *const *own = shadow->holder->shadow->root;

    return !root ||
           (root->loads && (root == own[0] || root == own[1] || root == own[2] || root == own[3]));
}

/* Global entries are compared too: an INVLPG under another root cannot have reached them. */
void sync_for_cr3_load(struct shadow *shadow)
{
    struct shadow_table *table;
    bool guarding = false;

    for_each_member (table, &shadow->set[SET_UNSYNCED]) {
        table->rent += RENT_FOR_LOOKING;
        if (may_be_in_use(shadow, table)) {
            table->rent = resync(shadow, table) ? 0 : table->rent + table->count;
            table_prune(shadow, table);
        }
        if (table->rent >= PRICE_OF_GUARDING && table->live && !table->guarded) {
            sync_begin_guarding(shadow, shadows_of(shadow, table->origin));
            guarding = true;
        }
    }
    if (guarding)
        sync_finish_guarding(shadow);
}

void shadow_invlpg(struct mmu_cpu *cpu, gva_t gva)
{
    struct shadow *shadow = shadow_lock(cpu);
    u64 rights;

    if (unlikely(shadow->upper_unsynced))
        sync_upper_tables(shadow);

    struct shadow_table *table = leaf_for(shadow, cpu->shadow, gva.addr, &rights);

    if (table && table->position[SET_UNSYNCED] &&
        sync_entry(shadow, table, level_index(gva.addr, 1)))
        table->rent = 0;
    shadow_unlock(shadow);
    flush_page(cpu, gva);
}
