/* The run loop's use of hv/emul: decoding and finishing intercepted instructions. */
#pragma once

#include "emul/fetch.h"
#include "vcpu/counters.h"
#include "vcpu/events.h"

extern const struct emul_ops instruction_ops;

/* Acts on any result but EMUL_DONE, and says whether it was that. */
bool instruction_succeeded(struct vcpu *vcpu, enum emul_result result);

/* The instruction that exited, with `exit.length` set; NULL if the guest must run it again. */
NOINLINE const struct instruction *instruction_decode(struct vcpu *vcpu);

/* The same, quicker, for one that is privileged and touches no memory. */
static inline const struct instruction *instruction_recall(struct vcpu *vcpu)
{
    if (unlikely(!emul_recall(&vcpu->emul)))
        return instruction_decode(vcpu);
    vcpu->cpu.exit.length = vcpu->emul.instruction->length;
    return vcpu->emul.instruction;
}

/* Makes sure of `exit.length`. False if the guest must run the instruction again, because it is
 * no longer the `operation` that exited. */
static inline bool instruction_identify(struct vcpu *vcpu, enum operation operation)
{
    if (vcpu->cpu.exit.length)
        return true;

    const struct instruction *instruction = instruction_decode(vcpu);

    return instruction && instruction->operation == operation;
}

/* Moves past the instruction that exited. */
static inline void instruction_skip(struct vcpu *vcpu)
{
    u64 rip = vcpu->cpu.registers.rip + vcpu->cpu.exit.length;

    if (unlikely((u32)rip < vcpu->cpu.exit.length) && !vcpu_in_64_bit_mode(vcpu))
        rip = (u32)rip;
    vcpu->cpu.registers.rip = rip;
    vcpu->cpu.registers.rflags &= ~RFLAGS_RF;
    vcpu_count_instructions(vcpu, 1);
    event_retire(vcpu);
}

/* Moves past the instruction if `allowed`, and otherwise raises #GP(0). */
static inline void instruction_skip_or_fault(struct vcpu *vcpu, bool allowed)
{
    if (likely(allowed)) {
        instruction_skip(vcpu);
    } else {
        vcpu->emul.breakpoints_hit = 0;
        event_raise(vcpu, VECTOR_GP, 0);
    }
}

/* Moves past an IN or OUT, which may have hit an I/O breakpoint. */
void instruction_skip_port(struct vcpu *vcpu, u16 port, unsigned size);

/* Carries out the instruction at RIP with `step`, which is emul_step or emul_string_io. */
NOINLINE enum emul_result instruction_emulate(struct vcpu *vcpu,
                                              enum emul_result (*step)(struct emul *));
