/* Converts between the time-stamp counter and nanoseconds, by multiplying with binary fractions. */
#include "host/clock.h"

#include "host/rtc.h"
#include "host/tsc_rate.h"
#include "lib/spinlock.h"

#define FRACTION_BITS 48

static u64 tsc_hz;
static u64 tsc_at_boot;
static u64 ns_per_cycle;
static u64 cycles_per_ns;
static u64 wall_at_boot;

static u64 scale(u64 value, u64 fraction)
{
    return (u64)((unsigned __int128)value * fraction >> FRACTION_BITS);
}

bool clock_init(void)
{
    tsc_at_boot = clock_tsc();
    tsc_hz = tsc_rate_find();
    if (!tsc_hz)
        return false;
    /* Both round up, so that the clock has reached a deadline when its interrupt comes. */
    ns_per_cycle = mul_div(NS_PER_SECOND, BIT(FRACTION_BITS), tsc_hz) + 1;
    cycles_per_ns = mul_div(tsc_hz, BIT(FRACTION_BITS), NS_PER_SECOND) + 1;

    u64 seconds = rtc_read();

    wall_at_boot = seconds ? seconds * NS_PER_SECOND - clock_now() : 0;
    return true;
}

u64 clock_now(void)
{
    return scale(clock_tsc() - tsc_at_boot, ns_per_cycle);
}

u64 clock_to_tsc(u64 time)
{
    const u64 never = BIT(60); /* 36 years; anything later might overflow */

    return tsc_at_boot + scale(MIN(time, never), cycles_per_ns) + 1;
}

u64 clock_tsc_hz(void)
{
    return tsc_hz;
}

u64 clock_wall(void)
{
    return wall_at_boot + clock_now();
}

void clock_delay(u64 duration)
{
    for (u64 end = clock_now() + duration; tsc_hz && clock_now() < end;)
        cpu_relax();
}
