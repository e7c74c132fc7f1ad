/* Interrupt shadows, NMI blocking and windows on AMD-V. Most entries involve none of them, and
 * never come here. */
#include "svm/svm.h"

#define WINDOW_TIMER_NS        (20 * NS_PER_US)
#define WINDOW_TIMER_DOUBLINGS 8

static void set_window(struct vmcb *vmcb, bool open)
{
    svm_intercept(vmcb, SVM_EXIT_VINTR, open);
    vmcb->interrupt_control = (vmcb->interrupt_control & ~V_IRQ) | (open ? V_IRQ : 0);
    vmcb->clean &= ~CLEAN_INTERRUPTS;
}

/* The guest's CR8 is V_TPR (APM vol. 2, 15.21.2), which has no threshold, so every write exits
 * while an interrupt is held back. It must also while the TPR has low bits: a write clears those
 * even if it leaves V_TPR as it was.
 *
 * The other windows are set up for one entry at a time, by svm_events_before. */
void svm_load_windows(struct guest_cpu *cpu)
{
    struct svm_cpu *svm = svm_of(cpu);

    svm->cr8 = *cpu->task_priority >> 4;
    svm->vmcb.interrupt_control = (svm->vmcb.interrupt_control & ~V_TPR) | svm->cr8;
    svm->vmcb.clean &= ~CLEAN_INTERRUPTS;
    svm_intercept(&svm->vmcb, SVM_EXIT_CR_WRITE + 8, cpu->cr8_window || *cpu->task_priority % 16);
}

/* The wait grows until the guest gets somewhere, however slow the entry is. */
void svm_start_window_timer(struct svm_cpu *svm)
{
    timer_start(&svm->window_timer, clock_now() + (WINDOW_TIMER_NS << MIN(svm->window_timeouts,
                                                                          WINDOW_TIMER_DOUBLINGS)));
    svm->window_timeouts++;
}

static void set_nmi_phase(struct svm_cpu *svm, enum nmi_phase phase)
{
    svm->nmi = phase;
    svm_intercept(&svm->vmcb, SVM_EXIT_IRET, phase == NMI_IN_HANDLER);
}

static void begin_step(struct guest_cpu *cpu, struct svm_cpu *svm)
{
    svm->stepping = true;
    svm->guest_was_stepping = svm->vmcb.rflags & RFLAGS_TF;
    svm->dr6_before_step = svm->vmcb.dr6;
    svm->vmcb.rflags |= RFLAGS_TF;
    svm_load_exceptions(cpu);
}

/* An IRET that has run has replaced TF; one that has not must not leave ours behind. */
static enum exit_reason end_step(struct guest_cpu *cpu, struct svm_cpu *svm,
                                 enum exit_reason reason)
{
    svm->stepping = false;
    svm_load_exceptions(cpu);
    if (svm->guest_was_stepping)
        return reason;
    if (reason == EXIT_DEBUG && svm_quirk_stepped(&svm->vmcb, svm->entry_rip)) {
        svm_write(cpu, FIELD_DR6, svm->dr6_before_step);
        set_nmi_phase(svm, NMI_OPEN);
        return EXIT_WINDOW;
    }
    if (cpu->registers.rip == svm->entry_rip)
        cpu->registers.rflags &= ~RFLAGS_TF;
    return reason;
}

/* The processor pushes next_rip, or RIP if it has no such field, so both go past the instruction.
 * INT3 and INTO are plain exceptions to AMD-V (APM vol. 2, 15.20). */
static void inject_software_event(struct vmcb *vmcb)
{
    vmcb->next_rip = vmcb->rip += vmcb->event.error_code;
    if ((vmcb->event.info & EVENT_TYPE) == EVENT_SOFTWARE_EXCEPTION)
        vmcb->event.info = (vmcb->event.info & ~EVENT_TYPE) | EVENT_EXCEPTION;
}

void svm_events_before(struct guest_cpu *cpu)
{
    struct svm_cpu *svm = svm_of(cpu);
    bool nmi_blocked = cpu->blocking & BLOCKED_BY_NMI;

    svm->tracks_events = true;
    svm->window_withheld &= !!(cpu->blocking & INTERRUPT_SHADOW);
    svm->entry_rip = cpu->registers.rip;
    svm->entry_event = cpu->event.info;
    svm->vmcb.interrupt_shadow = !!(cpu->blocking & INTERRUPT_SHADOW);
    if (nmi_blocked != (svm->nmi != NMI_OPEN))
        set_nmi_phase(svm, nmi_blocked ? NMI_IN_HANDLER : NMI_OPEN);
    if ((cpu->event.info & EVENT_TYPE) == EVENT_NMI)
        set_nmi_phase(svm, NMI_IN_HANDLER);
    if (cpu->event.info & EVENT_SOFTWARE)
        inject_software_event(&svm->vmcb);

    if (cpu->windows & WINDOW_INTERRUPT && !svm->window_withheld)
        set_window(&svm->vmcb, true);
    if (cpu->windows & WINDOW_NMI && svm->nmi == NMI_AT_IRET && !cpu->event.info)
        begin_step(cpu, svm);
    else if (cpu->windows & WINDOW_NMI && svm->nmi != NMI_IN_HANDLER)
        svm_start_window_timer(svm);
    svm_quirk_before(cpu);
}

static void track_nmi(struct guest_cpu *cpu, struct svm_cpu *svm)
{
    bool undelivered = (cpu->event.info & EVENT_TYPE) == EVENT_NMI;
    bool returned = svm->nmi == NMI_AT_IRET && cpu->registers.rip != svm->iret_rip;

    if (svm->vmcb.exit_code == SVM_EXIT_IRET) {
        set_nmi_phase(svm, NMI_AT_IRET);
        svm->iret_rip = cpu->registers.rip;
    } else if (undelivered || returned) {
        set_nmi_phase(svm, NMI_OPEN);
    }
}

enum exit_reason svm_events_after(struct guest_cpu *cpu, enum exit_reason reason)
{
    struct svm_cpu *svm = svm_of(cpu);
    struct vmcb *vmcb = &svm->vmcb;
    unsigned entry_blocking = cpu->blocking;

    if (reason == EXIT_ENTRY_FAILED)
        return reason;
    cpu->event = event_interrupted(vmcb->exit_event.info, vmcb->exit_event.error_code);
    cpu->blocking = vmcb->interrupt_shadow & 1 ? BLOCKED_BY_MOV_SS : 0;
    vmcb->interrupt_shadow = 0;
    if (!svm->tracks_events)
        return reason;

    if (svm->entry_event & EVENT_SOFTWARE && vmcb->exit_event.info & EVENT_VALID &&
        !cpu->event.info)
        cpu->registers.rip = svm->entry_rip; /* its delivery was interrupted */
    if (svm->stepping)
        reason = end_step(cpu, svm, reason);
    if (cpu->registers.rip != svm->entry_rip)
        svm->window_timeouts = 0;
    svm_quirk_after(cpu, reason, entry_blocking);
    if (vmcb->interrupt_control & V_IRQ || cpu->windows & WINDOW_INTERRUPT)
        set_window(vmcb, false);
    track_nmi(cpu, svm);
    if (svm->nmi != NMI_OPEN)
        cpu->blocking |= BLOCKED_BY_NMI;
    svm->tracks_events = svm->nmi != NMI_OPEN;
    return reason;
}
