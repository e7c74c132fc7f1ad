/* The battery-backed clock, which is taken to keep UTC. */
#pragma once

#include "lib/types.h"

/* Seconds since 1970; 0 if there is no such clock. */
u64 rtc_read(void);
/* Times one whole second with the time-stamp counter; 0 if the clock does not tick. */
u64 rtc_cycles_per_second(void);
