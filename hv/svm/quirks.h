/* Workarounds for the bugs of emulators. Each is also right on a real processor. */
#pragma once

#include "svm/vmcb.h"
#include "vendor/vendor.h"

/* QEMU reports a reserved-bit fault without the present bit. */
static inline u32 svm_quirk_fault_code(u32 error_code)
{
    return error_code | (error_code & PF_RESERVED) / PF_RESERVED * PF_PRESENT;
}

/* Whether a #DB exit with TF set is the single step. Bochs leaves DR6 as it was; but only a trap
 * comes after the instruction, and with TF set every trap is also a step. */
static inline bool svm_quirk_stepped(const struct vmcb *vmcb, u64 entry_rip)
{
    return vmcb->dr6 & DR6_SINGLE_STEP || vmcb->rip != entry_rip;
}

/* For a guest outside long mode, before each entry. */
void svm_quirk_clean_pdptes(const struct vmcb *vmcb);

/* QEMU does not intercept a task switch, and loads the new task's CR3 in the place of the shadow
 * root. The guest's next access exits with a fault, in a half-loaded task that cannot go on. */
static inline enum exit_reason svm_quirk_unseen_task_switch(struct guest_exit *exit)
{
    exit->problem = "QEMU cannot intercept a task switch, which shadow paging needs; use `paging = "
                    "nested` or another machine";
    return EXIT_UNKNOWN;
}

/* For svm_features. */
bool svm_quirk_over_qemu(void);
/* More vectors to intercept. */
u32 svm_quirk_exceptions(void);
/* The last step of svm_events_before, and a step of svm_events_after. */
void svm_quirk_before(struct guest_cpu *cpu);
void svm_quirk_after(struct guest_cpu *cpu, enum exit_reason reason, unsigned entry_blocking);
