/* Tables that a vCPU in nested mode may have written: invariant 9.
 *
 * Nothing guards a table from such a vCPU. The nested tables could, but AMD-V takes each walk of a
 * guest table for a write to it, and the guard would break up their large pages. So the shadow is
 * then no more than a TLB, which the guest must flush on every vCPU that uses it. Each flush
 * compares what it covers, and so does the first use of a root after a stay in nested mode. */
#include "mmu/shadow/internal.h"

/* The table that an entry links to, or the leaf that its superpage stands for; or NULL. */
static struct shadow_table *child_of(const struct shadow *shadow, const struct shadow_table *table,
                                     unsigned index)
{
    u64 entry = entry_load(&table->entries[index]);

    if (entry & SHADOW_SUPERPAGE)
        return superpage_leaf(shadow, table->first_slot + index, table->sources[index]);
    return entry_is_link(table->level, entry) ? table_below(entry) : NULL;
}

/* Parents come before their children, so a table that the guest has freed goes unread. Each is read
 * once in an epoch, though a guest can make a quarter of a million paths to it. */
static void verify_down_to(struct shadow *shadow, struct shadow_table *table, unsigned level)
{
    unsigned index;

    if (!table->guest)
        return;
    sync_table(shadow, table);
    table->verified_at = shadow->epoch;
    if (table->level == level)
        return;
    for_each_entry (index, table) {
        struct shadow_table *child = child_of(shadow, table, index);

        if (child && child->verified_at != shadow->epoch)
            verify_down_to(shadow, child, level);
    }
}

void verify_tree(struct shadow *shadow, struct shadow_table *top)
{
    shadow->epoch += shadow->written_unseen;
    if (top->verified_at != shadow->epoch)
        verify_down_to(shadow, top, 1);
}

NOINLINE void verify_path(struct shadow *shadow, struct shadow_table *table, u64 address)
{
    while (table && table->guest) {
        unsigned index = level_index(address, table->level);

        if (table->sources[index])
            sync_entry(shadow, table, index);
        if (table->promotion.slot)
            superpage_sync(shadow, table, index, 1);
        table = child_of(shadow, table, index);
    }
}

/* ---- The guest's PCIDs ---- */

/* Kernels number their PCIDs from 1, and set a high bit for a program's half of an isolated pair.
 */
static u64 *context_for(struct shadow_cpu *own, u64 pcid)
{
    return &own->context[(pcid ^ pcid >> 8) % GUEST_CONTEXTS];
}

static void verify_path_in(struct shadow *shadow, u64 context, gva_t gva)
{
    u32 role = shadow->holder->shadow->root_role;

    if (context)
        verify_path(shadow, table_find(shadow, context & PTE_ADDRESS, role), gva.addr);
}

/* A load that asks for no flush lets the root stay as stale as it was left under that PCID. That
 * is what makes page-table isolation bearable here, with its two loads for each interrupt. */
NOINLINE void verify_for_cr3_load(struct shadow *shadow, bool flushes)
{
    struct shadow_cpu *own = shadow->holder->shadow;
    const struct paging_state *state = &shadow->holder->walker.state;

    if (shadow->written_unseen && state->cr4 & CR4_PCIDE && !own->awaits_root) {
        u64 *context = context_for(own, state->cr3 & CR3_PCID);

        if (!flushes && *context == (state->cr3 | CR3_NO_FLUSH))
            return;
        *context = state->cr3 | CR3_NO_FLUSH;
    }
    for (unsigned i = 0; i < PDPTES; i++)
        if (own->root[i])
            verify_tree(shadow, own->root[i]);
}

/* An INVLPG empties the paging-structure caches, whatever its address, and the upper tables stand
 * for those. It also covers a global page under every PCID. The epoch in which the leaves are left
 * out ends before anything is trusted. */
NOINLINE void verify_for_invlpg(struct shadow *shadow, gva_t gva)
{
    const struct shadow_cpu *own = shadow->holder->shadow;

    shadow->epoch++;
    for (unsigned i = 0; i < PDPTES; i++)
        if (own->root[i])
            verify_down_to(shadow, own->root[i], 2);
    for (unsigned i = 0; i < GUEST_CONTEXTS; i++)
        verify_path_in(shadow, own->context[i], gva);
}

void shadow_invalidate_elsewhere(struct mmu_cpu *cpu, unsigned pcid, gva_t gva)
{
    u64 context = *context_for(cpu->shadow, pcid);

    if (!context)
        return;

    struct shadow *shadow = shadow_lock(cpu);

    verify_path_in(shadow, context, gva);
    shadow_unlock(shadow);
}

void shadow_forget_context(struct mmu_cpu *cpu, unsigned pcid)
{
    *context_for(cpu->shadow, pcid) = 0;
}

void shadow_forget_contexts(struct mmu_cpu *cpu)
{
    for (unsigned i = 0; i < GUEST_CONTEXTS; i++)
        cpu->shadow->context[i] = 0;
}

/* Every vCPU is quiesced, so no lock is taken. */
void shadow_set_written_unseen(struct mmu *mmu, bool written_unseen)
{
    mmu->shadow->written_unseen = written_unseen;
    mmu->shadow->epoch++;
    mmu->shadow->link_changes++;
}
