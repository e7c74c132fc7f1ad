/* Has the processor run one instruction, or deliver one event, on private page tables. */
#pragma once

#include "vcpu/vcpu.h"

/* After FAULT_STEP for `fault`, if the emulator cannot help. Returns FAULT_RESUME once the step is
 * over, whether or not it got through, or else what to do about a new `fault`. */
enum fault_action step_run(struct vcpu *vcpu, struct fault *fault);
/* Runs one instruction on the usual tables, while all exceptions exit and no event is pending. The
 * instruction must neither read nor load TF. Returns the exit to handle. */
enum exit_reason step_instruction(struct vcpu *vcpu);
