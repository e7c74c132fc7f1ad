/* Asks vCPUs to flush their processors' TLBs. A flush is made at the vCPU's next entry. */
#pragma once

#include "mmu/base/state.h"

#define FLUSH_EVERYTHING (MMU_FLUSH_ALL | MMU_FLUSH_NESTED)

static inline void mmu_add_duties(struct mmu_cpu *cpu, unsigned duties)
{
    atomic_fetch_or(&cpu->duties, duties);
}

/* `cpu` is the caller's own. */
static inline void flush_page(struct mmu_cpu *cpu, gva_t gva)
{
    if (unlikely(cpu->flush_pages == MMU_FLUSH_PAGES_MAX)) {
        mmu_add_duties(cpu, MMU_FLUSH_ALL);
        return;
    }
    cpu->flush_page[cpu->flush_pages++] = gva;
    mmu_add_duties(cpu, MMU_FLUSH_PAGES);
}

/* The vCPUs in the set `cpus` flush after their next exits, whenever those come. */
void flush_later(struct mmu *mmu, u64 cpus, unsigned duties);
/* One caller at a time. */
void flush_page_later(struct mmu *mmu, u64 cpus, gva_t gva);
/* Returns once none of `cpus` can use what it has been asked to flush. It is a full barrier. */
void flush_await(struct mmu_cpu *self, u64 cpus);
/* Returns once no vCPU can use anything that its TLB held before the call. */
void flush_everyone_now(struct mmu_cpu *self);
/* Returns once no translated code can store into a page that has been guarded. */
void flush_direct_stores(struct mmu *mmu);
