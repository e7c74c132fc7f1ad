/* The host's clock, from the time-stamp counter. */
#pragma once

#include "lib/types.h"

/* Nanoseconds since the host booted; the same on every core. */
u64 clock_now(void);
u64 clock_tsc_hz(void);
/* Nanoseconds since 1970, UTC. */
u64 clock_wall(void);

/* The time-stamp counter's value at a time on clock_now's scale, rounded up. */
u64 clock_to_tsc(u64 time);
/* Spins. */
void clock_delay(u64 duration);

/* Finds the counter's rate and the date. False if the machine has nothing to measure it by. */
bool clock_init(void);

static inline u64 cycles_to_ns(u64 cycles)
{
    return mul_div(cycles, NS_PER_SECOND, clock_tsc_hz());
}

static inline u64 clock_tsc(void)
{
    return __builtin_ia32_rdtsc();
}
