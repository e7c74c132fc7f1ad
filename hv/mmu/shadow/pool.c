/* The fixed pool that a VM's shadow tables come from, and eviction when it is full. */
#include "host/panic.h"
#include "mmu/base/flush.h"
#include "mmu/shadow/internal.h"

#define INDEX_BYTES_PER_TABLE (sizeof(struct shadow_table *) + TABLE_SETS * sizeof(struct member))
#define BYTES_PER_TABLE       (BLOCK_SIZE / BLOCK_TABLES + INDEX_BYTES_PER_TABLE)

/* By default the pool can map all of the guest's memory nearly three times over in 4 KiB pages. */
#define POOL_BASE_SIZE      (7 * MIB)
#define POOL_MEMORY_DIVISOR 90
#define POOL_MAX_TABLES     (UINT32_MAX / TABLE_ENTRIES)
#define EVICTION_DIVISOR    16 /* of the pool, at a time */

/* Room for each vCPU's roots and for the pages of one instruction, so that all make progress. */
static u64 fewest_tables(const struct mmu *mmu)
{
    return 32 + UINT64_C(16) * mmu->settings.vcpus;
}

static u64 frames_size(const struct shadow *shadow)
{
    return shadow->map.regions * (TABLE_ENTRIES * sizeof(struct frame) + sizeof(struct region));
}

static u64 block_size(u64 tables)
{
    return (BLOCK_RECORD_PAGES + 2 * tables) * PAGE_SIZE;
}

/* Blocks are small so that a host whose memory is fragmented can still supply them. Each is aligned
 * to its size, which is what table_below relies on. */
static bool add_block(struct shadow *shadow, u64 tables)
{
    struct shadow_table *records = memory_alloc(block_size(tables), BLOCK_SIZE, MEMORY_ANYWHERE);

    for (u64 i = 0; records && i < tables; i++) {
        struct shadow_table *table = &records[i];

        table->first_slot = shadow->capacity * TABLE_ENTRIES;
        table->entries = (u64 *)records + (BLOCK_RECORD_PAGES + i) * TABLE_ENTRIES;
        table->sources = table->entries + tables * TABLE_ENTRIES;
        shadow->tables[shadow->capacity++] = table;
    }
    return records;
}

/* Takes as many of the `wanted` tables as there is memory for. */
static void allocate_pool(struct shadow *shadow, u64 wanted)
{
    shadow->index_size = wanted * INDEX_BYTES_PER_TABLE;
    shadow->tables = memory_alloc(shadow->index_size, PAGE_SIZE, MEMORY_ANYWHERE);
    if (!shadow->tables)
        return;
    for (u64 name = 0; name < TABLE_SETS; name++)
        shadow->set[name].member = (struct member *)(shadow->tables + wanted) + name * wanted;
    while (shadow->capacity < wanted)
        if (!add_block(shadow, MIN(wanted - shadow->capacity, BLOCK_TABLES)))
            return;
}

/* A smaller pool only evicts sooner. So where memory is short, half of it is left for the rest of
 * the VM. */
static u64 default_size(const struct mmu *mmu)
{
    return MIN(POOL_BASE_SIZE + mmu->settings.memory / POOL_MEMORY_DIVISOR,
               memory_free_bytes() / 2);
}

static bool too_little_memory(u64 size, u64 free, struct error *error)
{
    return fail(error, "no_memory",
                "too little memory for %lu MiB of shadow page tables: the host has %lu MiB free "
                "after the guest's RAM; lower `memory` or `shadow.pool`",
                align_up(size, MIB) / MIB, free / MIB);
}

bool shadow_create(struct mmu *mmu, struct error *error)
{
    u64 asked = mmu->settings.options.pool_size, fewest = fewest_tables(mmu);
    u64 least = fewest * 2 * PAGE_SIZE, free = memory_free_bytes();

    if (asked && asked < least)
        return fail(error, "bad_value", "shadow.pool is too small: %u vCPUs need %lu KiB",
                    mmu->settings.vcpus, least / KIB);

    struct shadow *shadow = mmu->shadow = memory_alloc(sizeof *shadow, PAGE_SIZE, MEMORY_ANYWHERE);

    if (!shadow)
        return too_little_memory(least, free, error);
    shadow->mmu = mmu;
    shadow->map = mmu->map;
    shadow->options = mmu->settings.options;
    shadow->frames = memory_alloc(frames_size(shadow), PAGE_SIZE, MEMORY_ANYWHERE);
    if (!shadow->frames)
        return too_little_memory(least + frames_size(shadow), free, error);
    shadow->regions = (struct region *)(shadow->frames + shadow->map.regions * TABLE_ENTRIES);

    u64 wanted = MIN((asked ? asked : default_size(mmu)) / BYTES_PER_TABLE, POOL_MAX_TABLES);

    wanted = MAX(wanted, fewest);
    allocate_pool(shadow, wanted);
    if (shadow->capacity < (asked ? wanted : fewest))
        return too_little_memory(MAX(asked, least), free, error);
    shadow->used = 1;
    shadow->available = shadow->capacity - 1;
    shadow->written_unseen = !mmu->shadowed;
    shadow->shared_changes = 1;
    return true;
}

void shadow_destroy(struct mmu *mmu)
{
    struct shadow *shadow = mmu->shadow;

    if (!shadow)
        return;
    for (u32 first = 0; first < shadow->capacity; first += BLOCK_TABLES)
        memory_free(shadow->tables[first], block_size(MIN(shadow->capacity - first, BLOCK_TABLES)));
    memory_free(shadow->tables, shadow->index_size);
    memory_free(shadow->frames, frames_size(shadow));
    memory_free(shadow, sizeof *shadow);
    mmu->shadow = NULL;
}

bool shadow_add_cpu(struct mmu_cpu *cpu, struct error *error)
{
    cpu->shadow = memory_alloc(sizeof *cpu->shadow, PAGE_SIZE, MEMORY_ANYWHERE);
    if (cpu->shadow)
        cpu->shadow->pdpt = memory_alloc(PAGE_SIZE, PAGE_SIZE, MEMORY_BELOW_4G);
    if (!cpu->shadow || !cpu->shadow->pdpt)
        return fail(error, "no_memory", "too little memory below 4 GiB for a vCPU's shadow root");
    return true;
}

void shadow_remove_cpu(struct mmu_cpu *cpu)
{
    if (!cpu->shadow)
        return;
    memory_free(cpu->shadow->pdpt, PAGE_SIZE);
    memory_free(cpu->shadow, sizeof *cpu->shadow);
    cpu->shadow = NULL;
}

/* Entry by entry, and not with memset: a processor with a cached link may be walking the table, and
 * must never read half an entry. */
void pool_wipe(struct shadow_table *table)
{
    unsigned index;

    for_each_entry (index, table) {
        entry_store(&table->entries[index], 0);
        table->sources[index] = 0;
    }
    for (unsigned word = 0; word < PRESENT_WORDS; word++)
        table->present[word] = 0;
    table->count = 0;
}

/* The caller has made room. The table comes back empty, and no TLB knows it (invariant 5), so it
 * has no lost page size to remember either. */
struct shadow_table *pool_take(struct shadow *shadow)
{
    struct shadow_table *table = shadow->free;

    ASSERT(shadow->available);
    shadow->available--;
    if (table)
        shadow->free = table->next;
    else
        table = shadow->tables[shadow->used++];
    table->next = NULL;
    table->parent_slots = table->parents = table->resync_cost = table->writes = 0;
    table->loaded_by = table->tagged_in = 0;
    table->verified_at = shadow->epoch;
    table->root_index = ROOT_INDEX_NONE;
    for (unsigned name = 0; name < TABLE_SETS; name++)
        table->position[name] = 0;
    table->promotion = (struct promotion){0};
    table->lost_sizes = 0;
    table->guarded = false;
    table->live = true;
    shadow->holder->counters.tables_made++;
    return table;
}

/* Invariant 5: another core may have cached a link to this table, and go on walking it. While it is
 * empty that only faults. Reused, it would give the guest some other address's pages, or have a
 * guest's page read as a table. So it waits on the retired list for a shootdown. */
void pool_retire(struct shadow *shadow, struct shadow_table *table)
{
    pool_wipe(table);
    for (unsigned name = 0; name < TABLE_SETS; name++)
        set_remove(shadow, name, table);
    table->live = false;
    table->guest = NULL;
    table->next = shadow->retired;
    shadow->retired = table;
    shadow->retired_count++;
    if (table->role & ROLE_GLOBAL) /* the others' pages went with their links */
        stale_note_everywhere(shadow, true);
    shadow->holder->counters.tables_dropped++;
}

/* Every shootdown comes through here, whatever its reason, so that invariants 5 and 7 profit from
 * it: the tables retired so far are safe to reuse, and no TLB holds a size that was lost. */
NOINLINE void pool_shootdown(struct shadow *shadow)
{
    stale_flush_later(shadow);
    flush_await(shadow->holder, shadow->mmu->shadowed);
    shadow->shootdowns++;
    shadow->link_changes++; /* a superpage and a link change places across one */
    shadow->flushed_count = shadow->retired_count;
}

/* Only before a fault or CR3 load has any table in hand. It can then tell by `live` that one has
 * been dropped under it, which it could not if the table had been used again. */
static NOINLINE void recycle_flushed(struct shadow *shadow)
{
    struct shadow_table **link = &shadow->retired;

    for (u32 newer = shadow->retired_count - shadow->flushed_count; newer; newer--)
        link = &(*link)->next;
    while (*link) {
        struct shadow_table *table = *link;

        *link = table->next;
        table->next = shadow->free;
        shadow->free = table;
    }
    shadow->available += shadow->flushed_count;
    shadow->retired_count -= shadow->flushed_count;
    shadow->flushed_count = 0;
}

/* Victims, from the least useful: address spaces that no vCPU runs, leaves, whatever is left. */
enum eviction {
    EVICT_IDLE_ROOTS,
    EVICT_LEAVES,
    EVICT_ALL,
    EVICTIONS
};

/* A root that a vCPU has loaded must stay, since its processor is walking it. It can be emptied. */
static void evict_table(struct shadow *shadow, struct shadow_table *table, enum eviction what)
{
    unsigned index;

    if (table->loaded_by && what == EVICT_ALL) {
        for_each_entry (index, table)
            entry_clear(shadow, table, index);
    } else if (table_is_droppable(table) &&
               (!table->parents || (what == EVICT_LEAVES && table->level == 1))) {
        table_drop(shadow, table);
    }
}

/* Retired tables are of use only after a shootdown, so many go at once to share it. The search goes
 * on from where the last one stopped, or the same few tables would be evicted and rebuilt over and
 * over. */
static void evict(struct shadow *shadow)
{
    u32 wanted = MAX(2 * TABLES_PER_EXIT, shadow->capacity / EVICTION_DIVISOR);

    for (enum eviction what = 0; what < EVICTIONS; what++) {
        for (u32 seen = 1; seen < shadow->used; seen++) {
            if (shadow->retired_count >= wanted)
                return;
            shadow->last_evicted = shadow->last_evicted % (shadow->used - 1) + 1;
            if (shadow->tables[shadow->last_evicted]->live)
                evict_table(shadow, shadow->tables[shadow->last_evicted], what);
        }
    }
}

static NOINLINE void evict_and_flush(struct shadow *shadow)
{
    u32 retired = shadow->retired_count;

    evict(shadow);
    shadow->holder->counters.evictions += shadow->retired_count - retired;
    pool_shootdown(shadow);
}

/* Once for all the tables that an exit can need, so that pool_take cannot fail half-way down a
 * path, and no eviction takes the part of the path that is already built. */
void pool_make_room(struct shadow *shadow)
{
    if (unlikely(shadow->available + shadow->flushed_count < TABLES_PER_EXIT))
        evict_and_flush(shadow);
    if (unlikely(shadow->flushed_count))
        recycle_flushed(shadow);
}

void set_add(struct shadow *shadow, enum table_set_name name, struct shadow_table *table)
{
    struct table_set *set = &shadow->set[name];

    if (!table->position[name]) {
        set->member[set->count++] = (struct member){.table = table};
        table->position[name] = set->count;
    }
}

void set_remove(struct shadow *shadow, enum table_set_name name, struct shadow_table *table)
{
    struct table_set *set = &shadow->set[name];

    if (table->position[name]) {
        struct member last = set->member[--set->count];

        set->member[table->position[name] - 1] = last;
        last.table->position[name] = table->position[name];
        table->position[name] = 0;
    }
}
