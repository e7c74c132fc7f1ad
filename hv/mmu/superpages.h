/* Shadow superpages, as the VM and the sampler see them: docs/superpages.md. */
#pragma once

#include "mmu/base/state.h"

/* Last in mmu_create. If the host cannot spare the memory, the VM goes without. */
void superpages_create(struct mmu *mmu);
void superpages_destroy(struct mmu *mmu);

/* On the leader. Samples the heat of the leaves, and promotes those that need no copy. `now` is the
 * TSC. */
enum superpage_need superpages_review(struct mmu_cpu *cpu, u64 now);
/* These two move pages. They run on the leader, while every vCPU is quiesced. */
u64 superpages_gather(struct mmu_cpu *cpu); /* returns the cycles that the vCPUs lost */
/* Brings up to `regions` displaced regions home, where their nested pages can be large again. */
void superpages_restore(struct mmu_cpu *cpu, unsigned regions);

/* What the counters say that a walk of shadow tables takes. */
void superpages_note_miss_price(struct mmu *mmu, u64 cycles);

struct superpage_status {
    u64 bytes;           /* under superpages; shared memory counts for each address space */
    u64 displaced_bytes; /* of the regions whose nested pages are small for it */
    u64 price;           /* cycles for gathering one range; 0 if the VM has no superpages */
};

/* On the leader. */
struct superpage_status superpages_status(const struct mmu *mmu);

/* survey.c: estimates for the user's part of the address space that `cpu` is in, in either mode. */
struct superpage_survey {
    u64 small_bytes;      /* that the guest maps with 4 KiB pages */
    u64 promotable_bytes; /* of those, in ranges that could be superpages */
    u64 scattered_bytes;  /* of those, in ranges that would have to be copied */
};

struct superpage_survey superpages_survey(const struct mmu_cpu *cpu);
