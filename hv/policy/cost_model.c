/* Prices a sample. Prices begin as what the sampler measured on this machine, and are corrected
 * by what the guest's own programs are seen to cost in each mode. */
#include "policy/cost_model.h"

#define WALK_PRICE_SCALE 16
#define DENSITY_SCALE    BIT(24) /* densities are per this many instructions */

/* Until it is seen, an event costs an exit and as much again in the hypervisor. */
#define EVENT_EXITS 2

#define DEAREST_EXIT        256 /* bare exits that a period's paging exits may cost on average */
#define ENOUGH_EVENTS       64  /* in a period, to learn their price from */
#define EVENT_PRICE_RANGE   32  /* how many exits one event may be found to cost */
#define USUAL_EVENT_EXITS   4   /* a price above this many fades while it cannot be checked */
#define EVENT_PRICE_MEMORY  16  /* periods in which it falls to about a third */
#define WALK_PRICE_RANGE    8   /* how far above the machine's price a program's may be found */
#define WALK_PRICE_ERROR    3   /* how far off the machine's price may be */
#define DOUBTING_PERIODS    32  /* in one mode, for each whole price that is put in doubt */
#define WALK_OVERLAP        2   /* a program waits for one part in this many of a walk's time */
#define SHORT_GAP           16 /* instructions between walks, at which any core could overlap them */
#define PROMOTING_PERIODS   4  /* after a switch, in which superpages are taken on trust */
#define SPARED_MEMORY       16   /* periods with exits, in which the walks spared fade to a third */
#define WALK_PRICE_LIFETIME 1024 /* periods */
#define COMPARISON_PERIODS  4
#define NEGLIGIBLE_SHARE    100 /* a refill is over below one part in this many */
#define LARGEST_COUNT       BIT(48)

/* Bounded, so that no recorded sample can overflow the sums made from it. */
static u64 count(const struct sample *sample, enum sample_field field)
{
    return MIN(sample_count(sample, field), LARGEST_COUNT);
}

static u64 product(u64 amount, u64 price, u64 scale)
{
    return MIN(mul_div(amount, price, scale), LARGEST_COUNT);
}

/* Weighted by the exits that each takes under shadow paging: a fault is reflected and then filled,
 * and a CR3 load brings faults or a resynchronisation after it. */
static u64 events(const struct sample *sample)
{
    return 2 * count(sample, SAMPLE_GUEST_FAULTS) + 2 * count(sample, SAMPLE_CR3_LOADS) +
           count(sample, SAMPLE_INVALIDATIONS);
}

static u64 event_price(const struct cost_model *model, const struct sample *sample)
{
    return model->event_price ? model->event_price : EVENT_EXITS * count(sample, SAMPLE_EXIT_PRICE);
}

static u64 refill_price(const struct cost_model *model, const struct sample *sample)
{
    return model->refill ? model->refill
                         : product(count(sample, SAMPLE_EXIT_PRICE), FIRST_REFILL_EXITS, 1);
}

/* ---- Shadow paging: exits ---- */

/* Time beyond all reason went to something else: the firmware, or an emulator's own host. */
static u64 paging_cycles(const struct sample *sample)
{
    u64 dearest = DEAREST_EXIT * count(sample, SAMPLE_EXIT_PRICE);

    return MIN(count(sample, SAMPLE_PAGING_CYCLES),
               product(count(sample, SAMPLE_PAGING_EXITS), dearest, 1));
}

/* After a switch, what the guest's events do not explain is put down to the refill: for as long as
 * it is falling, or within twice the last refill. Returns this period's part. */
static u64 follow_refill(struct cost_model *model, const struct sample *sample, u64 spent, u64 busy)
{
    u64 explained = product(events(sample), 2 * event_price(model, sample), 1);
    u64 rest = spent > explained ? spent - explained : 0;
    u64 expected = refill_price(model, sample);
    bool falling = rest < model->refill_last_period - model->refill_last_period / 8;

    if (rest > busy / NEGLIGIBLE_SHARE && (falling || model->refill_so_far < 2 * expected)) {
        model->refill_so_far += rest;
        model->refill_last_period = rest;
        return rest;
    }
    model->refilling = false;
    if (model->refill_so_far)
        model->refill = MIN((expected + model->refill_so_far) / 2, LARGEST_COUNT);
    return 0;
}

static void learn_event_price(struct cost_model *model, const struct sample *sample, u64 spent)
{
    u64 exit_price = count(sample, SAMPLE_EXIT_PRICE), seen = events(sample);

    if (seen < ENOUGH_EVENTS)
        return;
    u64 price = MIN(MAX(spent / seen, exit_price / 2), EVENT_PRICE_RANGE * exit_price);
    model->event_price = (event_price(model, sample) + price) / 2;
}

/* A dear price may have been one program's own, and would keep all later ones from trying. */
static void fade_event_price(struct cost_model *model, const struct sample *sample)
{
    if (model->event_price > USUAL_EVENT_EXITS * count(sample, SAMPLE_EXIT_PRICE))
        model->event_price -= model->event_price / EVENT_PRICE_MEMORY;
}

static u64 shadow_cost(struct cost_model *model, const struct sample *sample, u64 busy)
{
    if (sample->mode == MODE_NESTED) {
        fade_event_price(model, sample);
        return product(events(sample), event_price(model, sample), 1);
    }

    u64 spent = paging_cycles(sample);
    if (model->refilling)
        spent -= follow_refill(model, sample, spent, busy);
    if (!model->refilling)
        learn_event_price(model, sample, spent);
    return spent;
}

/* ---- Nested paging: walks ---- */

static u64 density(u64 amount, const struct progress *progress)
{
    return progress->instructions ? product(amount, DENSITY_SCALE, progress->instructions) : 0;
}

static bool alike(u64 a, u64 b)
{
    return a && b && 2 * MAX(a, b) <= 3 * MIN(a, b);
}

static struct progress progress_of(const struct sample *sample)
{
    u64 walking = count(sample, SAMPLE_WALK_CYCLES);

    return (struct progress){
        .timed_walks = walking != 0,
        .instructions = count(sample, SAMPLE_INSTRUCTIONS),
        .walks = count(sample, SAMPLE_WALKS),
        .cycles = walking ? walking : count(sample, SAMPLE_CYCLES),
    };
}

/* If the same program runs on both sides of a switch, the difference in its cycles for each
 * instruction is what the nested tables cost it. */
static void learn_walk_price(struct cost_model *model, const struct sample *sample)
{
    struct progress *before = &model->before_switch, *after = &model->after_switch;

    if (model->refilling || after->periods++ >= COMPARISON_PERIODS ||
        model->latest.timed_walks != before->timed_walks)
        return;
    after->instructions += model->latest.instructions;
    after->walks += model->latest.walks;
    after->cycles += model->latest.cycles;

    const struct progress *nested = sample->mode == MODE_NESTED ? after : before;
    const struct progress *shadow = sample->mode == MODE_NESTED ? before : after;
    u64 walks = density(nested->walks, nested);
    u64 slow = density(nested->cycles, nested), fast = density(shadow->cycles, shadow);
    u64 added = (slow > fast ? slow - fast : 0) / (before->timed_walks ? WALK_OVERLAP : 1);

    if (!alike(walks, density(shadow->walks, shadow)))
        return;
    model->walk_price = MIN(product(added, WALK_PRICE_SCALE, walks),
                            count(sample, SAMPLE_WALK_PRICE) * WALK_PRICE_SCALE * WALK_PRICE_RANGE);
    model->walk_density = walks;
    model->walk_lifetime = WALK_PRICE_LIFETIME;
}

static bool knows_walk_price(const struct cost_model *model)
{
    return model->walk_lifetime &&
           alike(density(model->latest.walks, &model->latest), model->walk_density);
}

/* Where a switch would reveal the true price, the error is taken to favour the other mode. The
 * doubt grows with the stay, so that a trial that fails costs little beside the time before it. */
static u64 walk_price(const struct cost_model *model, const struct sample *sample)
{
    u64 price = count(sample, SAMPLE_WALK_PRICE) * WALK_PRICE_SCALE / WALK_OVERLAP;
    u64 doubt = MIN(DOUBTING_PERIODS + model->periods, WALK_PRICE_ERROR * DOUBTING_PERIODS);

    if (!model->latest.instructions)
        return price;
    if (knows_walk_price(model))
        return model->walk_price;
    return sample->mode == MODE_NESTED ? product(price, doubt, DOUBTING_PERIODS)
                                       : product(price, DOUBTING_PERIODS, doubt);
}

static u64 longer_walks(struct cost_model *model, const struct sample *sample)
{
    model->latest = progress_of(sample);
    model->walk_lifetime -= model->walk_lifetime != 0;
    learn_walk_price(model, sample);

    u64 cost = product(model->latest.walks, walk_price(model, sample), WALK_PRICE_SCALE);
    /* The nested tables at most quadruple the time that walks take. */
    u64 limit =
        sample->mode == MODE_NESTED ? model->latest.cycles / 4 * 3 : model->latest.cycles * 3;
    return MIN(cost, limit);
}

/* ---- Superpages ---- */

/* The walks that superpages spare do not happen, so they can be counted only under nested paging.
 * The longer shadow paging is paid for on the strength of that count, the less it is believed. */
static void follow_spared_walks(struct cost_model *model, const struct sample *sample,
                                const struct costs *costs)
{
    if (sample->mode == MODE_NESTED) {
        u64 small = count(sample, SAMPLE_SMALL_BYTES);
        u64 promotable = MIN(count(sample, SAMPLE_PROMOTABLE_BYTES), small);
        u64 walks = small ? product(count(sample, SAMPLE_WALKS), promotable, small) : 0;

        model->spared_rate = costs->busy ? product(walks, DENSITY_SCALE, costs->busy) : 0;
    } else if (costs->of[MODE_SHADOW] > costs->busy / NEGLIGIBLE_SHARE) {
        model->spared_rate -= model->spared_rate / SPARED_MEMORY;
    }
}

/* What is left of a walk without the nested tables costs about as much as they can add to it. */
static u64 spared_walks(struct cost_model *model, const struct sample *sample,
                        const struct costs *costs)
{
    follow_spared_walks(model, sample, costs);
    if (sample->mode == MODE_SHADOW && model->periods >= PROMOTING_PERIODS &&
        !count(sample, SAMPLE_SUPERPAGE_BYTES))
        return 0;

    u64 walks = product(model->spared_rate, count(sample, SAMPLE_CYCLES), DENSITY_SCALE);

    /* Those that still happen are not spared. The rest would pay for the nested tables too. */
    if (sample->mode == MODE_SHADOW)
        walks = 2 * (walks - MIN(walks, count(sample, SAMPLE_WALKS)));
    return product(walks, count(sample, SAMPLE_WALK_PRICE), WALK_OVERLAP);
}

/* Walks that could overlap, and yet follow one another slowly, each wait for the one before. */
static bool walks_form_a_chain(const struct sample *sample)
{
    u64 walks = count(sample, SAMPLE_WALKS), instructions = count(sample, SAMPLE_INSTRUCTIONS);

    return instructions && instructions < walks * SHORT_GAP &&
           count(sample, SAMPLE_CYCLES) > product(walks, 3 * count(sample, SAMPLE_WALK_PRICE), 1);
}

/* Otherwise, the closer together walks come, the more they overlap. */
static u64 overlapped(const struct sample *sample, u64 cycles, u64 busy)
{
    if (walks_form_a_chain(sample))
        return MIN(cycles * WALK_OVERLAP, busy);
    return product(cycles, busy, busy + WALK_OVERLAP * cycles);
}

static u64 gathering(const struct sample *sample)
{
    if (sample->mode == MODE_SHADOW)
        return count(sample, SAMPLE_PROMOTION_CYCLES);
    return product(count(sample, SAMPLE_SCATTERED_BYTES), count(sample, SAMPLE_PROMOTION_PRICE),
                   LARGE_PAGE_SIZE);
}

void cost_model_switched(struct cost_model *model, enum paging_mode mode)
{
    model->periods = 0;
    model->before_switch = model->latest;
    model->after_switch = (struct progress){0};
    model->refilling = mode == MODE_SHADOW;
    model->refill_so_far = 0;
    model->refill_last_period = UINT64_MAX;
}

struct costs cost_model_price(struct cost_model *model, const struct sample *sample)
{
    struct costs costs = {.busy = count(sample, SAMPLE_CYCLES) + paging_cycles(sample)};

    costs.of[MODE_SHADOW] = shadow_cost(model, sample, costs.busy);

    u64 longer = longer_walks(model, sample), spared = spared_walks(model, sample, &costs);

    costs.of[MODE_NESTED] = spared ? overlapped(sample, longer + spared, costs.busy) : longer;
    costs.superpages = spared ? overlapped(sample, 2 * spared, costs.busy) : 0;
    costs.refill = refill_price(model, sample);
    costs.gathering = gathering(sample);
    model->periods++;
    return costs;
}
