/* The local APIC's timer: one-shot, periodic and TSC-deadline. Its bus clock is 1 GHz, so an
 * undivided count is a nanosecond. */
#include "dev/parts.h"
#include "host/clock.h"

static bool in_mode(const struct lapic *lapic, u32 mode)
{
    return lapic->lvt[LVT_TIMER] & mode;
}

/* log2 of the nanoseconds in a count. Bits 3, 1 and 0 of the register hold it, less one. */
static unsigned count_shift(const struct lapic_timer *timer)
{
    return (((timer->divide >> 1 & 4) | (timer->divide & 3)) + 1) % 8;
}

static u64 period(const struct lapic_timer *timer)
{
    return (u64)timer->initial_count << count_shift(timer);
}

static void set_deadline(struct lapic *lapic, u64 deadline)
{
    lapic->timer.deadline = deadline;
    board_set_timer(lapic->board, &lapic->timer.host, deadline);
}

void lapic_timer_stop(struct lapic *lapic)
{
    lapic->timer.counting = false;
    lapic->timer.initial_count = 0;
    lapic->timer.tsc_deadline = 0;
    if (lapic->timer.deadline != NEVER)
        set_deadline(lapic, NEVER);
}

u32 lapic_timer_count(const struct lapic *lapic)
{
    const struct lapic_timer *timer = &lapic->timer;

    if (!timer->counting)
        return 0;

    u64 counts = (board_now(lapic->board) - timer->started) >> count_shift(timer);

    if (in_mode(lapic, LVT_TIMER_PERIODIC))
        counts %= timer->initial_count;
    return counts < timer->initial_count ? timer->initial_count - counts : 0;
}

/* Goes on counting down from `count`. */
static void count_from(struct lapic *lapic, u32 count)
{
    struct lapic_timer *timer = &lapic->timer;
    u64 deadline = board_now(lapic->board) + ((u64)count << count_shift(timer));

    timer->started = deadline - period(timer);
    set_deadline(lapic, deadline);
}

void lapic_timer_set_count(struct lapic *lapic, u32 count)
{
    if (in_mode(lapic, LVT_TIMER_DEADLINE))
        return;
    if (!count) {
        lapic_timer_stop(lapic);
        return;
    }
    lapic->timer.initial_count = count;
    lapic->timer.counting = true;
    count_from(lapic, count);
}

void lapic_timer_set_divide(struct lapic *lapic, u32 divide)
{
    u32 count = lapic_timer_count(lapic);
    bool changed = lapic->timer.divide != divide;

    lapic->timer.divide = divide;
    if (changed && lapic->timer.counting)
        count_from(lapic, count);
}

void lapic_timer_set_lvt(struct lapic *lapic, u32 value)
{
    u32 changed = lapic->lvt[LVT_TIMER] ^ value;

    if (changed & LVT_TIMER_DEADLINE)
        lapic_timer_stop(lapic);
    else if (changed & LVT_TIMER_PERIODIC && lapic->timer.counting)
        count_from(lapic, lapic_timer_count(lapic));
    lapic->lvt[LVT_TIMER] = value;
}

/* Interrupts if the guest's TSC has reached the deadline, which is never early; else waits on. */
static void check_tsc_deadline(struct lapic *lapic)
{
    struct board *board = lapic->board;
    u64 tsc = board->settings.ops->guest_tsc(lapic->vcpu);

    if (tsc >= lapic->timer.tsc_deadline) {
        lapic_timer_stop(lapic);
        lapic_raise_local(lapic, LVT_TIMER);
        return;
    }

    u64 wait = mul_div(lapic->timer.tsc_deadline - tsc, NS_PER_SECOND, clock_tsc_hz());
    u64 now = board_now(board);

    set_deadline(lapic, wait < NEVER - now ? now + wait + 1 : NEVER);
}

void lapic_timer_set_tsc_deadline(struct lapic *lapic, u64 tsc)
{
    if (!in_mode(lapic, LVT_TIMER_DEADLINE))
        return;
    lapic->timer.tsc_deadline = tsc;
    if (tsc)
        check_tsc_deadline(lapic);
    else
        lapic_timer_stop(lapic);
}

u64 lapic_timer_tsc_deadline(struct lapic *lapic)
{
    if (lapic->timer.tsc_deadline)
        check_tsc_deadline(lapic);
    return lapic->timer.tsc_deadline;
}

void board_tsc_changed(struct board_cpu *cpu)
{
    lapic_timer_tsc_deadline(lapic_of(cpu));
}

/* Periods that pass while one interrupt is pending merge with it, as on hardware. */
static void count_ran_out(struct lapic *lapic)
{
    struct lapic_timer *timer = &lapic->timer;

    lapic_raise_local(lapic, LVT_TIMER);
    if (!in_mode(lapic, LVT_TIMER_PERIODIC)) {
        timer->counting = false;
        timer->deadline = NEVER;
        return;
    }

    u64 now = board_now(lapic->board);

    timer->started = now - (now - timer->started) % period(timer);
    set_deadline(lapic, MAX(timer->started + period(timer), now + SHORTEST_TIMER_PERIOD));
}

static void host_timer_expired(struct timer *host)
{
    struct lapic *lapic = container_of(host, struct lapic, timer.host);
    struct lapic_timer *timer = &lapic->timer;

    /* A pause makes the host's timer early. */
    if (lapic->board->paused || board_now(lapic->board) < timer->deadline)
        set_deadline(lapic, timer->deadline);
    else if (timer->tsc_deadline)
        check_tsc_deadline(lapic);
    else
        count_ran_out(lapic);
}

void lapic_timer_power_on(struct lapic *lapic)
{
    lapic->timer = (struct lapic_timer){.host.expire = host_timer_expired, .deadline = NEVER};
}
