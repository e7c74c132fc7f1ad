/* Gathers one vCPU's counts from the run loop, the MMU and the instruments. */
#include "sampler/meter.h"

#include "lib/string.h"

#define GOLDEN_RATIO           UINT64_C(0x9e3779b97f4a7c15) /* 2^64 over the golden ratio */
#define RECENT_EXITS           32 /* no exit but a halt lasts longer than this many bare ones */
#define CHANGE_FACTOR          16
#define SURVEY_CYCLES_PER_WALK 1000
#define SURVEY_PERIODS         8 /* for which one survey stands */
#define STORM_EXITS            8 /* for each fault or CR3 load: twice what shadow paging takes */
#define SAMPLE_COUNTS          SAMPLE_EXIT_PRICE

static void read_totals(const struct meter *meter, u64 total[SAMPLE_FIELDS])
{
    const struct sampler_cpu *cpu = meter->cpu;
    const struct mmu_counters *mmu = &meter->mmu_cpu->counters;

    total[SAMPLE_CYCLES] = cpu->guest_cycles;
    total[SAMPLE_GUEST_FAULTS] = mmu->true_faults;
    total[SAMPLE_CR3_LOADS] = mmu->cr3_loads;
    total[SAMPLE_INVALIDATIONS] = mmu->invalidations;
    total[SAMPLE_EXITS] = cpu->spent[EXIT_KIND_ORDINARY].exits + cpu->spent[EXIT_KIND_PAGING].exits;
    total[SAMPLE_FIXED_FAULTS] = mmu->hidden_faults + mmu->table_writes;
    total[SAMPLE_PAGING_EXITS] = cpu->spent[EXIT_KIND_PAGING].exits;
    total[SAMPLE_PAGING_CYCLES] = cpu->spent[EXIT_KIND_PAGING].cycles;
    total[SAMPLE_PROMOTIONS] = mmu->promotions;
    total[SAMPLE_DEMOTIONS] = mmu->demotions;
    total[SAMPLE_PROMOTION_CYCLES] = mmu->promotion_cycles;
}

static void gate(struct meter *meter, bool entering)
{
    (entering ? bank_skip : bank_settle)(meter->cpu->bank);
}

void meter_start(struct meter *meter)
{
    struct bank *bank = meter->cpu->bank;

    read_totals(meter, meter->base);
    meter->running = true;
    meter->counting = bank && bank->open;
    meter->probing = !meter->counting;
    if (!meter->counting)
        return;
    counters_start(bank);
    meter->sampler->ops->update_controls(meter->cpu);
    meter->cpu->gate = bank->gated ? gate : NULL;
}

void meter_stop(struct meter *meter)
{
    if (meter->counting) {
        counters_stop(meter->cpu->bank);
        meter->sampler->ops->update_controls(meter->cpu);
    }
    meter->cpu->gate = NULL;
    meter->running = meter->counting = false;
}

/* A sharp change in paging events means that the last probe saw another program. */
static void notice_change(struct meter *meter, const struct sample *part)
{
    u64 events = part->value[SAMPLE_GUEST_FAULTS] + part->value[SAMPLE_CR3_LOADS];

    if (MAX(events, meter->events) > CHANGE_FACTOR * (MIN(events, meter->events) + 1))
        walk_estimate_probe_soon(meter);
    meter->events = events;
}

static void set_probing(struct meter *meter, bool probing)
{
    if (probing && meter->counting && meter->mode == MODE_NESTED)
        probe_add_nested(&meter->sampler->meters->probe);
    if (meter->probing != probing)
        (probing ? walk_estimate_start : walk_estimate_stop)(meter);
    meter->probing = probing;
}

static void add_walks(struct meter *meter, struct sample *part)
{
    struct counter_reading reading = {COUNT_UNKNOWN, COUNT_UNKNOWN, COUNT_UNKNOWN, COUNT_UNKNOWN,
                                      false};

    if (meter->counting)
        reading = counters_read(meter->cpu->bank);
    if (reading.cycles != COUNT_UNKNOWN) {
        core_speed_note(&meter->speed, reading.cycles, part->value[SAMPLE_CYCLES],
                        part->value[SAMPLE_EXITS] * meter_exit_price(meter));
    }
    set_probing(meter, reading.walks == COUNT_UNKNOWN);
    if (meter->probing) {
        reading.walks = walk_estimate_count(meter, part->value[SAMPLE_CYCLES]);
        part->estimated |= 1U << SAMPLE_WALKS;
        notice_change(meter, part);
    }
    part->value[SAMPLE_CYCLES] = reading.cycles != COUNT_UNKNOWN
                                     ? reading.cycles
                                     : core_speed_cycles(&meter->speed, part->value[SAMPLE_CYCLES]);
    part->value[SAMPLE_INSTRUCTIONS] = reading.instructions;
    part->value[SAMPLE_WALKS] = reading.walks;
    part->value[SAMPLE_WALK_CYCLES] = reading.walk_cycles;
    part->estimated |= (u32)reading.walk_cycles_scaled << SAMPLE_WALK_CYCLES;
}

/* A sum with an unknown part is unknown. */
static void add_sample(struct sample *sum, const struct sample *part)
{
    for (unsigned field = 0; field < SAMPLE_COUNTS; field++)
        if (__builtin_add_overflow(sum->value[field], part->value[field], &sum->value[field]))
            sum->value[field] = SAMPLE_UNKNOWN;
    sum->estimated |= part->estimated;
}

void meter_collect(struct meter *meter)
{
    struct sample part = {0};
    u64 *value = part.value;

    read_totals(meter, value);
    for (unsigned field = 0; field < SAMPLE_COUNTS; field++) {
        value[field] -= meter->base[field];
        meter->base[field] += value[field];
    }
    if (meter->mode == MODE_NESTED)
        watch_collect(meter, &part);
    value[SAMPLE_CYCLES] = meter_guest_cycles(meter, value[SAMPLE_CYCLES], value[SAMPLE_EXITS]);
    value[SAMPLE_PAGING_CYCLES] += value[SAMPLE_PAGING_EXITS] * meter_exit_price(meter);
    add_walks(meter, &part);
    value[SAMPLE_PAGING_CYCLES] = core_speed_cycles(&meter->speed, value[SAMPLE_PAGING_CYCLES]);
    value[SAMPLE_PROMOTION_CYCLES] =
        core_speed_cycles(&meter->speed, value[SAMPLE_PROMOTION_CYCLES]);

    spin_lock(&meter->lock);
    add_sample(&meter->collected, &part);
    meter->collected.value[SAMPLE_EXIT_PRICE] =
        core_speed_cycles(&meter->speed, meter_exit_price(meter));
    spin_unlock(&meter->lock);
}

/* A search of the guest's tables is dear. It is no use with few walks, or with so many paging
 * events that no gain could pay for them. Between two such periods the tables change slowly. */
void meter_survey(struct meter *meter)
{
    u64 *value = meter->collected.value;

    spin_lock(&meter->lock);

    u64 events = value[SAMPLE_GUEST_FAULTS] + value[SAMPLE_CR3_LOADS];
    bool has_few_walks = sample_count(&meter->collected, SAMPLE_WALKS) <=
                         value[SAMPLE_CYCLES] / SURVEY_CYCLES_PER_WALK;

    watch_set_keen(meter, !has_few_walks && !meter->probing);
    if (!meter->sampler->mmu->gatherer.map || has_few_walks ||
        events * STORM_EXITS * meter_exit_price(meter) > value[SAMPLE_CYCLES]) {
        meter->survey_age = 0;
    } else {
        if (meter->survey_age++ % SURVEY_PERIODS == 0) {
            meter->sampler->ops->observe(meter->cpu);
            meter->survey = superpages_survey(meter->mmu_cpu);
        }
        value[SAMPLE_SMALL_BYTES] = meter->survey.small_bytes;
        value[SAMPLE_PROMOTABLE_BYTES] = meter->survey.promotable_bytes;
        value[SAMPLE_SCATTERED_BYTES] = meter->survey.scattered_bytes;
    }
    spin_unlock(&meter->lock);
}

/* vCPUs may share an address space, so the largest survey stands for all. */
void meter_take(struct meter *meter, struct sample *sum)
{
    struct sample *collected = &meter->collected;
    u64 *price = &sum->value[SAMPLE_EXIT_PRICE];

    spin_lock(&meter->lock);
    add_sample(sum, collected);
    if (collected->value[SAMPLE_EXIT_PRICE])
        *price = MIN(*price, collected->value[SAMPLE_EXIT_PRICE]);
    meter->judge.taken = *collected;
    if (collected->value[SAMPLE_SMALL_BYTES] > sum->value[SAMPLE_SMALL_BYTES])
        for (unsigned field = SAMPLE_SMALL_BYTES; field <= SAMPLE_SCATTERED_BYTES; field++)
            sum->value[field] = collected->value[field];
    memset(collected, 0, sizeof *collected);
    spin_unlock(&meter->lock);
}

void meter_own_exit(struct meter *meter)
{
    struct sampler_cpu *cpu = meter->cpu;

    if (cpu->kind == EXIT_KIND_ORDINARY &&
        clock_tsc() - cpu->edge < RECENT_EXITS * meter_exit_price(meter))
        cpu->kind = EXIT_KIND_SAMPLING;
}

u64 meter_later(u64 ns)
{
    u64 now = clock_now();

    return now + ns + mul_div(ns / 4, now * GOLDEN_RATIO, UINT64_MAX);
}
