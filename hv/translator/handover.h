/* Instructions that translated code hands over: to the handler of an exit, or to the processor. */
#pragma once

#include "host/timer.h"
#include "vendor/exit.h"

/* The exit that the decoded instruction would cause if it were intercepted, with `exit` filled in;
 * or EXIT_UNKNOWN if it has no handler that translated code can use. */
enum exit_reason handover_describe(struct guest_exit *exit, struct emul *emul);

/* Steps with few translated instructions between them. */
struct step_row {
    u64 length;
    u64 last_at;         /* in those instructions */
    struct timer recall; /* the owner cancels it at the end */
};

/* Whether the processor should run only the instruction at RIP. A step costs an exit, so after a
 * long row of them, as in vector code, it had better keep the guest for a while. If not a step,
 * then a timer makes sure of an exit. */
bool handover_should_step(struct step_row *row, struct emul *emul);
