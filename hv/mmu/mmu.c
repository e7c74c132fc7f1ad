/* The MMU's life cycle, the switch, and the guest's paging events, each sent on to the mode in use.
 */
#include "mmu/mmu.h"

#include "mmu/base/flush.h"
#include "mmu/base/hash_tlb.h"
#include "mmu/nested/nested.h"
#include "mmu/shadow/shadow.h"
#include "mmu/shadow/view.h"
#include "mmu/superpages.h"

bool mmu_create(struct mmu *mmu, const struct mmu_settings *settings, enum paging_mode mode,
                struct error *error)
{
    *mmu = (struct mmu){.settings = *settings};
    mmu->shadowed = mmu_all_in(mmu, mode);
    if (!guest_map_create(&mmu->map, settings->memory, error))
        return false;
    if (settings->nested_format &&
        !nested_create(&mmu->nested, &mmu->map, settings->nested_format, settings->nested_layout,
                       settings->nested_page, settings->denied_in_large, error))
        return false;
    if (!shadow_create(mmu, error) || !view_create(mmu, error))
        return false;
    superpages_create(mmu);
    return true;
}

static enum paging_mode mode_of(const struct mmu *mmu, unsigned index)
{
    return mmu->shadowed & BIT(index) ? MODE_SHADOW : MODE_NESTED;
}

bool mmu_add_cpu(struct mmu *mmu, struct mmu_cpu *cpu, unsigned index, unsigned core,
                 struct error *error)
{
    *cpu = (struct mmu_cpu){
        .mmu = mmu,
        .index = index,
        .core = core,
        .mode = mode_of(mmu, index),
        .walker = {.map = &mmu->map, .limits = mmu->settings.limits},
        .hash_tlb = memory_alloc(sizeof *cpu->hash_tlb, PAGE_SIZE, MEMORY_ANYWHERE),
    };
    mmu->cpus[index] = cpu;
    walker_update(&cpu->walker);
    if (!cpu->hash_tlb)
        return fail(error, "no_memory", "too little memory for a vCPU's software TLB");
    cpu->hash_tlb->one_entry = !mmu_uses(&mmu->settings.options, MMU_HASH_TLB);
    return shadow_add_cpu(cpu, error);
}

void mmu_destroy(struct mmu *mmu)
{
    for (unsigned i = 0; i < MAX_VCPUS; i++) {
        struct mmu_cpu *cpu = mmu->cpus[i];

        if (!cpu)
            continue;
        shadow_remove_cpu(cpu);
        memory_free(cpu->hash_tlb, sizeof *cpu->hash_tlb);
        cpu->hash_tlb = NULL;
        mmu->cpus[i] = NULL;
    }
    superpages_destroy(mmu);
    view_destroy(mmu);
    shadow_destroy(mmu);
    nested_destroy(&mmu->nested);
    guest_map_destroy(&mmu->map);
}

/* Both kinds of tables are kept. When the last nested vCPU goes, the others stop comparing at their
 * flushes, so they too must begin again from tables that are current. */
u64 mmu_switch(struct mmu *mmu, u64 shadowed)
{
    u64 changed = mmu->shadowed ^ shadowed, all = mmu_all_cpus(mmu);
    unsigned i;

    mmu->shadowed = shadowed;
    for_each_bit (i, changed)
        mmu->cpus[i]->mode = mode_of(mmu, i);
    shadow_set_written_unseen(mmu, shadowed != all);
    return shadowed == all ? all : changed;
}

u64 mmu_catch_up(struct mmu_cpu *cpu)
{
    if (cpu->mode == MODE_SHADOW)
        shadow_catch_up(cpu);
    return mmu_catches_up(cpu) ? MMU_CATCH_UP_MS * NS_PER_MS : 0;
}

u64 mmu_merge_nested(struct mmu_cpu *cpu)
{
    const struct mmu *mmu = cpu->mmu;

    if (!mmu->nested.denied_in_large || mmu->nested.page_size == PAGE_SIZE)
        return 0;
    if (mmu->shadowed != mmu_all_cpus(mmu))
        nested_merge_next(cpu);
    return MMU_MERGE_MS * NS_PER_MS;
}

static bool same_paging_mode(const struct paging_state *a, const struct paging_state *b)
{
    return !((a->cr0 ^ b->cr0) & MMU_CR0_BITS) && !((a->cr4 ^ b->cr4) & MMU_CR4_BITS) &&
           !((a->efer ^ b->efer) & MMU_EFER_BITS);
}

static bool same_root(const struct paging_state *a, const struct paging_state *b)
{
    for (unsigned i = 0; i < PDPTES && paging_format(a) == PAGING_PAE; i++)
        if (a->pdpte[i] != b->pdpte[i])
            return false;
    return a->cr3 == b->cr3;
}

/* Takes on a new state, with nothing left from the old one in any TLB. */
static NOINLINE void load_state(struct mmu_cpu *cpu, const struct paging_state *state)
{
    cpu->walker.state = *state;
    walker_update(&cpu->walker);
    hash_tlb_flush_all(cpu->hash_tlb);
    if (cpu->mode == MODE_SHADOW)
        shadow_load_state(cpu);
    atomic_fetch_and(&cpu->duties, ~(unsigned)MMU_LOAD_CR3); /* it may be for the old state */
    mmu_add_duties(cpu, MMU_LOAD_HARDWARE | MMU_FLUSH_ALL);
}

void mmu_attach(struct mmu_cpu *cpu, const struct paging_state *state)
{
    const struct mmu *mmu = cpu->mmu;

    shadow_detach(cpu);
    if (cpu->mode == MODE_NESTED) {
        cpu->hardware = (struct mmu_hardware){
            .nested = true,
            .nested_layout = mmu->nested.layout,
            .nested_root = pointer_to_hpa(mmu->nested.root),
        };
        /* An earlier VM's tables may have stood at the same address. */
        mmu_add_duties(cpu, MMU_FLUSH_NESTED);
    }
    load_state(cpu, state);
}

void mmu_observe(struct mmu_cpu *cpu, const struct paging_state *state)
{
    if (same_paging_mode(&cpu->walker.state, state)) {
        cpu->walker.state = *state;
        hash_tlb_flush_all(cpu->hash_tlb);
    } else {
        load_state(cpu, state);
    }
}

void mmu_set_state(struct mmu_cpu *cpu, const struct paging_state *state)
{
    if (same_paging_mode(&cpu->walker.state, state) && same_root(&cpu->walker.state, state))
        cpu->walker.state = *state;
    else
        load_state(cpu, state);
}

static void flush_non_global(struct mmu_cpu *cpu, bool flushes)
{
    hash_tlb_flush_non_global(cpu->hash_tlb);
    if (likely(cpu->hardware.shadowed))
        shadow_load_root(cpu, flushes);
    else if (flushes)
        mmu_add_duties(cpu, MMU_FLUSH_NON_GLOBAL);
}

void mmu_load_cr3(struct mmu_cpu *cpu, u64 cr3, const u64 pdpte[PDPTES])
{
    cpu->walker.state.cr3 = cr3 & ~CR3_NO_FLUSH;
    if (cpu->walker.format == PAGING_PAE)
        for (unsigned i = 0; i < PDPTES; i++)
            cpu->walker.state.pdpte[i] = pdpte[i];
    cpu->counters.cr3_loads++;
    if (unlikely(!cpu->hardware.shadowed))
        mmu_add_duties(cpu, MMU_LOAD_HARDWARE);
    flush_non_global(cpu, !(cr3 & CR3_NO_FLUSH));
}

/* Over the guest's own tables, a flush of one address is less than an INVLPG, which also covers all
 * paging-structure caches and every piece that smaller nested pages have made of a large page. */
void mmu_invlpg(struct mmu_cpu *cpu, gva_t gva)
{
    cpu->counters.invalidations++;
    hash_tlb_flush_page(cpu->hash_tlb, gva);
    if (likely(cpu->hardware.shadowed))
        shadow_invalidate(cpu, gva, true);
    else
        mmu_add_duties(cpu, MMU_FLUSH_ALL);
}

void mmu_invpcid(struct mmu_cpu *cpu, unsigned type, unsigned pcid, gva_t gva)
{
    const struct paging_state *state = &cpu->walker.state;
    bool current = pcid == (state->cr4 & CR4_PCIDE ? state->cr3 & CR3_PCID : 0);

    if (type == INVPCID_ADDRESS && current) {
        mmu_invlpg(cpu, gva);
        return;
    }
    cpu->counters.invalidations++;
    if (type == INVPCID_ALL) {
        hash_tlb_flush_all(cpu->hash_tlb);
        mmu_add_duties(cpu, MMU_FLUSH_ALL);
    }
    if (type >= INVPCID_ALL)
        shadow_forget_contexts(cpu);
    if (type >= INVPCID_ALL || current || !cpu->hardware.shadowed)
        flush_non_global(cpu, true);
    else if (type == INVPCID_ADDRESS)
        shadow_invalidate_elsewhere(cpu, pcid, gva);
    else
        shadow_forget_context(cpu, pcid);
}

enum fault_action mmu_page_fault(struct mmu_cpu *cpu, struct fault *fault)
{
    return likely(cpu->hardware.shadowed) ? shadow_page_fault(cpu, fault) : FAULT_INJECT;
}

enum fault_action mmu_nested_fault(struct mmu_cpu *cpu, struct fault *fault)
{
    if (guest_map_offset(&cpu->mmu->map, fault->gpa) == GUEST_NOT_RAM) {
        cpu->counters.mmio_faults++;
        return FAULT_MMIO;
    }
    if (cpu->mode == MODE_SHADOW)
        return shadow_nested_fault(cpu, fault);
    nested_split_on_fault(cpu, fault);
    return FAULT_RESUME;
}

void mmu_allow_write(struct mmu_cpu *cpu, const struct fault *fault)
{
    shadow_allow_write(cpu, fault);
}

void mmu_inspect(struct mmu_cpu *cpu, gva_t gva, struct mmu_inspection *found)
{
    const struct mmu *mmu = cpu->mmu;

    *found = (struct mmu_inspection){cpu->mode, .format = cpu->walker.format};
    found->result = walk_guest(&cpu->walker, gva, ACCESS_PEEK | ACCESS_SMAP_EXEMPT, &found->guest);
    if (cpu->hardware.shadowed)
        found->shadow_count = shadow_walk(cpu, gva, found->shadow);
    if (found->result != WALK_OK)
        return;

    void *host = guest_map_pointer(&mmu->map, found->guest.gpa);

    found->is_ram = host;
    found->hpa = pointer_to_hpa(host);
    if (mmu->nested.root)
        found->nested_count = nested_walk(&mmu->nested, found->guest.gpa, found->nested);
}

void mmu_audit(struct mmu *mmu)
{
    shadow_audit(mmu);
}
