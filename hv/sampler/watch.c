/* Under nested paging the guest's faults, CR3 loads and invalidations cause no exits. The watch
 * intercepts them. While they are rare it stays on and the counts are exact; when they become
 * costly it is suspended for a while, and the rate that it saw stands for that time. */
#include "sampler/meter.h"

#include "lib/string.h"

#define BATCH_EVENTS 16

static const enum sample_field fields[WATCHED_EVENTS] = {
    [WATCHED_FAULT] = SAMPLE_GUEST_FAULTS,
    [WATCHED_CR3_LOAD] = SAMPLE_CR3_LOADS,
    [WATCHED_INVALIDATION] = SAMPLE_INVALIDATIONS,
};

static void set_watching(struct meter *meter, bool watching)
{
    if (meter->cpu->watching == watching)
        return;
    meter->cpu->watching = watching;
    meter->sampler->ops->update_controls(meter->cpu);
}

static void begin_span(struct meter *meter)
{
    memset(meter->watch.in_span, 0, sizeof meter->watch.in_span);
    meter->watch.span_start = meter->cpu->guest_cycles;
}

static void begin_batch(struct meter *meter)
{
    meter->watch.batch = 0;
    meter->watch.quickest = UINT64_MAX;
    meter->watch.batch_start = clock_tsc();
}

/* Accounts for the guest's time since the watch was suspended, or since the last call. */
static void extrapolate(struct meter *meter)
{
    struct watch *watch = &meter->watch;
    u64 unseen = meter->cpu->guest_cycles - watch->extrapolated_until;

    for (unsigned event = 0; event < WATCHED_EVENTS; event++)
        watch->in_period[event] += mul_div(watch->in_span[event], unseen, watch->span_cycles);
    watch->extrapolated_until += unseen;
    watch->was_suspended = true;
}

static void resume(struct meter *meter)
{
    begin_span(meter);
    begin_batch(meter);
    set_watching(meter, true);
}

static void end_suspension(struct timer *timer)
{
    struct meter *meter = container_of(timer, struct meter, watch.timer);

    meter_own_exit(meter);
    extrapolate(meter);
    resume(meter);
}

static u64 span_events(const struct watch *watch)
{
    u64 events = 0;

    for (unsigned event = 0; event < WATCHED_EVENTS; event++)
        events += watch->in_span[event];
    return events;
}

static void suspend(struct meter *meter, u64 rest_cycles)
{
    struct watch *watch = &meter->watch;
    u64 cycles = meter->cpu->guest_cycles - watch->span_start;

    watch->span_cycles = MAX(meter_guest_cycles(meter, cycles, span_events(watch)), 1);
    watch->extrapolated_until = meter->cpu->guest_cycles;
    set_watching(meter, false);
    timer_start(&watch->timer, meter_later(cycles_to_ns(rest_cycles)));
}

void sampler_saw(struct sampler_cpu *cpu, enum watched_event event)
{
    struct meter *meter = cpu->meter;
    struct watch *watch = &meter->watch;
    u64 handling = clock_tsc() - cpu->edge;

    cpu->kind = EXIT_KIND_SAMPLING;
    watch->in_period[event]++;
    watch->in_span[event]++;
    watch->quickest = MIN(watch->quickest, handling);
    /* A span that began in mid-batch may as yet be too short to give a rate. */
    if (++watch->batch < BATCH_EVENTS || span_events(watch) < BATCH_EVENTS / 2)
        return;

    /* The quickest exit is one that nothing disturbed, and the way back is as long again. */
    u64 cost = watch->batch * (meter_exit_price(meter) + 2 * watch->quickest);
    u64 elapsed = clock_tsc() - watch->batch_start;
    u64 needed = cost * OVERHEAD_PART / (watch->is_keen ? 2 : 1);
    if (elapsed >= needed)
        begin_batch(meter);
    else
        suspend(meter, needed - elapsed);
}

/* The faults that the guest has counted since the last call. */
static u64 advance_fault_counter(struct meter *meter)
{
    struct watch *watch = &meter->watch;
    const void *counter = guest_map_pointer(&meter->sampler->mmu->map, watch->fault_counter);
    u64 before = watch->fault_counter_last;

    watch->fault_counter_last = watch->fault_counter_mask == UINT32_MAX
                                    ? *(const volatile u32 *)counter
                                    : *(const volatile u64 *)counter;
    return MIN((watch->fault_counter_last - before) & watch->fault_counter_mask, UINT32_MAX);
}

bool sampler_set_fault_counter(struct sampler_cpu *cpu, gpa_t gpa, u64 size)
{
    struct watch *watch = &cpu->meter->watch;
    const void *counter = guest_map_pointer(&cpu->meter->sampler->mmu->map, gpa);

    if (!size) {
        watch->fault_counter_mask = 0;
        return true;
    }
    if ((size != sizeof(u32) && size != sizeof(u64)) || gpa.addr % size || !counter)
        return false;
    watch->fault_counter = gpa;
    watch->fault_counter_mask = BITS(8 * size - 1, 0);
    advance_fault_counter(cpu->meter);
    return true;
}

static void clear_period(struct watch *watch)
{
    memset(watch->in_period, 0, sizeof watch->in_period);
    watch->was_suspended = false;
}

void watch_start(struct meter *meter)
{
    struct watch *watch = &meter->watch;

    watch->timer.expire = end_suspension;
    clear_period(watch);
    if (watch->fault_counter_mask)
        advance_fault_counter(meter);
    resume(meter);
}

void watch_stop(struct meter *meter)
{
    timer_cancel(&meter->watch.timer);
    set_watching(meter, false);
}

/* When walks turn dense a new phase has begun, for which the old rate cannot stand. */
void watch_set_keen(struct meter *meter, bool keen)
{
    if (keen && !meter->watch.is_keen && meter->watch.timer.armed)
        timer_start(&meter->watch.timer, clock_now());
    meter->watch.is_keen = keen;
}

void watch_collect(struct meter *meter, struct sample *part)
{
    struct watch *watch = &meter->watch;

    if (meter->cpu->watching)
        begin_span(meter);
    else
        extrapolate(meter);
    for (unsigned event = 0; event < WATCHED_EVENTS; event++) {
        part->value[fields[event]] = watch->in_period[event];
        part->estimated |= (u32)watch->was_suspended << fields[event];
    }
    clear_period(watch);
    if (watch->fault_counter_mask) {
        part->value[SAMPLE_GUEST_FAULTS] = advance_fault_counter(meter);
        part->estimated &= ~(1U << SAMPLE_GUEST_FAULTS);
    }
}
