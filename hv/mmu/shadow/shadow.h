/* The shadow MMU, as the rest of hv/mmu sees it. Each function takes the VM's shadow lock itself.
 * table.h has the data structures and their invariants. */
#pragma once

#include "mmu/base/state.h"

/* pool.c */
bool shadow_create(struct mmu *mmu, struct error *error);
bool shadow_add_cpu(struct mmu_cpu *cpu, struct error *error);
void shadow_remove_cpu(struct mmu_cpu *cpu);
void shadow_destroy(struct mmu *mmu);

/* root.c */
/* Derives `cpu->hardware` from the guest's state, and loads its root. */
void shadow_load_state(struct mmu_cpu *cpu);
/* Loads the root that CR3 or the PDPTEs name. If it `flushes`, nothing stale is left but global
 * pages. */
void shadow_load_root(struct mmu_cpu *cpu, bool flushes);
/* Lets go of the vCPU's roots. The shadow_load_state that follows leaves loading them to the first
 * fault, so that a switch does not wait while they are verified. */
void shadow_detach(struct mmu_cpu *cpu);

/* verify.c */
/* Whether any vCPU is in nested mode from now on. Every vCPU is quiesced. */
void shadow_set_written_unseen(struct mmu *mmu, bool written_unseen);
/* The guest invalidates an address under a PCID that is not loaded; all under one; all under all.
 */
void shadow_invalidate_elsewhere(struct mmu_cpu *cpu, unsigned pcid, gva_t gva);
void shadow_forget_context(struct mmu_cpu *cpu, unsigned pcid);
void shadow_forget_contexts(struct mmu_cpu *cpu);

/* fault.c */
static inline unsigned fault_access(const struct fault *fault)
{
    return (fault->error_code & (PF_WRITE | PF_USER | PF_FETCH)) |
           (fault->smap_exempt ? ACCESS_SMAP_EXEMPT : 0);
}

/* Walks the guest's tables for a fault. FAULT_RESUME: they allow `access`, and lead to RAM. */
enum fault_action shadow_walk_fault(struct mmu_cpu *cpu, struct fault *fault, unsigned access,
                                    struct walk *walk);
enum fault_action shadow_page_fault(struct mmu_cpu *cpu, struct fault *fault);
/* For a vCPU that has paging off and walks shadow tables in the nested format. */
enum fault_action shadow_nested_fault(struct mmu_cpu *cpu, const struct fault *fault);
void shadow_allow_write(struct mmu_cpu *cpu, const struct fault *fault);

/* sync.c */
/* For an INVLPG, or else for a page fault, which invalidates less. */
void shadow_invalidate(struct mmu_cpu *cpu, gva_t gva, bool by_invlpg);
void shadow_catch_up(struct mmu_cpu *cpu);

/* write.c */
/* The hypervisor's own writes to one page of guest RAM stand between these two. */
void shadow_begin_write(struct mmu_cpu *cpu);
void shadow_end_write(struct mmu_cpu *cpu, gpa_t gpa, unsigned size);
bool shadow_may_be_guarded(const struct shadow *shadow, gpa_t gpa);
bool shadow_is_guarded(struct mmu_cpu *cpu, gpa_t gpa, bool writing);

/* accessed.c: how many of this round's sampled entries have been used. */
u64 shadow_count_accessed(struct mmu_cpu *cpu, unsigned round, bool clear);

/* audit.c */
unsigned shadow_walk(struct mmu_cpu *cpu, gva_t gva, u64 entries[WALK_LEVELS]);
void shadow_audit(struct mmu *mmu);
