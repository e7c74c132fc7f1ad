/* The sampler's life cycle, and its beat: once a period each meter collects, and the leader turns
 * the sum into a sample and a verdict. */
#include "host/core.h"
#include "pmu/meter.h"
#include "pmu/pmu.h"

#define HEAD_START_PART   16 /* of a period: how much earlier than the leader the others collect */
#define CALIBRATION_TICKS 16

static u64 meters_size(unsigned count)
{
    return align_up(sizeof(struct meters) + count * sizeof(struct meter), PAGE_SIZE);
}

static bool is_leader(const struct meter *meter)
{
    return meter == meter->sampler->meters->meter;
}

static bool is_sampled(const struct meter *meter)
{
    const struct sampler_settings *settings = &meter->sampler->settings;

    return (settings->deciding || settings->tracing) &&
           (is_leader(meter) || policy_samples_all_cores(&settings->policy));
}

static void take_sample(struct sampler *sampler, struct sample *sample)
{
    struct meters *meters = sampler->meters;
    u64 now = clock_now();

    *sample = (struct sample){.mode = meters->meter[0].mode, .source = pmu_source()};
    sample->value[SAMPLE_EXIT_PRICE] = SAMPLE_UNKNOWN;
    for (unsigned i = 0; i < meters->count; i++)
        meter_take(&meters->meter[i], sample);
    sample->value[SAMPLE_PERIOD_NS] = now - meters->period_start;
    sample->value[SAMPLE_WALK_PRICE] =
        core_speed_cycles(&meters->meter[0].speed, meters->walk_price);
    meters->period_start = now;
}

static void schedule_tick(struct meter *meter)
{
    u64 period = meter->sampler->settings.period_ns;
    u64 head_start = is_leader(meter) ? 0 : period / HEAD_START_PART;
    u64 epoch = meter->sampler->meters->epoch;
    /* After a late tick, skip a beat rather than sample a sliver of a period. */
    u64 beats = (clock_now() + head_start + period / 4 - epoch) / period;

    timer_start(&meter->tick, epoch + (beats + 1) * period - head_start);
}

static void tick(struct timer *timer)
{
    struct meter *meter = container_of(timer, struct meter, tick);
    struct sampler *sampler = meter->sampler;
    struct sample sample;
    struct verdict verdict;

    meter_own_exit(meter);
    meter_collect(meter);
    schedule_tick(meter);
    /* A pending interrupt makes the next entry exit at once, which shows the price of the two. */
    if (meter->ticks++ < CALIBRATION_TICKS)
        core_kick(core_current());
    if (!is_leader(meter))
        return;
    take_sample(sampler, &sample);
    policy_decide(&sampler->policy, &sample, &verdict);
    sampler->ops->sampled(sampler, &sample, &verdict);
}

bool sampler_create(struct sampler *sampler, const struct sampler_ops *ops, struct mmu *mmu,
                    struct error *error)
{
    unsigned count = mmu->settings.vcpus;
    struct meters *meters = memory_alloc(meters_size(count), PAGE_SIZE, MEMORY_ANYWHERE);

    *sampler = (struct sampler){.ops = ops, .mmu = mmu, .meters = meters};
    if (!meters)
        return fail(error, "no_memory", "no memory is left for the sampler");
    meters->count = count;
    meters->latest_rate = SAMPLE_UNKNOWN;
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
    meter->pressure.rate = SAMPLE_UNKNOWN;
}

void sampler_configure(struct sampler *sampler, const struct sampler_settings *settings,
                       bool afresh)
{
    struct meters *meters = sampler->meters;
    bool was_running = sampler->settings.deciding || sampler->settings.tracing;

    if (afresh || !was_running || settings->period_ns != sampler->settings.period_ns) {
        struct sample stale;

        take_sample(sampler, &stale);
        policy_start(&sampler->policy, &settings->policy);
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
    memory_free(sampler->meters, meters_size(sampler->meters->count));
    sampler->meters = NULL;
}

static void stop(struct meter *meter)
{
    timer_cancel(&meter->tick);
    window_stop(meter);
    pressure_stop(meter);
    meter_stop(meter);
}

void sampler_cpu_attach(struct sampler_cpu *cpu)
{
    struct meter *meter = cpu->meter;
    struct sampler *sampler = meter->sampler;

    if (meter->running && (!is_sampled(meter) || meter->generation != sampler->meters->generation))
        stop(meter);
    if (!is_sampled(meter))
        return;
    if (meter->running) {
        meter_collect(meter);
        window_stop(meter);
        pressure_interrupt(meter);
    } else {
        meter->generation = sampler->meters->generation;
        meter_start(meter);
        schedule_tick(meter);
    }
    meter->mode = sampler->mmu->mode;
    if (meter->mode == MODE_NESTED)
        window_start(meter);
    if (!meter->counting)
        pressure_start(meter);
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

    if (!meter || !meter->running)
        return;
    meter_collect(meter);
    stop(meter);
    if (is_leader(meter) && meter->sampler->settings.tracing)
        trace_last_sample(meter->sampler);
}
