/* Moves pages for superpages, and has every kind of table and TLB follow. */
#include "mmu/superpages.h"

#include "host/clock.h"
#include "mmu/base/flush.h"
#include "mmu/base/hash_tlb.h"
#include "mmu/nested/nested.h"
#include "mmu/shadow/superpage.h"

/* In cycles, until they have been measured. */
#define FIRST_COPY_PRICE 500000
#define FIRST_MISS_PRICE 30
#define MOST_MISS_PRICE  UINT64_C(1000)

static void page_moved(void *context, gpa_t gpa, u32 from)
{
    struct mmu_cpu *cpu = context;
    struct mmu *mmu = cpu->mmu;

    cpu->counters.pages_moved++;
    move_note_page(mmu->shadow, gpa, from);
    if (mmu->nested.root) {
        u64 *entry = nested_split(cpu, gpa);

        entry_store(entry, (entry_load(entry) & ~PTE_ADDRESS) |
                               pointer_to_hpa(guest_map_pointer(&mmu->map, gpa)).addr);
    }
}

static u64 state_size(const struct mmu *mmu)
{
    return sizeof(struct superpages) + mmu->map.regions * sizeof(u32);
}

void superpages_create(struct mmu *mmu)
{
    struct shadow *shadow = mmu->shadow;

    if (!shadow_uses(shadow, MMU_SUPERPAGES) || !gather_create(&mmu->gatherer, &mmu->map))
        return;
    shadow->superpages = memory_alloc(state_size(mmu), PAGE_SIZE, MEMORY_ANYWHERE);
    if (!shadow->superpages) {
        gather_destroy(&mmu->gatherer);
        return;
    }
    shadow->map = mmu->map;
    shadow->superpages->copy_price = FIRST_COPY_PRICE;
    shadow->superpages->miss_price = FIRST_MISS_PRICE;
}

void superpages_destroy(struct mmu *mmu)
{
    if (mmu->gatherer.map)
        memory_free(mmu->shadow->superpages, state_size(mmu));
    gather_destroy(&mmu->gatherer);
}

enum superpage_need superpages_review(struct mmu_cpu *cpu, u64 now)
{
    const struct mmu *mmu = cpu->mmu;

    if (!mmu->gatherer.map)
        return NEED_NOTHING;
    if (!mmu->shadowed)
        return mmu->gatherer.displaced ? NEED_RESTORING : NEED_NOTHING;

    struct shadow *shadow = shadow_lock(cpu);
    enum superpage_need need = heat_review(shadow, now);

    if (need == NEED_REVIEW && !shadow->promoted && mmu->gatherer.displaced)
        need = NEED_RESTORING;
    shadow_unlock(shadow);
    return need;
}

/* The probe's tables follow only between two of its rounds, which are short. */
static bool begin_moves(struct mmu_cpu *cpu)
{
    struct mmu *mmu = cpu->mmu;

    if (mmu->nested.probed)
        return false;
    mmu->gatherer.moved = page_moved;
    mmu->gatherer.context = cpu;
    mmu->gatherer.round++;
    shadow_lock(cpu);
    return true;
}

static void end_moves(struct mmu_cpu *cpu)
{
    struct mmu *mmu = cpu->mmu;
    u64 before = mmu->gatherer.round - 1;

    for (u64 region = 0; mmu->nested.root && region < mmu->map.regions; region++)
        if (gather_moved_since(&mmu->map, region, before) && !mmu->map.blocks[region].strays)
            nested_merge(cpu, GPA(region * LARGE_PAGE_SIZE));
    for (unsigned i = 0; i < mmu->settings.vcpus; i++)
        hash_tlb_flush_all(mmu->cpus[i]->hash_tlb);
    move_follow(mmu->shadow, before);
    flush_everyone_now(cpu);
    shadow_unlock(mmu->shadow);
}

u64 superpages_gather(struct mmu_cpu *cpu)
{
    struct mmu *mmu = cpu->mmu;
    u64 start = clock_tsc();

    if (!begin_moves(cpu))
        return 0;

    unsigned ranges = move_gather(mmu->shadow, &mmu->gatherer);

    end_moves(cpu);

    u64 cycles = clock_tsc() - start;

    cpu->counters.promotion_cycles += cycles;
    return heat_note_copies(mmu->shadow->superpages, ranges, cycles);
}

void superpages_restore(struct mmu_cpu *cpu, unsigned regions)
{
    struct mmu *mmu = cpu->mmu;
    u64 start = clock_tsc();

    if (!begin_moves(cpu))
        return;
    for (; regions && mmu->gatherer.displaced; regions--)
        gather_home(&mmu->gatherer);
    end_moves(cpu);
    cpu->counters.restore_cycles += clock_tsc() - start;
}

void superpages_note_miss_price(struct mmu *mmu, u64 cycles)
{
    if (mmu->gatherer.map)
        mmu->shadow->superpages->miss_price = MIN(cycles, MOST_MISS_PRICE);
}

struct superpage_status superpages_status(const struct mmu *mmu)
{
    if (!mmu->gatherer.map)
        return (struct superpage_status){0};
    return (struct superpage_status){
        .bytes = mmu->shadow->promoted * LARGE_PAGE_SIZE,
        .displaced_bytes = mmu->gatherer.displaced * LARGE_PAGE_SIZE,
        .price = mmu->shadow->superpages->copy_price,
    };
}
