/* Between the guest's paging registers and the processor's. The controls are a function of the
 * guest's state and the paging mode alone, so a vCPU that was switched equals a fresh one. */
#include "mmu/mmu.h"

/* An endless delivery of #DB or #AC would hold the core against any interrupt. */
#define ALWAYS_EXITING (1U << VECTOR_DB | 1U << VECTOR_AC | 1U << VECTOR_MC)

static u64 merge(u64 base, u64 other, u64 bits_of_other)
{
    return (base & ~bits_of_other) | (other & bits_of_other);
}

struct controls mmu_derive_controls(struct mmu_cpu *cpu, bool watched)
{
    const struct paging_state *guest = &cpu->walker.state;
    const struct mmu_hardware *hardware = &cpu->hardware;
    struct controls controls = {
        .cr0 = guest->cr0 & ~(CR0_CD | CR0_NW), /* the caches and machine checks are the host's */
        .cr3 = guest->cr3,
        .cr4 = guest->cr4 | CR4_MCE,
        .efer = guest->efer,
        .guest = *guest,
        .cr0_owned = CR0_TS,
        .exceptions = ALWAYS_EXITING,
        .nested = hardware->nested,
        .nested_layout = hardware->nested_layout,
        .nested_root = hardware->nested_root,
    };

    if (hardware->shadowed) {
        controls.cr0 = merge(controls.cr0, hardware->cr0, MMU_CR0_BITS);
        controls.cr3 = hardware->cr3;
        controls.cr4 = merge(controls.cr4, hardware->cr4, MMU_CR4_BITS);
        controls.efer = merge(controls.efer, hardware->efer, MMU_EFER_BITS);
        controls.intercepts = INTERCEPT_CR3_READ;
    } else {
        controls.cr0_owned |= CR0_WP;
        controls.cr4_owned = CR4_PGE;
    }
    if (hardware->shadowed || watched) {
        controls.exceptions |= 1U << VECTOR_PF;
        controls.intercepts |= INTERCEPT_CR3_WRITE | INTERCEPT_INVLPG;
    }
    if (hardware->stepping)
        controls.exceptions |= ALL_EXITING;
    atomic_fetch_and(&cpu->duties, ~(unsigned)MMU_LOAD_HARDWARE);
    return controls;
}

void mmu_read_back(struct mmu_cpu *cpu, const struct controls *controls, struct paging_state real)
{
    struct walker *walker = &cpu->walker;

    real.cr0 = merge(walker->state.cr0, real.cr0, controls->cr0_owned);
    real.cr4 = merge(walker->state.cr4, real.cr4, controls->cr4_owned);
    if (cpu->hardware.shadowed) {
        walker->state.cr0 = real.cr0; /* only TS can differ, which is nothing to the MMU */
        return;
    }
    /* AMD-V reads a PDPTE at each nested walk, so a bad one faults only the walks that use it. */
    if (paging_format(&real) == PAGING_PAE && !cpu->mmu->settings.keeps_pdptes)
        walk_load_pdptes(walker, real.cr3, real.pdpte);
    mmu_observe(cpu, &real);
}
