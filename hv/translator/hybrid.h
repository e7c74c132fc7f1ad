/* The hybrid's choice between direct execution and translation. It needs no translator.
 *
 * A *gap* is what the guest does from one exit to the next, and a *source* is the instruction or
 * fault that begins it. Entering translated code is free at an exit, and so is leaving it at any
 * time, so each gap is decided alone, by the account of its source. Times are in ticks of the TSC.
 */
#pragma once

#include "lib/types.h"

#define HYBRID_SOURCE_BITS 8

struct hybrid_source {
    u64 key;
    s64 credit; /* what translating its gaps has saved, or would have */
    u32 direct; /* the usual time of a short gap that runs directly, with its exit */
    u32 direct_at_try;
    u32 patience; /* instructions to run in translated code, before giving up on an exit */
    u8 untimed;   /* gaps to let pass before the next is timed */
    u8 failures;  /* tries in a row, the present one included, that have not earned full credit */
    bool ran_out; /* of patience, in the last gap of such a try */
    bool translated;
};

struct hybrid {
    u64 exit_price;
    u64 thousand_price; /* of a thousand instructions, each of which waits for the last */

    u32 patience;       /* of the gap in hand */
    u32 attention;      /* exits to watch before a nap */
    u32 exits_per_gain; /* how many one translated gap pays for */
    struct hybrid_source *timed;
    u64 since;
    struct hybrid_source sources[1 << HYBRID_SOURCE_BITS];
};

enum gap_end {
    GAP_EXITED,      /* at an exit that translated code could have saved, or has */
    GAP_LOST,        /* at an exit that it could not; or translated code has given up */
    GAP_INTERRUPTED, /* for a reason that says nothing about the source */
};

/* Measures `thousand_price` on this core. */
u64 hybrid_time_instructions(void);
/* On a zeroed hybrid. */
void hybrid_start(struct hybrid *hybrid, u64 exit_price, u64 thousand_price);
/* False if an exit costs less than the call-out that would replace it. */
bool hybrid_can_gain(const struct hybrid *hybrid);

/* Returns whether to translate the gap that begins now. */
bool hybrid_begin_gap(struct hybrid *hybrid, u64 key);
/* Call only if the gap is `timed`. `ran` instructions were translated code, and `translating` ticks
 * went into making it. */
void hybrid_end_gap(struct hybrid *hybrid, enum gap_end end, u64 ran, u64 translating);

/* After an exit whose gap is to run directly. Watching costs time too, so where nothing seems worth
 * translating, this returns a number of exits that need not be shown to the hybrid. */
unsigned hybrid_nap(struct hybrid *hybrid);

static inline u64 hybrid_ticks(const struct hybrid *hybrid, u64 instructions)
{
    return instructions * hybrid->thousand_price / 1000;
}
