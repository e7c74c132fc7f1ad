/* Does in software what a guest's processor would: single instructions (MMIO, page-table writes,
 * string I/O), what translated code calls out for, and task switches.
 *
 * Everything here runs on the vCPU's own core. CR0, CR4 and EFER are read from the MMU, so under
 * nested paging call mmu_observe first. */
#pragma once

#include "emul/decode.h"
#include "mmu/mmu.h"

enum emul_result {
    /* RIP has moved on and RF is clear. The caller ends any interrupt shadow, and raises a debug
     * trap if TF is set or for `breakpoints_hit`. */
    EMUL_DONE,
    EMUL_AGAIN,         /* resume at the same instruction: a REP has more to do (it stops after
                           each element that traps), or the guest rewrote it after the exit */
    EMUL_FAULT,         /* inject `fault`; RIP has not moved */
    EMUL_UNSUPPORTED,   /* nothing has changed */
    EMUL_TABLE_NOT_RAM, /* a page walk left RAM at the guest-physical `fault.address` */
};

struct emul_fault {
    u8 vector;
    bool has_error_code;
    u32 error_code;
    u64 address; /* for CR2, if it is a page fault */
};

struct emul_mode {
    u16 cs_attributes;
    u8 cpl;
};

struct emul;

/* The rest of the vCPU; find it with container_of. */
struct emul_ops {
    struct emul_mode (*mode)(struct emul *emul);
    void (*get_segment)(struct emul *emul, enum segment_register which, struct segment *segment);
    /* `size` is 1, 2, 4 or 8 and within a page; at most 4 for a port. */
    u64 (*read_mmio)(struct emul *emul, gpa_t gpa, unsigned size);
    void (*write_mmio)(struct emul *emul, gpa_t gpa, unsigned size, u64 value);
    u32 (*read_port)(struct emul *emul, u16 port, unsigned size);
    /* False: the device cannot take it yet, and nothing has happened. */
    bool (*write_port)(struct emul *emul, u16 port, unsigned size, u32 value);
    /* The vendors make an instruction's checks in different orders; others count as AMD. */
    bool (*is_intel)(struct emul *emul);
    u32 (*read_dr7)(struct emul *emul);
    u64 (*breakpoint_address)(struct emul *emul, unsigned number); /* DR0 to DR3 */

    /* The DPL given to SS, present or not, becomes the CPL. */
    void (*set_segment)(struct emul *emul, enum segment_register which,
                        const struct segment *segment);
    /* Only those of SYSCALL and SWAPGS. */
    u64 (*read_msr)(struct emul *emul, u32 msr);
    void (*write_msr)(struct emul *emul, u32 msr, u64 value);

    /* For task switches only. */
    bool (*load_cr3)(struct emul *emul, u64 cr3); /* false: a bad PDPTE */
    void (*task_switched)(struct emul *emul);     /* sets CR0.TS, clears DR7's local enables */
};

struct emul_counters {
    u64 site_misses; /* instructions that had to be decoded */
    /* The translator's. */
    u64 cluster_runs;         /* stays in translated code */
    u64 cluster_instructions; /* guest instructions that it has run */
    u64 exits_saved;
    u64 units, adaptations, cache_flushes;
};

struct emul_site;

struct emul {
    const struct emul_ops *ops;
    struct registers *registers; /* all up to date, RSP, RIP and RFLAGS too */
    struct mmu_cpu *mmu;

    const struct instruction *instruction; /* after emul_decode */
    struct emul_fault fault;
    u8 breakpoints_hit; /* by this instruction, as in DR6; they trap only if it has got somewhere */
    struct emul_counters counters;

    /* The rest is for hv/emul and hv/translator. */
    u32 dr7;
    u8 code_size, cpl;
    bool keeps_sites;
    bool holds_state;   /* see emul_hold_state */
    bool would_exit;    /* meanwhile, an access reached a device or a protected table */
    u16 known_segments; /* and these have been read */
    struct segment segments[SEGMENT_REGISTERS];
    struct emul_site *sites;
};

/* Call after mmu_add_cpu. emul_destroy is safe on a zeroed emul, and after a failure. */
bool emul_create(struct emul *emul, const struct emul_ops *ops, struct registers *registers,
                 struct mmu_cpu *mmu, struct error *error);
void emul_destroy(struct emul *emul);

/* ---- One instruction ---- */

/* Fetches, decodes and executes the instruction at RIP: for MMIO and page-table writes. */
enum emul_result emul_step(struct emul *emul);
/* The same for an intercepted INS or OUTS, whose right to the port the processor has checked. */
enum emul_result emul_string_io(struct emul *emul);
/* Sets `breakpoints_hit` for an IN or OUT that the caller has carried out. */
void emul_note_port(struct emul *emul, u16 port, unsigned size);

/* Sets `instruction`, and changes nothing in the guest. Another vCPU may have rewritten it since
 * the exit: if its operation is not the one intercepted, just resume.
 * MOV to CR or DR: `number` and `source`. From them: `number` and `destination`. `size` is 4 or 8.
 * INVPCID: the type is in the register `destination`. INT: the vector is (u8)`immediate`. */
enum emul_result emul_decode(struct emul *emul);

/* These act on the instruction last decoded. */
enum emul_result emul_execute(struct emul *emul);
void emul_skip(struct emul *emul);             /* moves RIP past it and clears RF */
gva_t emul_operand_address(struct emul *emul); /* of its memory operand, unchecked: INVLPG */
/* Its source, in a register or memory: 2 bytes for LMSW, 16 for INVPCID. */
enum emul_result emul_read_source(struct emul *emul, void *to);
/* Its destination, in a register or memory: SMSW. */
enum emul_result emul_write_destination(struct emul *emul, u64 value);

/* ---- Beside translated code ---- */

/* From here to emul_release_state the guest does not run directly, and only the emulator changes
 * its segments. So it asks the vCPU for each of them, and for the mode, just once. */
void emul_hold_state(struct emul *emul);
static inline void emul_release_state(struct emul *emul)
{
    emul->holds_state = false;
    emul->known_segments = 0;
}

/* These know only what kernels commonly do. False: nothing has changed, and the processor must do
 * it. Neither raises a fault. */

/* Delivers a hardware interrupt or an exception to CPL 0. `error_code` may be NULL. */
bool emul_deliver(struct emul *emul, u8 vector, const u32 *error_code);
/* The instruction last decoded, if it is SYSCALL, or at CPL 0 one of SYSRET, IRET to CPL 0, SWAPGS,
 * SGDT, SIDT, POPF, STI, CLAC and STAC. The caller sees to STI's interrupt shadow. */
bool emul_execute_system(struct emul *emul);

/* ---- Task switches ---- */

/* In the order of VT-x's exit qualification. */
enum task_switch_cause {
    TASK_CALL,
    TASK_IRET,
    TASK_JMP,
    TASK_GATE, /* in the IDT */
};

struct task_switch {
    enum task_switch_cause cause;
    u16 selector;  /* of the new TSS */
    u8 length;     /* of the instruction that caused it; 0 for a hardware event */
    bool external; /* an event other than INT n, INT3 or INTO: error codes have EXT set */
    bool is_fault; /* an exception of the fault class: the old task's flags are saved with RF */
    bool has_error_code;
    u32 error_code;
    bool debug_trap; /* out: the new TSS has its T bit set, so raise #DB with DR6.BT */
};

/* After EMUL_FAULT the vCPU is in the old task or the new, as the manual says: inject it. */
enum emul_result emul_task_switch(struct emul *emul, struct task_switch *request);
