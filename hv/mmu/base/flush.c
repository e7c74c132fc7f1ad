/* TLB shootdown. */
#include "mmu/base/flush.h"

#include "host/clock.h"
#include "host/core.h"
#include "host/panic.h"
#include "lib/spinlock.h"

#define SPINS_PER_CLOCK_CHECK 1024

#define REMOTE_FLUSHES (FLUSH_EVERYTHING | MMU_FLUSH_NON_GLOBAL | MMU_FLUSH_ASKED)

void flush_later(struct mmu *mmu, u64 cpus, unsigned duties)
{
    unsigned i;

    for_each_bit (i, cpus)
        mmu_add_duties(mmu->cpus[i], duties);
}

/* Returns the duty that will flush the page. */
static unsigned ask_for_page(struct mmu_cpu *cpu, gva_t gva)
{
    for (unsigned i = 0; i < MMU_ASKED_PAGES_MAX; i++) {
        if (!atomic_load(&cpu->asked_page[i])) {
            atomic_store(&cpu->asked_page[i], gva.addr | 1);
            return MMU_FLUSH_ASKED;
        }
    }
    return MMU_FLUSH_ALL;
}

void flush_page_later(struct mmu *mmu, u64 cpus, gva_t gva)
{
    unsigned i;

    for_each_bit (i, cpus)
        mmu_add_duties(mmu->cpus[i], ask_for_page(mmu->cpus[i], gva));
}

/* mmu_enter_guest raises `in_guest` before it takes the duties, and we add ours before we look at
 * `in_guest`: so a vCPU that we see outside the guest will find them. */
static bool runs_despite(const struct mmu_cpu *cpu, unsigned duties)
{
    return atomic_load(&cpu->in_guest) && atomic_load(&cpu->duties) & duties;
}

static bool is_awaited(const struct mmu_cpu *cpu)
{
    return runs_despite(cpu, MMU_AWAITED) ||
           (atomic_load(&cpu->stores_directly) && atomic_load(&cpu->new_guards));
}

/* Leaving the guest takes no lock, so the caller may hold one. */
static void await_exit(const struct mmu_cpu *cpu)
{
    u64 deadline = 0;

    for (u64 spins = 1; is_awaited(cpu); spins++) {
        cpu_relax();
        if (spins % SPINS_PER_CLOCK_CHECK)
            continue;
        if (!deadline)
            deadline = clock_now() + CORE_PATIENCE_NS;
        else if (clock_now() > deadline)
            panic("core %u is stuck: it did not answer a TLB shootdown", cpu->core);
    }
}

/* The wait is for MMU_AWAITED, because a flush that another vCPU adds meanwhile has no kick. */
void flush_await(struct mmu_cpu *self, u64 cpus)
{
    struct mmu *mmu = self->mmu;
    u64 kicked = 0;
    unsigned i;

    mmu_add_duties(self, 0); /* the barrier */
    for_each_bit (i, cpus & ~BIT(self->index)) {
        if (runs_despite(mmu->cpus[i], REMOTE_FLUSHES)) {
            mmu_add_duties(mmu->cpus[i], MMU_AWAITED);
            core_kick(mmu->cpus[i]->core);
            kicked |= BIT(i);
        }
    }
    for_each_bit (i, kicked)
        await_exit(mmu->cpus[i]);
    self->counters.shootdowns++;
}

void flush_everyone_now(struct mmu_cpu *self)
{
    flush_later(self->mmu, mmu_all_cpus(self->mmu), FLUSH_EVERYTHING);
    flush_await(self, mmu_all_cpus(self->mmu));
}

/* The same handshake as a flush's, with mmu_begin_stores. Translated code needs no kick. */
void flush_direct_stores(struct mmu *mmu)
{
    unsigned i;

    for_each_bit (i, mmu->shadowed) {
        atomic_store(&mmu->cpus[i]->new_guards, true);
        if (unlikely(atomic_load(&mmu->cpus[i]->stores_directly)))
            await_exit(mmu->cpus[i]);
    }
}
