/* What the files of the VT-x implementation share. */
#pragma once

#include "vendor/vendor.h"
#include "vmx/instructions.h"

extern const struct vendor vmx_vendor;

#define GUEST_VPID 1 /* TLBs are per core, and so are vCPUs */

struct msr_list_entry {
    u32 msr, reserved;
    u64 value;
};

/* Runs the guest with every general register but RSP; false if the entry was refused. */
typedef bool vmx_enter_t(struct registers *registers, u64 *host_rsp, bool launched);

struct vmx_cpu {
    u8 vmcs[PAGE_SIZE];
    /* IA32_PERF_GLOBAL_CTRL, on processors that have no controls to load it. */
    struct msr_list_entry perf_on_entry, perf_on_exit;

    vmx_enter_t *enter;
    u64 host_rsp; /* as in the VMCS */
    bool launched;
    bool refused; /* the last VMLAUNCH or VMRESUME failed as an instruction */
    bool unrestricted;
    u64 ept_pointer;
    /* As in the VMCS, which is slow to write. */
    u64 rip, rsp, rflags;
    unsigned blocking, tpr_threshold;
};

_Static_assert(offsetof(struct vmx_cpu, perf_on_entry) % 16 == 0, "MSR lists are 16-byte aligned");

static inline struct vmx_cpu *vmx_of(const struct guest_cpu *cpu)
{
    return cpu->hardware;
}

/* entry.asm. Hidden, so that their addresses need no global offset table. */
#pragma GCC visibility push(hidden)
vmx_enter_t vmx_enter, vmx_enter_isolated;
void vmx_exit_point(void);
void vmx_isolated_exit_point(void);
#pragma GCC visibility pop

/* run.c */
enum exit_reason vmx_run(struct guest_cpu *cpu, unsigned duties);

/* exits.c: fills `cpu->exit`. */
enum exit_reason vmx_decode_exit(struct guest_cpu *cpu);

/* state.c */
void vmx_load_controls(struct guest_cpu *cpu);
void vmx_load_windows(struct guest_cpu *cpu);
void vmx_read_paging(struct guest_cpu *cpu, struct paging_state *state);
struct emul_mode vmx_mode(struct guest_cpu *cpu);
void vmx_get_segment(struct guest_cpu *cpu, enum segment_register which, struct segment *segment);
void vmx_set_segment(struct guest_cpu *cpu, enum segment_register which,
                     const struct segment *segment);
u64 vmx_read(struct guest_cpu *cpu, enum guest_field field);
void vmx_write(struct guest_cpu *cpu, enum guest_field field, u64 value);

/* explain.c */
void vmx_explain_failure(struct guest_cpu *cpu, char *text, size_t size);
