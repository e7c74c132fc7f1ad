/* Decides which leaves are worth promoting.
 *
 * A full leaf's *heat* is what its TLB misses have cost so far. Each review clears the accessed
 * bits of a few of its entries, with no flush, and the next counts those that a walk has set again.
 * A page that missed twice meanwhile counts once, so heat errs low.
 *
 * How long a range will live is not known. One that has cost an eighth of the price is taken to go
 * on for long enough to repay it. Each superpage that does not makes the next wait longer. */
#include "mmu/shadow/superpage.h"

#define SAMPLED_ENTRIES 4 /* neighbours, so that they share a cache line */
#define SAMPLE_STEP     (37 * SAMPLED_ENTRIES)
#define SAMPLED_LEAVES  128 /* in one review */

#define PRICE_MEMORY 8 /* the ranges that the price so far counts for */

#define FIRST_PART     8   /* of the price */
#define MOST_PATIENCE  32  /* times that: where all ranges churn, a quarter of the misses is lost */
#define FORGIVING_PART 256 /* of the time may be wasted with no growth in patience */

static u64 patience(const struct superpages *superpages)
{
    return MIN(1 + superpages->waste / superpages->copy_price, MOST_PATIENCE);
}

bool heat_is_due(const struct shadow *shadow, u64 heat, u64 price)
{
    return shadow->options.force_superpages ||
           heat >= price / FIRST_PART * patience(shadow->superpages);
}

bool heat_is_trusted(const struct shadow *shadow)
{
    return shadow->options.force_superpages || patience(shadow->superpages) == 1;
}

/* A superpage is taken to save as fast as its leaf grew hot. */
void heat_note_promotion(struct shadow *shadow, struct shadow_table *leaf, u64 price)
{
    struct promotion *promotion = &leaf->promotion;
    u64 now = shadow->superpages->now;

    promotion->payback =
        promotion->heat ? mul_div(now - promotion->since, price, promotion->heat) : price;
    promotion->price = (u32)MIN(price, UINT32_MAX);
    promotion->since = now;
    promotion->was_promoted = true;
}

/* One that has more than repaid its price makes up for one that did not. */
void heat_note_demotion(struct shadow *shadow, struct shadow_table *leaf)
{
    struct superpages *superpages = shadow->superpages;
    struct promotion *promotion = &leaf->promotion;
    u64 payback = promotion->payback + 1;
    u64 saved =
        mul_div(MIN(superpages->now - promotion->since, 2 * payback), promotion->price, payback);
    u64 waste = superpages->waste + promotion->price;

    superpages->waste = MIN(waste - MIN(waste, saved), 2 * superpages->copy_price * MOST_PATIENCE);
    *promotion = (struct promotion){.was_promoted = true};
}

/* A pause costs the time of every vCPU that was running. */
u64 heat_note_copies(struct superpages *superpages, unsigned ranges, u64 cycles)
{
    u64 cost = cycles * superpages->running, earlier = superpages->copy_price * PRICE_MEMORY;

    if (ranges)
        superpages->copy_price = (earlier + cost) / (PRICE_MEMORY + ranges) + 1;
    return cost;
}

/* A processor sets only the accessed bit of a shadow entry, so a plain store loses nothing else. */
static unsigned sample(const struct superpages *superpages, struct shadow_table *leaf)
{
    struct promotion *promotion = &leaf->promotion;
    unsigned hits = 0;

    if (!promotion->is_sampled)
        promotion->since = superpages->now;
    for (unsigned i = 0; promotion->is_sampled && i < SAMPLED_ENTRIES; i++)
        hits += !!(entry_load(&leaf->entries[promotion->sampled + i]) & PTE_ACCESSED);
    promotion->is_sampled = true;
    promotion->sampled = (promotion->sampled + SAMPLE_STEP) % TABLE_ENTRIES;
    for (unsigned i = 0; i < SAMPLED_ENTRIES; i++) {
        u64 *entry = &leaf->entries[promotion->sampled + i];

        entry_store(entry, entry_load(entry) & ~PTE_ACCESSED);
    }
    promotion->heat += hits * superpages->miss_price * (TABLE_ENTRIES / SAMPLED_ENTRIES);
    return hits;
}

/* A leaf that cannot be promoted leaves the set, until one of its entries changes or the sweep
 * gives it another try. */
void heat_give_up(struct shadow *shadow, struct shadow_table *leaf)
{
    set_remove(shadow, SET_FULL, leaf);
    leaf->left_at = shadow->sweeps;
    if (!leaf->promotion.slot)
        leaf->promotion = (struct promotion){.was_promoted = leaf->promotion.was_promoted};
}

static enum superpage_need review_leaf(struct shadow *shadow, struct shadow_table *leaf)
{
    if (leaf->count < TABLE_ENTRIES || !superpage_is_eligible(leaf)) {
        heat_give_up(shadow, leaf);
        return NEED_REVIEW;
    }

    bool is_new = !leaf->promotion.is_sampled;
    unsigned hits = sample(shadow->superpages, leaf);
    u64 heat = leaf->promotion.heat;

    if (!leaf->promotion.needs_copy && heat_is_due(shadow, heat, REMAP_PRICE)) {
        if (superpage_try(shadow, leaf))
            return NEED_REVIEW;
        leaf->promotion.needs_copy = true;
    }
    if (heat_is_due(shadow, heat, shadow->superpages->copy_price))
        return NEED_GATHERING;
    return is_new || hits > SAMPLED_ENTRIES / 2 ? NEED_REVIEW_SOON : NEED_REVIEW;
}

enum superpage_need heat_review(struct shadow *shadow, u64 now)
{
    struct superpages *superpages = shadow->superpages;
    const struct table_set *full = &shadow->set[SET_FULL];
    enum superpage_need need = NEED_REVIEW;

    superpages->waste -= MIN(superpages->waste, (now - superpages->now) / FORGIVING_PART);
    superpages->now = now;
    for (u32 left = MIN(full->count, SAMPLED_LEAVES); left && full->count; left--) {
        u32 after = MIN(superpages->next_sampled, full->count);

        superpages->next_sampled = (after ? after : full->count) - 1;

        enum superpage_need own = review_leaf(shadow, full->member[superpages->next_sampled].table);

        need = MAX(need, own);
    }
    superpages->running = 1;
    for (unsigned i = 0; i < shadow->mmu->settings.vcpus; i++)
        superpages->running += atomic_load(&shadow->mmu->cpus[i]->in_guest);
    return need;
}
