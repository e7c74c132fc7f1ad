/* A VM's memory virtualization, in either mode: the whole interface of hv/mmu to the run loop.
 *
 * The MMU executes no privileged instruction. It says what the processor must be given
 * (`mmu_cpu.hardware`) and what it must forget (mmu_enter_guest), and the vendor code does it.
 * A function that takes an mmu_cpu runs on that vCPU's own core, outside the guest. */
#pragma once

#include "mmu/base/state.h"

/* ---- Life cycle ---- */

bool mmu_create(struct mmu *mmu, const struct mmu_settings *settings, enum paging_mode mode,
                struct error *error);
bool mmu_add_cpu(struct mmu *mmu, struct mmu_cpu *cpu, unsigned index, unsigned core,
                 struct error *error);
/* Frees everything, the vCPUs' parts too. Safe after a failed mmu_create or mmu_add_cpu. */
void mmu_destroy(struct mmu *mmu);

/* The VM-wide half of a switch, whatever the guest's size: the vCPUs in the set `shadowed` are to
 * be in shadow mode, and the others nested. Every vCPU is quiesced. Returns the set of those that
 * must do their half. */
u64 mmu_switch(struct mmu *mmu, u64 shadowed);
/* Each vCPU's half, and also how a vCPU begins: derives everything from (state, mode) afresh. */
void mmu_attach(struct mmu_cpu *cpu, const struct paging_state *state);

/* A processor sets a cleared accessed bit again once its TLB has lost the page, and Linux's reclaim
 * counts on that instead of flushing. The shadow loses nothing by itself. So one vCPU calls this
 * MMU_CATCH_UP_MS after a switch, and again after the nanoseconds that it returns, unless they are
 * 0. No edit by a vCPU in shadow mode then goes unnoticed for longer. */
#define MMU_CATCH_UP_MS 4
u64 mmu_catch_up(struct mmu_cpu *cpu);

/* Whether this is that vCPU: the first in shadow mode. */
static inline bool mmu_catches_up(const struct mmu_cpu *cpu)
{
    return (cpu->mmu->shadowed & BITS(cpu->index, 0)) == BIT(cpu->index);
}

/* Undoes a split that a fetch has made in the nested tables. vCPU 0 calls it as it begins, and
 * again after the nanoseconds that it returns, unless they are 0. Each merge, and the split that
 * may follow it, empties every TLB. */
#define MMU_MERGE_MS 1000
u64 mmu_merge_nested(struct mmu_cpu *cpu);

/* ---- What the processor is given (controls.c) ---- */

enum intercept {
    INTERCEPT_CR3_WRITE = 1 << 0,
    INTERCEPT_CR3_READ = 1 << 1,
    INTERCEPT_INVLPG = 1 << 2, /* and INVPCID */
};

/* For `exceptions`. NMIs are not exceptions here, and INT3 and INTO are instructions. */
#define ALL_EXITING (~(1U << VECTOR_NMI | 1U << VECTOR_BP | 1U << VECTOR_OF))

/* All that depends on the guest's paging registers or the VM's mode.
 * Whatever has a reason in vendor/exit.h and no control here always exits, as do all ports. */
struct controls {
    /* The processor's values. The vendor adds its own bits: CR0.NE, CR4.VMXE, EFER.SVME. */
    u64 cr0, cr3, cr4, efer;
    struct paging_state guest; /* what the guest reads; its PDPTEs are loaded if `nested` */
    u64 cr0_owned, cr4_owned;  /* bits that the guest may change without an exit */
    u32 exceptions;            /* a bit for each vector that exits */
    unsigned intercepts;
    bool nested;
    enum nested_layout nested_layout;
    hpa_t nested_root;
};

/* With `watched`, faults, CR3 loads and invalidations exit in either mode, for the sampler. */
struct controls mmu_derive_controls(struct mmu_cpu *cpu, bool watched);
/* Takes from the processor's registers, `real`, whatever `controls` let the guest change unseen. */
void mmu_read_back(struct mmu_cpu *cpu, const struct controls *controls, struct paging_state real);

/* Whether every change that matters to the MMU exits. If not, call mmu_read_back once in each exit
 * before any function below. */
static inline bool mmu_traps_paging(const struct mmu_cpu *cpu)
{
    return cpu->hardware.shadowed;
}

/* ---- What the guest does. The caller has already made the checks that raise #GP. ---- */

/* Takes note of registers that the guest changed without an exit, and forgets earlier translations.
 * Only unless mmu_traps_paging; mmu_read_back calls it. */
void mmu_observe(struct mmu_cpu *cpu, const struct paging_state *state);
/* An intercepted change to CR0, CR4 or EFER, or INIT. Flushes what the architecture requires. */
void mmu_set_state(struct mmu_cpu *cpu, const struct paging_state *state);
/* MOV to CR3 or a task switch. `pdpte` is read under PAE paging only. */
void mmu_load_cr3(struct mmu_cpu *cpu, u64 cr3, const u64 pdpte[PDPTES]);
void mmu_invlpg(struct mmu_cpu *cpu, gva_t gva);
void mmu_invpcid(struct mmu_cpu *cpu, unsigned type, unsigned pcid, gva_t gva);

/* An intercepted #PF. */
enum fault_action mmu_page_fault(struct mmu_cpu *cpu, struct fault *fault);
/* An EPT violation or nested page fault, in either mode. */
enum fault_action mmu_nested_fault(struct mmu_cpu *cpu, struct fault *fault);
/* Lets the processor itself make the write that gave FAULT_EMULATE; then resume. */
void mmu_allow_write(struct mmu_cpu *cpu, const struct fault *fault);

/* Does now what a program's next use of `gva` would fault for. False if there is no such page. */
bool mmu_prefill(struct mmu_cpu *cpu, gva_t gva);

/* ---- The hypervisor's own accesses to guest memory ---- */

struct translation {
    gpa_t gpa;
    void *host; /* for reading, to the end of the 4 KiB page; NULL for MMIO */
    u32 error_code;
};

/* Translates as the guest's processor would, accessed and dirty bits included, by the hash TLB. */
enum walk_result mmu_translate(struct mmu_cpu *cpu, gva_t gva, unsigned access,
                               struct translation *translation);

/* Every write to a running guest's RAM goes through these two. False: not RAM. */
bool mmu_write_physical(struct mmu_cpu *cpu, gpa_t gpa, const void *from, u64 size);
/* Atomic; 1, 2, 4, 8 or 16 bytes of RAM within a page. False: `expected` now has what was there. */
bool mmu_compare_exchange(struct mmu_cpu *cpu, gpa_t gpa, void *expected, const void *desired,
                          unsigned size);

/* Whether the guest's own write to `gpa` would exit, because a protected page table is there. */
bool mmu_is_guarded(struct mmu_cpu *cpu, gpa_t gpa);
/* The same for RAM that the caller is about to write. The guard may end, as it may at that exit. */
bool mmu_trap_write(struct mmu_cpu *cpu, gpa_t gpa);
/* A quick test of RAM, with no lock. If it is false before a direct store, and again after it and a
 * full barrier, the store needs nothing more: a vCPU that guards the page later reads it after a
 * barrier of its own.
 */
bool mmu_may_be_guarded(const struct mmu_cpu *cpu, gpa_t gpa);

/* ---- Inspection ---- */

struct mmu_inspection {
    enum paging_mode mode;
    enum paging_format format;
    enum walk_result result;
    struct walk guest; /* a supervisor read that changes nothing */
    bool is_ram;       /* if WALK_OK; then `hpa` is set */
    hpa_t hpa;
    unsigned nested_count, shadow_count; /* entries, from the root down; 0 if there is no table */
    u64 nested[WALK_LEVELS], shadow[WALK_LEVELS];
};

/* Every table that has a say in `gva`. */
void mmu_inspect(struct mmu_cpu *cpu, gva_t gva, struct mmu_inspection *found);
#ifdef PENUMBRA_AUDIT
#define AUDITING true
#else
#define AUDITING false
#endif

/* Checks every shadow entry against the guest's tables, and panics at the first wrong one.
 * Every vCPU is quiesced. */
void mmu_audit(struct mmu *mmu);
