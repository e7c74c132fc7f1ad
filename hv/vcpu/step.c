/* One step of a guest on the view (mmu/shadow/view.h). It is the same on both vendors, and so does
 * without VT-x's monitor trap flag:
 *
 *  - An instruction runs with RFLAGS.TF set, and the single-step trap ends the step.
 *  - An event is delivered with nothing executable, and the handler's first fetch ends the step.
 *    INT n, INT3 and INTO would push TF and clear it, so they are injected as events instead.
 *
 * The guest sees none of it. PUSHF is emulated; every exception exits before it can push TF; and
 * the step stays out of the run loop, so no interrupt is injected and no switch comes meanwhile.
 * Any exit but a fault that adds to the view ends it. If that is too early, the guest faults again
 * and gets a new step. */
#include "vcpu/step.h"

#include "emul/breakpoints.h"
#include "emul/implicit.h"
#include "host/core.h"
#include "mmu/shadow/view.h"
#include "vcpu/handlers.h"
#include "vcpu/instruction.h"

/* Enough for any instruction. Other vCPUs could change the guest's tables under it for ever. */
#define MOST_FAULTS 64

struct step {
    u64 rip, rflags, dr6; /* before it */
    unsigned blocking;
    struct event software; /* injected in place of the instruction */
    bool delivers;         /* an event */
    bool borrows_tf;
    bool loads_flags; /* the instruction replaces TF */
};

static struct event software_event(const struct instruction *instruction)
{
    u32 info = 0;

    if (instruction->operation == OP_INT)
        info = EVENT_VALID | EVENT_SOFTWARE | (u8)instruction->immediate;
    else if (instruction->operation == OP_INT3)
        info = EVENT_VALID | EVENT_SOFTWARE_EXCEPTION | VECTOR_BP;
    else if (instruction->operation == OP_INTO)
        info = EVENT_VALID | EVENT_SOFTWARE_EXCEPTION | VECTOR_OF;
    return (struct event){info, instruction->length};
}

static struct step plan(struct vcpu *vcpu)
{
    struct step step = {vcpu->cpu.registers.rip, vcpu->cpu.registers.rflags,
                        .blocking = vcpu->cpu.blocking};

    if (!vcpu->cpu.event.info && emul_decode(&vcpu->emul) == EMUL_DONE) {
        const struct instruction *instruction = vcpu->emul.instruction;

        step.software = software_event(instruction);
        step.loads_flags = instruction->operation == OP_POPF || instruction->operation == OP_IRET;
    }
    step.delivers = vcpu->cpu.event.info || step.software.info;
    step.borrows_tf = !step.delivers && !(step.rflags & RFLAGS_TF);
    return step;
}

/* VT-x refuses an entry with TF set in an interrupt shadow and no trap pending (SDM vol. 3,
 * "Checks on Guest Non-Register State"), so the shadow is put aside, and with it the windows that
 * it holds shut. The run loop asks for those again. */
static void begin(struct vcpu *vcpu, struct step *step)
{
    handle_window(vcpu);
    if (step->borrows_tf) {
        step->dr6 = vendor.read(&vcpu->cpu, FIELD_DR6);
        vendor.write(&vcpu->cpu, FIELD_DR6, step->dr6 & ~(DR6_BREAKPOINTS | DR6_SINGLE_STEP));
        vcpu->cpu.registers.rflags |= RFLAGS_TF;
        vcpu->cpu.blocking &= ~INTERRUPT_SHADOW;
    }
}

static enum exit_reason enter(struct vcpu *vcpu, const struct step *step)
{
    if (step->software.info) {
        vcpu->cpu.event = step->software;
        vcpu->cpu.registers.rflags &= ~RFLAGS_RF; /* the instruction would push it clear */
    }
    return vcpu_enter(vcpu, view_enter_guest(&vcpu->mmu));
}

/* Whether a page fault belongs to what follows the step. A load of SS delays the trap, so the next
 * instruction may have begun. */
static bool fault_comes_after(const struct vcpu *vcpu, const struct step *step)
{
    return step->delivers ? vcpu->cpu.exit.error_code & PF_FETCH
                          : vcpu->cpu.registers.rip != step->rip;
}

/* DR6 may also name breakpoints that matched without being enabled. */
static u64 enabled_breakpoints(struct vcpu *vcpu)
{
    u64 dr7 = vendor.read(&vcpu->cpu, FIELD_DR7), enabled = 0;

    for (unsigned number = 0; number < BREAKPOINTS; number++)
        enabled |= dr7 >> 2 * number & BITS(1, 0) ? BIT(number) : 0;
    return enabled;
}

/* A #DB is the guest's only as far as its own breakpoints caused it. */
static void give_back_tf(struct vcpu *vcpu, const struct step *step, bool trapped)
{
    u64 causes = trapped ? vcpu->cpu.exit.address | vendor.read(&vcpu->cpu, FIELD_DR6) : 0;
    u64 breakpoints = causes & enabled_breakpoints(vcpu);
    bool retired = causes & DR6_SINGLE_STEP || vcpu->cpu.registers.rip != step->rip;

    vendor.write(&vcpu->cpu, FIELD_DR6, step->dr6);
    if (!retired || !step->loads_flags)
        vcpu->cpu.registers.rflags &= ~RFLAGS_TF;
    if (!retired)
        vcpu->cpu.blocking |= step->blocking & INTERRUPT_SHADOW;
    if (breakpoints)
        event_raise_debug(vcpu, breakpoints);
}

static void end(struct vcpu *vcpu, const struct step *step, enum exit_reason reason)
{
    bool trapped = step->borrows_tf && reason == EXIT_DEBUG;

    view_close(&vcpu->mmu);
    if (step->borrows_tf)
        give_back_tf(vcpu, step, trapped);
    if (!trapped && reason != EXIT_PAGE_FAULT)
        vcpu_handle_exit(vcpu, reason);
    core_poll(); /* our exits may have carried the run loop's count past its turn to poll */
}

enum exit_reason step_instruction(struct vcpu *vcpu)
{
    struct step step = {vcpu->cpu.registers.rip, .blocking = vcpu->cpu.blocking,
                        .borrows_tf = true};

    begin(vcpu, &step);

    enum exit_reason reason = vcpu_enter(vcpu, mmu_enter_guest(&vcpu->mmu));

    give_back_tf(vcpu, &step, reason == EXIT_DEBUG);
    return reason == EXIT_DEBUG ? EXIT_WINDOW : reason;
}

enum fault_action step_run(struct vcpu *vcpu, struct fault *fault)
{
    struct step step = plan(vcpu);
    int vector = step.delivers ? (u8)(vcpu->cpu.event.info | step.software.info) : -1;
    enum exit_reason reason = EXIT_PAGE_FAULT;

    if ((fault->error_code & PF_WRITE &&
         implicit_mark_descriptor(&vcpu->emul, fault->gva, vector)) ||
        !view_open(&vcpu->mmu))
        return FAULT_RESUME;
    begin(vcpu, &step);

    enum fault_action action = view_page_fault(&vcpu->mmu, fault);

    for (unsigned faults = 0; action == FAULT_RESUME && faults < MOST_FAULTS; faults++) {
        reason = enter(vcpu, &step);
        if (reason != EXIT_PAGE_FAULT || fault_comes_after(vcpu, &step))
            break;
        describe_page_fault(vcpu, fault);
        action = view_page_fault(&vcpu->mmu, fault);
    }
    end(vcpu, &step, reason);
    return action;
}
