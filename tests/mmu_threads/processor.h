/* A vCPU on a host thread, in four-level paging. It is in its guest between calls, with a fake TLB,
 * and notices a kick only before an access: so a shootdown really waits for it. */
#pragma once

#include "mmu/fake_tlb.h"
#include "mmu/mmu.h"

struct processor {
    struct mmu_cpu mmu;
    struct paging_state state;
    struct fake_tlb linear, physical;
    unsigned seed;
    u64 translated_stores;
};

/* Outside the guest the MMU's functions may be called. */
void processor_leave(struct processor *cpu);
void processor_enter(struct processor *cpu);

/* The guest's tables must allow these. The first returns the guest-physical address. */
u64 processor_access(struct processor *cpu, struct access access);
void processor_store(struct processor *cpu, u64 address, u64 value);

void processor_invlpg(struct processor *cpu, u64 address);
void processor_load_cr3(struct processor *cpu, u64 root);
