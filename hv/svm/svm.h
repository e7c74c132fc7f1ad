/* What the files of the AMD-V implementation share. */
#pragma once

#include "host/clock.h"
#include "host/timer.h"
#include "svm/instructions.h"
#include "svm/quirks.h"

struct svm_features {
    bool next_rip, decode_assists, flush_by_asid;
    bool is_qemu;   /* QEMU's own emulation of SVM: see quirks.c */
    bool over_qemu; /* that, or another hypervisor's on top of it */
    u32 clean_bits; /* CLEAN_ALL, or 0 */
    u32 asids;
};

extern const struct vendor svm_vendor;
extern struct svm_features svm_features;

/* AMD-V leaves NMI blocking to software: it ends once the handler's IRET has completed. */
enum nmi_phase {
    NMI_OPEN,
    NMI_IN_HANDLER, /* IRET exits */
    NMI_AT_IRET,    /* which has exited at `iret_rip`, and has yet to run */
};

/* VMRUN, with every general register but RAX and RSP. */
typedef void svm_enter_t(struct registers *registers, struct vmcb *vmcb);

struct svm_cpu {
    struct vmcb vmcb;
    struct vmcb host; /* the core's own FS, GS, TR and LDTR, while the guest's are loaded */

    svm_enter_t *enter;
    u32 tracks_events; /* svm_events_before has run for this entry, or must for the next */
    u8 cr8;            /* V_TPR, as the APIC last knew it */
    u64 entry_rip;
    u32 entry_event;
    enum nmi_phase nmi;
    u64 iret_rip;
    bool stepping, guest_was_stepping; /* RFLAGS.TF is set to get past that IRET */
    u64 dr6_before_step;
    struct timer window_timer; /* forces an exit where the processor has no window to offer */
    unsigned window_timeouts;  /* since the guest last moved */
    bool window_withheld;      /* on QEMU: the timer stands in for the interrupt window */
};

static inline struct svm_cpu *svm_of(const struct guest_cpu *cpu)
{
    return cpu->hardware;
}

/* Anything but a plain entry, or one that injects an exception. */
static inline bool svm_has_events(const struct guest_cpu *cpu, const struct svm_cpu *svm)
{
    return cpu->blocking | cpu->windows | svm->tracks_events ||
           (cpu->event.info && (cpu->event.info & EVENT_TYPE) != EVENT_EXCEPTION);
}

static inline void svm_intercept(struct vmcb *vmcb, unsigned exit, bool on)
{
    u32 *word = &vmcb->intercepts[exit / 32], bit = 1U << exit % 32;

    *word = on ? *word | bit : *word & ~bit;
    vmcb->clean &= ~CLEAN_INTERCEPTS;
}

/* entry.asm. Hidden, so that their addresses need no global offset table. */
#pragma GCC visibility push(hidden)
svm_enter_t svm_enter, svm_enter_isolated;
#pragma GCC visibility pop

/* run.c */
enum exit_reason svm_run(struct guest_cpu *cpu, unsigned duties);

/* state.c */
void svm_load_controls(struct guest_cpu *cpu);
void svm_load_exceptions(struct guest_cpu *cpu);
void svm_read_paging(struct guest_cpu *cpu, struct paging_state *state);
struct emul_mode svm_mode(struct guest_cpu *cpu);
void svm_get_segment(struct guest_cpu *cpu, enum segment_register which, struct segment *segment);
void svm_set_segment(struct guest_cpu *cpu, enum segment_register which,
                     const struct segment *segment);
u64 svm_read(struct guest_cpu *cpu, enum guest_field field);
void svm_write(struct guest_cpu *cpu, enum guest_field field, u64 value);

/* delivery.c: round an entry that has an event, a window or blocking to see to. */
void svm_events_before(struct guest_cpu *cpu);
enum exit_reason svm_events_after(struct guest_cpu *cpu, enum exit_reason reason);
void svm_load_windows(struct guest_cpu *cpu);
void svm_start_window_timer(struct svm_cpu *svm);

/* explain.c */
void svm_explain_failure(struct guest_cpu *cpu, char *text, size_t size);
