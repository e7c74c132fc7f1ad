/* What a period cost, or would have cost, in each mode. Nested paging pays for longer walks and
 * shadow paging for exits; all else is the same in both and is left out. */
#pragma once

#include "policy/state.h"

/* In cycles. */
struct costs {
    u64 busy;             /* the whole period, less the time that vCPUs were halted */
    u64 of[PAGING_MODES]; /* not counting the refill */
    u64 refill;           /* what a switch to shadow paging takes before it pays */
};

/* Call before the first sample in a new mode. */
void cost_model_switched(struct cost_model *model, enum paging_mode mode);
/* Learns what it can from the sample, then prices it. */
struct costs cost_model_price(struct cost_model *model, const struct sample *sample);
