/* Estimates how many pages a vCPU touches, from the accessed bits of one entry in PROBE_STRIDE.
 * The entries are always the hypervisor's own: the guest's accessed bits are never altered.
 *
 * Under nested paging the vCPU runs meanwhile on a second set of nested tables, with 4 KiB pages
 * whatever `nested_page` is. Under shadow paging the shadow entries serve as they are. */
#pragma once

#include "mmu/mmu.h"

#define PROBE_STRIDE 128

/* One for a VM, used by one vCPU at a time. */
struct probe {
    atomic_bool taken;
    struct mmu *mmu;
    enum paging_mode mode;
    unsigned round;   /* each samples different entries */
    unsigned sharers; /* of the shadow tables: the vCPUs that were running at the start */

    /* The nested tables; `root` is NULL if the processor sets no accessed bits in them. */
    u64 *root, size;
    u64 *directory; /* an entry for each 2 MiB region */
    u64 *leaves;    /* in a large VM, each stands for a group of regions, and moves among them */
    u32 *region_of_leaf;
    u64 leaf_count, ram_regions, next_to_move;
    unsigned stride;
};

/* Without `for_nested` it takes no memory, and works under shadow paging only. */
bool probe_create(struct probe *probe, struct mmu *mmu, bool for_nested, struct error *error);
void probe_destroy(struct probe *probe);

static inline bool probe_works(const struct probe *probe, enum paging_mode mode)
{
    return mode == MODE_SHADOW || probe->root;
}

/* False if another vCPU has the probe, or it cannot work in this mode. */
bool probe_begin(struct probe *probe, struct mmu_cpu *cpu);
/* Distinct pages touched since probe_begin. */
u64 probe_pages(struct probe *probe, struct mmu_cpu *cpu);
/* Also right after a switch. */
void probe_end(struct probe *probe, struct mmu_cpu *cpu);
