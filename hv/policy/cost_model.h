/* What a period cost, or would have cost, in each mode. Nested paging pays for longer walks, and
 * for those that superpages would spare. Shadow paging pays for exits, and for gathering those
 * pages. All else is the same in both and is left out. */
#pragma once

#include "policy/sample.h"

/* The price of a switch to shadow paging, in bare exits, until one has been seen. */
#define FIRST_REFILL_EXITS 1024

/* What the guest got done, by the hardware counters. */
struct progress {
    u64 periods, instructions, walks;
    u64 cycles; /* in page walks if `timed_walks`, else all in the guest */
    bool timed_walks;
};

/* The prices that `adaptive` has learnt, all in cycles. */
struct cost_model {
    u64 event_price; /* 0 until it has been seen under shadow paging */

    u64 refill; /* of the shadow tables, after a switch; 0 until seen */
    bool refilling;
    u64 refill_so_far, refill_last_period;

    u64 walk_price;    /* in 1/WALK_PRICE_SCALE */
    u64 walk_density;  /* of the program that it was learnt from */
    u64 walk_lifetime; /* periods for which it is still trusted */
    struct progress latest, before_switch, after_switch;

    u64 spared_rate; /* of the walks that superpages spare, as last seen under nested paging */
    u64 periods;     /* in this mode */
};

/* In cycles. */
struct costs {
    u64 busy;             /* the whole period, less the time that vCPUs were halted */
    u64 of[PAGING_MODES]; /* not counting the refill */
    u64 superpages;       /* if nested: the part of its cost that promotable ranges surely have */
    u64 refill;           /* what a switch to shadow paging takes before it pays */
    u64 gathering;        /* that this period spent on superpages or, if nested, all that is due */
};

/* Call before the first sample in a new mode. */
void cost_model_switched(struct cost_model *model, enum paging_mode mode);
/* Learns what it can from the sample, then prices it. */
struct costs cost_model_price(struct cost_model *model, const struct sample *sample);
