/* Measures a counter against the time-stamp counter, on a core that may lose time at any moment: to
 * system-management mode, or as an emulator to other programs. */
#pragma once

#include "lib/types.h"

struct counter {
    u32 (*read)(void); /* counts up */
    u32 mask;          /* and wraps after this */
    u64 (*tsc)(void);
};

struct rate {
    u64 ticks; /* of the counter; 0 if it does not count */
    u64 cycles;
};

/* Takes the median of a few measurements, each at least as long as both `ticks` and `cycles`. */
struct rate calibrate(const struct counter *counter, u64 ticks, u64 cycles);
