/* The longer workarounds. Those that cost something apply only on QEMU. */
#include "host/host.h"
#include "host/outer.h"
#include "lib/string.h"
#include "svm/svm.h"

#define SHADOW_RETRIES 12

/* A hypervisor between QEMU and us replaces QEMU's signature, but passes on its brand string. */
bool svm_quirk_over_qemu(void)
{
    struct cpuid leaf = host_common_cpuid(LEAF_BRAND, 0);
    u32 brand[] = {leaf.eax, leaf.ebx};

    return outer_is_qemu() || memcmp(brand, "QEMU TCG", sizeof(brand)) == 0;
}

/* QEMU sets the accessed bit in a PDPTE, where it is reserved. A hypervisor between QEMU and us
 * hides QEMU's name, and refuses the next VMRUN with that shadow root. */
void svm_quirk_clean_pdptes(const struct vmcb *vmcb)
{
    if (vmcb->nested_enable || !(vmcb->cr0 & CR0_PG) || !(vmcb->cr4 & CR4_PAE))
        return;

    u64 *pdptes = hpa_to_pointer((hpa_t){vmcb->cr3 & BITS(31, 5)});

    for (unsigned i = 0; i < PDPTES; i++)
        if (pdptes[i] & PTE_ACCESSED)
            __atomic_fetch_and(&pdptes[i], ~PTE_ACCESSED, __ATOMIC_RELAXED);
}

/* A fault in the delivery of a virtual interrupt leaves it pending, unless the fault exits. */
u32 svm_quirk_exceptions(void)
{
    u32 contributory = 1U << VECTOR_TS | 1U << VECTOR_NP | 1U << VECTOR_SS | 1U << VECTOR_GP;

    return svm_features.is_qemu ? contributory : 0;
}

/* When it counts instructions, QEMU delivers an injected interrupt twice, and a virtual one once.
 * The guest can take the interrupt now, so the two ways come to the same. */
static void make_interrupt_virtual(const struct guest_cpu *cpu, struct vmcb *vmcb)
{
    bool interrupt = vmcb->event.info && (vmcb->event.info & EVENT_TYPE) == EVENT_INTERRUPT;

    if (!svm_features.is_qemu || !interrupt || cpu->windows)
        return;
    vmcb->interrupt_vector = vmcb->event.info & EVENT_VECTOR;
    vmcb->interrupt_control |= V_IRQ;
    vmcb->event.info = 0;
    vmcb->clean &= ~CLEAN_INTERRUPTS;
}

void svm_quirk_before(struct guest_cpu *cpu)
{
    struct svm_cpu *svm = svm_of(cpu);

    if (svm->window_withheld)
        svm_start_window_timer(svm);
    make_interrupt_virtual(cpu, &svm->vmcb);
    /* QEMU 7.2 aborts if a guest writes V_TPR while a virtual interrupt is pending. */
    if (svm_features.over_qemu && svm->vmcb.interrupt_control & V_IRQ)
        svm_intercept(&svm->vmcb, SVM_EXIT_CR_WRITE + 8, true);
}

/* If the virtual interrupt is still pending it is still to be delivered, although QEMU may have
 * called it an exception. With IF clear, a page fault has taken its place. */
static void recover_interrupt(struct guest_cpu *cpu, const struct svm_cpu *svm)
{
    bool pending = svm->vmcb.interrupt_control & V_IRQ && !cpu->windows;

    if (pending && cpu->registers.rflags & RFLAGS_IF)
        cpu->event = (struct event){svm->entry_event, 0};
}

/* QEMU's VMRUN forgets the interrupt shadow. If the guest is still at the same instruction, the
 * shadow still holds; and since a window would open at once, a timer has to stand in for it. */
static void recover_shadow(struct guest_cpu *cpu, struct svm_cpu *svm, enum exit_reason reason,
                           unsigned entry_blocking)
{
    bool lost = entry_blocking & INTERRUPT_SHADOW && cpu->registers.rip == svm->entry_rip &&
                !svm->entry_event && svm->window_timeouts < SHADOW_RETRIES;

    if (lost)
        cpu->blocking |= entry_blocking & INTERRUPT_SHADOW;
    svm->window_withheld = lost && (reason == EXIT_WINDOW || svm->window_withheld);
}

/* Bochs drops the interrupt shadow at an exception's exit, and any processor has dropped it once an
 * INT n is being delivered. Only a shadow lets an instruction begin while the window is open. */
static void infer_shadow(struct guest_cpu *cpu, const struct vmcb *vmcb, enum exit_reason reason)
{
    if (reason == EXIT_PAGE_FAULT && vmcb->interrupt_control & V_IRQ &&
        cpu->windows & WINDOW_INTERRUPT && cpu->registers.rflags & RFLAGS_IF && !cpu->event.info)
        cpu->blocking |= BLOCKED_BY_MOV_SS;
}

void svm_quirk_after(struct guest_cpu *cpu, enum exit_reason reason, unsigned entry_blocking)
{
    infer_shadow(cpu, &svm_of(cpu)->vmcb, reason);
    if (svm_features.over_qemu)
        svm_load_windows(cpu); /* CR8 may go without its exit again */
    if (!svm_features.is_qemu)
        return;
    recover_interrupt(cpu, svm_of(cpu));
    recover_shadow(cpu, svm_of(cpu), reason, entry_blocking);
}
