/* The sampler's life cycle, and its tick: once a period each meter collects, and the leader turns
 * the sum into a sample and a verdict. */
#include "host/core.h"
#include "host/outer.h"
#include "mmu/superpages.h"
#include "sampler/meter.h"

#define HEAD_START_PART     16 /* of a period: how much earlier than the leader the others collect */
#define CALIBRATION_TICKS   16
#define FEWEST_PRICED_WALKS 1000
#define GLANCES             4 /* in a period */
#define STORM_PART          8 /* of a period: one vCPU's paging exits that end it early */

static u64 meters_size(const struct mmu *mmu)
{
    return align_up(sizeof(struct meters) + mmu->settings.vcpus * sizeof(struct meter), PAGE_SIZE);
}

static bool is_leader(const struct meter *meter)
{
    return meter == meter->sampler->meters->meter;
}

const char *sampler_why_always_nested(const struct sampler *sampler)
{
    const struct meters *meters = sampler->meters;

    if (meters->outer_tables && policy_heeds_outer_tables(&sampler->settings.policy))
        return POLICY_OUTER_TABLES_REASON;
    if (pmu_source() == COUNTERS_SOFT && !probe_works(&meters->probe, MODE_NESTED))
        return "page walks cannot be counted without hardware counters (`info` says why there are "
               "none) or accessed bits in the nested tables";
    return NULL;
}

bool sampler_weighs_costs(const struct sampler *sampler)
{
    return sampler->settings.deciding && policy_weighs_costs(&sampler->settings.policy);
}

/* A verdict that is known beforehand is not worth measuring for. */
static bool wants_samples(const struct sampler *sampler)
{
    bool settled = !sampler->mmu->shadowed && sampler_why_always_nested(sampler);

    return sampler->settings.tracing || (sampler->settings.deciding && !settled);
}

static bool is_sampled(const struct meter *meter)
{
    const struct sampler_settings *settings = &meter->sampler->settings;

    return wants_samples(meter->sampler) && !settings->paused &&
           (is_leader(meter) || policy_samples_all_cores(&settings->policy));
}

static void exchange_with_superpages(struct sampler *sampler, struct sample *sample)
{
    struct superpage_status status = superpages_status(sampler->mmu);
    u64 walks = sample_count(sample, SAMPLE_WALKS),
        cycles = sample_count(sample, SAMPLE_WALK_CYCLES);

    if (!sampler->mmu->shadowed || !sampler_weighs_costs(sampler))
        sampler->funds = 0;
    sample->value[SAMPLE_SUPERPAGE_BYTES] = status.bytes;
    sample->value[SAMPLE_PROMOTION_PRICE] =
        core_speed_cycles(&sampler->meters->meter[0].speed, status.price);
    if (sample->mode == MODE_SHADOW && walks >= FEWEST_PRICED_WALKS && cycles > walks)
        superpages_note_miss_price(sampler->mmu, cycles / walks);
}

static void take_sample(struct sampler *sampler, struct sample *sample)
{
    struct meters *meters = sampler->meters;
    u64 now = sampler->settings.paused ? meters->paused_at : clock_now();

    *sample = (struct sample){mmu_prevailing_mode(sampler->mmu->shadowed), .source = pmu_source()};
    sample->value[SAMPLE_EXIT_PRICE] = SAMPLE_UNKNOWN;
    for (unsigned i = 0; i < sampler->mmu->settings.vcpus; i++)
        meter_take(&meters->meter[i], sample);
    sample->value[SAMPLE_PERIOD_NS] = now - meters->period_start;
    sample->value[SAMPLE_WALK_PRICE] =
        core_speed_cycles(&meters->meter[0].speed, meters->walk_price);
    sample->value[SAMPLE_OUTER_TABLES] = meters->outer_tables;
    exchange_with_superpages(sampler, sample);
    meters->period_start = now;
}

/* Shadow paging can turn dear at any moment, as when a program forks. So the sampler looks in
 * during the period, for a policy that can judge a part of one. */
static bool wants_glances(const struct sampler *sampler)
{
    return sampler->mmu->shadowed && sampler_weighs_costs(sampler);
}

static void schedule_tick(struct meter *meter)
{
    u64 period = meter->sampler->settings.period_ns;
    u64 parts = wants_glances(meter->sampler) ? GLANCES : 1;
    u64 head_start = is_leader(meter) ? 0 : period / HEAD_START_PART;
    u64 epoch = meter->sampler->meters->epoch;
    /* After a late tick, skip the next rather than sample a sliver of a period. */
    u64 next = (clock_now() + head_start + period / parts / 4 - epoch) * parts / period + 1;

    meter->is_glancing = next % parts;
    timer_start(&meter->tick, epoch + next * period / parts - head_start);
}

static bool has_storm(struct sampler *sampler)
{
    u64 most = 0;

    for (unsigned i = 0; i < sampler->mmu->settings.vcpus; i++) {
        struct meter *meter = &sampler->meters->meter[i];

        spin_lock(&meter->lock);
        most = MAX(most, sample_count(&meter->collected, SAMPLE_PAGING_CYCLES));
        spin_unlock(&meter->lock);
    }
    return cycles_to_ns(most) > sampler->settings.period_ns / STORM_PART;
}

static void decide(struct sampler *sampler, const struct sample *sample)
{
    struct verdict verdict;

    policy_decide(&sampler->policy, sample, &verdict);
    sampler->ops->sampled(sampler, sample, &verdict);
    sampler->funds += (s64)verdict.funds;
    if (verdict.change)
        sampler->ops->move(sampler, mmu_all_cpus(sampler->mmu), &verdict);
}

static void tick(struct timer *timer)
{
    struct meter *meter = container_of(timer, struct meter, tick);
    struct sampler *sampler = meter->sampler;
    bool is_glance = meter->is_glancing;
    struct sample sample;

    meter_own_exit(meter);
    meter_collect(meter);
    if (!is_glance)
        meter_survey(meter);
    schedule_tick(meter);
    /* A pending interrupt makes the next entry exit at once, which shows the price of the two. */
    if (meter->ticks++ < CALIBRATION_TICKS)
        core_kick(core_current());
    if (!is_leader(meter) || (is_glance && !has_storm(sampler)))
        return;
    take_sample(sampler, &sample);
    (sampler->settings.per_vcpu ? per_vcpu_decide : decide)(sampler, &sample);
}

bool sampler_create(struct sampler *sampler, const struct sampler_ops *ops, struct mmu *mmu,
                    struct error *error)
{
    struct meters *meters = memory_alloc(meters_size(mmu), PAGE_SIZE, MEMORY_ANYWHERE);

    *sampler = (struct sampler){.ops = ops, .mmu = mmu, .meters = meters};
    if (!meters)
        return fail(error, "no_memory", "no memory is left for the sampler");
    meters->latest_rate = SAMPLE_UNKNOWN;
    meters->outer_tables = outer_hypervisor() != NULL;
    meters->tlb_holds_large_pages = !outer_is_qemu();
    meters->walk_price = walk_price_measure(mmu);
    return probe_create(&meters->probe, mmu, pmu_source() == COUNTERS_SOFT, error);
}

void sampler_add_cpu(struct sampler *sampler, struct sampler_cpu *cpu, unsigned index)
{
    struct meter *meter = &sampler->meters->meter[index];

    *cpu = (struct sampler_cpu){.meter = meter, .edge = clock_tsc(), .shortest_run = UINT64_MAX};
    meter->sampler = sampler;
    meter->cpu = cpu;
    meter->mmu_cpu = sampler->mmu->cpus[index];
    meter->tick.expire = tick;
    meter->estimate.rate = SAMPLE_UNKNOWN;
}

/* The time for which a VM is paused belongs to no period. */
static void set_paused(struct sampler *sampler, bool paused)
{
    struct meters *meters = sampler->meters;
    u64 now = clock_now();

    if (sampler->settings.paused) {
        meters->epoch += now - meters->paused_at;
        meters->period_start += now - meters->paused_at;
    }
    meters->paused_at = now;
    sampler->settings.paused = paused;
}

void sampler_configure(struct sampler *sampler, const struct sampler_settings *settings,
                       bool afresh)
{
    struct meters *meters = sampler->meters;

    set_paused(sampler, settings->paused);
    if (afresh || !wants_samples(sampler) || settings->period_ns != sampler->settings.period_ns) {
        struct sample stale;

        take_sample(sampler, &stale);
        policy_start(&sampler->policy, &settings->policy);
        per_vcpu_start(sampler, &settings->policy);
        meters->epoch = meters->period_start;
        meters->generation++;
    }
    sampler->settings = *settings;
}

void sampler_destroy(struct sampler *sampler)
{
    if (!sampler->meters)
        return;
    probe_destroy(&sampler->meters->probe);
    memory_free(sampler->meters, meters_size(sampler->mmu));
    sampler->meters = NULL;
}

static void stop(struct meter *meter)
{
    timer_cancel(&meter->tick);
    watch_stop(meter);
    walk_estimate_stop(meter);
    meter_stop(meter);
}

void sampler_cpu_attach(struct sampler_cpu *cpu)
{
    struct meter *meter = cpu->meter;
    struct sampler *sampler = meter->sampler;

    if (meter->running && meter->generation != sampler->meters->generation)
        stop(meter);
    if (meter->running)
        meter_collect(meter);
    if (meter->running && !is_sampled(meter))
        stop(meter);
    if (!is_sampled(meter))
        return;
    if (meter->running) {
        watch_stop(meter);
        walk_estimate_cancel_probe(meter);
        if (wants_glances(sampler))
            schedule_tick(meter);
    } else {
        meter->generation = sampler->meters->generation;
        meter_start(meter);
        schedule_tick(meter);
    }
    meter->mode = meter->mmu_cpu->mode;
    cpu->kind_of_paging = meter->mode == MODE_SHADOW ? EXIT_KIND_PAGING : EXIT_KIND_ORDINARY;
    if (meter->mode == MODE_NESTED)
        watch_start(meter);
    if (meter->probing)
        walk_estimate_start(meter);
}

/* A trace ends with the part of a period in which the VM stopped, so that its sums are whole. */
static void trace_last_sample(struct sampler *sampler)
{
    struct sample sample;

    take_sample(sampler, &sample);

    struct verdict verdict = {.mode = sample.mode, .reason = "the VM has stopped"};
    sampler->ops->sampled(sampler, &sample, &verdict);
}

void sampler_cpu_detach(struct sampler_cpu *cpu)
{
    struct meter *meter = cpu->meter;

    if (!meter)
        return;

    bool in_period = meter->running || meter->sampler->settings.paused;

    if (meter->running) {
        meter_collect(meter);
        stop(meter);
    }
    if (in_period && is_leader(meter) && meter->sampler->settings.tracing)
        trace_last_sample(meter->sampler);
}
