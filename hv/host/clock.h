/* The host's clock, from the time-stamp counter. */
#pragma once

#include "lib/types.h"

/* Nanoseconds since the host booted; the same on every core. */
u64 clock_now(void);
u64 clock_tsc_hz(void);
/* Nanoseconds since 1970, UTC. */
u64 clock_wall(void);

static inline u64 clock_tsc(void)
{
    return __builtin_ia32_rdtsc();
}
