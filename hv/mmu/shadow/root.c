/* Roots: what a vCPU's processor gets for CR3, in each of the guest's paging modes.
 *
 *   guest       shadow
 *   four-level  four-level
 *   PAE         PAE: the vCPU's own PDPT, over the shadows of the four directories
 *   32-bit      PAE, over the four quarters of the one directory
 *   off         PAE over direct tables; or nested ones, where the processor needs that
 */
#include "mmu/base/flush.h"
#include "mmu/shadow/internal.h"

#define UNPAGED_SOURCE                                                                             \
    (PTE_PRESENT | PTE_WRITABLE | PTE_USER | PTE_ACCESSED | PTE_DIRTY | PTE_LARGE)

/* Whatever changes the meaning of the guest's entries must be in the role. Otherwise a vCPU would
 * use shadows that another made under different rules. */
static u32 root_role(const struct mmu_cpu *cpu)
{
    const struct paging_state *state = &cpu->walker.state;
    u32 role = 0;

    if (cpu->walker.format == PAGING_OFF)
        return ROLE_DIRECT | (cpu->mmu->settings.unpaged_needs_nested ? ROLE_NESTED | 4 : 2);
    if (!(state->cr0 & CR0_WP))
        role = ROLE_NO_WP;
    if (cpu->walker.format == PAGING_32BIT)
        return role | ROLE_32BIT | (state->cr4 & CR4_PSE ? ROLE_PSE : 0) | 2;
    if (state->efer & EFER_NXE)
        role |= ROLE_NXE;
    return role | (cpu->walker.format == PAGING_PAE ? ROLE_PAE | 2 : 4);
}

/* Address spaces share subtrees, the kernel's for one: link those that the last root had too. The
 * new root is guarded already, so a source that matches cannot change unseen. Stale tables below it
 * are compared before this CR3 load ends (invariant 3). */
static void inherit_links(struct shadow *shadow, struct shadow_table *root,
                          const struct shadow_table *last)
{
    unsigned index;

    for_each_entry (index, last) {
        u64 entry = entry_load(&last->entries[index]), source = last->sources[index];

        if (entry_is_link(last->level, entry) && !(entry & SHADOW_TO_DIRECT) &&
            entry_source(root, index) == source)
            entry_link(shadow, root, index, source, table_below(entry));
    }
}

static struct shadow_table *obtain_root(struct shadow *shadow, u64 gpa, u32 role,
                                        const struct shadow_table *last)
{
    struct shadow_table *root = table_find(shadow, gpa, role);

    if (root || guest_map_region(&shadow->map, GPA(gpa)) == GUEST_NOT_RAM)
        return root;
    root = table_make(shadow, gpa, role);
    if (last && last->role == role && !shadow->written_unseen && shadow_uses(shadow, MMU_PREFILL))
        inherit_links(shadow, root, last);
    return root;
}

/* The root of gigabyte `number`, or the only one. NULL if the guest has none there. */
static struct shadow_table *next_root(struct shadow *shadow, const struct mmu_cpu *cpu,
                                      unsigned number)
{
    const struct paging_state *state = &cpu->walker.state;
    const struct shadow_table *last = cpu->shadow->root[number];
    u32 role = cpu->shadow->root_role;

    if (cpu->shadow->awaits_root || (number && cpu->shadow->four_level))
        return NULL;
    switch (cpu->walker.format) {
    case PAGING_4LEVEL:
        return obtain_root(shadow, state->cr3 & PTE_ADDRESS, role, last);
    case PAGING_PAE:
        if (!walk_pdpte_is_usable(&cpu->walker, state->pdpte[number]))
            return NULL;
        return obtain_root(shadow, state->pdpte[number] & PTE_ADDRESS, role, last);
    case PAGING_32BIT:
        return obtain_root(shadow, state->cr3 & BITS(31, 12), role | number << ROLE_PART_SHIFT,
                           last);
    default:
        return table_make(shadow, UNPAGED_SOURCE + number * GIB, role);
    }
}

/* A root that no vCPU runs is kept, since the guest is likely to come back to it. A direct one has
 * no frame to be found by again. */
static void leave_root(struct shadow *shadow, struct shadow_table *root)
{
    struct shadow_table *const *own = shadow->holder->shadow->root;

    if (!root || !root->live || root == own[0] || root == own[1] || root == own[2] ||
        root == own[3])
        return;
    root->loaded_by &= ~BIT(shadow->holder->index);
    root->left_at = shadow->sweeps;
    if (!root->loaded_by && (!root->guest || !shadow_uses(shadow, MMU_CACHED_ROOTS)))
        table_drop(shadow, root);
}

/* The processor never sees the guest's PCIDs. It gets one of ours for each root, or else a flush.
 * Under PAE it reads the four PDPTEs at each entry, and only this vCPU's processor reads this page,
 * so it can be rewritten in place. */
static void give_root_to_processor(struct shadow *shadow, struct mmu_cpu *cpu)
{
    struct shadow_cpu *own = cpu->shadow;
    unsigned duties = MMU_LOAD_CR3 | MMU_FLUSH_NON_GLOBAL;

    if (unlikely(cpu->hardware.nested)) {
        cpu->hardware.nested_root = pointer_to_hpa(own->root[0]->entries);
        duties = MMU_LOAD_HARDWARE | MMU_FLUSH_NESTED;
    } else if (likely(own->four_level && own->root[0])) {
        cpu->hardware.cr3 = pointer_to_hpa(own->root[0]->entries).addr;
    } else { /* a four-level guest with no root gets this page as an empty table */
        for (unsigned i = 0; i < PDPTES; i++)
            own->pdpt[i] =
                own->root[i] ? pointer_to_hpa(own->root[i]->entries).addr | PTE_PRESENT : 0;
        cpu->hardware.cr3 = pointer_to_hpa(own->pdpt).addr;
    }
    mmu_add_duties(cpu, stale_load_needs_flush(shadow, cpu) ? duties : MMU_LOAD_CR3);
}

/* The new roots are counted as loaded before the old ones are let go, so that reloading the same
 * root does not drop it. */
static NOINLINE void replace_roots(struct shadow *shadow, struct mmu_cpu *cpu, bool flushes)
{
    struct shadow_table *last[PDPTES];

    pool_make_room(shadow);
    for (unsigned i = 0; i < PDPTES; i++) {
        struct shadow_table *root = next_root(shadow, cpu, i);

        if (root)
            root->loaded_by |= BIT(cpu->index);
        last[i] = cpu->shadow->root[i];
        cpu->shadow->root[i] = root;
    }
    for (unsigned i = 0; i < PDPTES; i++)
        leave_root(shadow, last[i]);
    verify_for_cr3_load(shadow, flushes);
}

/* The same for the usual load, from one cached four-level root to another. False if it is not. */
static bool swap_roots(struct shadow *shadow, const struct mmu_cpu *cpu)
{
    struct shadow_cpu *own = cpu->shadow;
    u64 gpa = cpu->walker.state.cr3 & PTE_ADDRESS, self = BIT(cpu->index);
    struct shadow_table *last = own->root[0], *root = table_find(shadow, gpa, own->root_role);

    if (unlikely(!root || !last || !table_is_trusted(shadow, root) ||
                 !shadow_uses(shadow, MMU_CACHED_ROOTS)))
        return false;
    last->loaded_by &= ~self;
    last->left_at = shadow->sweeps;
    root->loaded_by |= self;
    own->root[0] = root;
    return true;
}

/* The comparison comes before the choice of a flush, because the entries that it changes are a
 * reason for one. */
static void load_roots(struct mmu_cpu *cpu, bool may_swap, bool flushes)
{
    struct shadow *shadow = shadow_lock(cpu);

    if (unlikely(!may_swap || !swap_roots(shadow, cpu)))
        replace_roots(shadow, cpu, flushes);
    shadow->link_changes++;
    if (shadow->set[SET_UNSYNCED].count && !cpu->shadow->awaits_root)
        sync_for_cr3_load(shadow);
    give_root_to_processor(shadow, cpu);
    shadow_unlock(shadow);
}

void shadow_load_root(struct mmu_cpu *cpu, bool flushes)
{
    enum paging_format format = cpu->walker.format;

    cpu->shadow->awaits_root = false;
    if (likely(format == PAGING_4LEVEL) || format != PAGING_OFF)
        load_roots(cpu, format == PAGING_4LEVEL, flushes);
}

void shadow_detach(struct mmu_cpu *cpu)
{
    struct shadow *shadow = shadow_lock(cpu);

    shadow->link_changes++;
    for (unsigned i = 0; i < PDPTES; i++) {
        struct shadow_table *root = cpu->shadow->root[i];

        cpu->shadow->root[i] = NULL;
        leave_root(shadow, root);
    }
    cpu->shadow->detached = true;
    shadow_unlock(shadow);
}

/* CR0.WP makes the supervisor's writes fault too; EFER.NXE makes a fault say if it was a fetch. */
static struct mmu_hardware shadowed_hardware(const struct mmu_cpu *cpu)
{
    const struct mmu_settings *settings = &cpu->mmu->settings;
    struct mmu_hardware hardware = {
        .shadowed = true, .cr0 = CR0_PG | CR0_WP, .cr4 = CR4_PAE, .efer = EFER_NXE};
    u64 passed =
        CR4_SMEP | CR4_SMAP | (mmu_uses(&settings->options, MMU_GLOBAL_PAGES) ? CR4_PGE : 0);

    if (cpu->walker.format != PAGING_OFF)
        hardware.cr4 |= cpu->walker.state.cr4 & passed;
    if (cpu->walker.format == PAGING_4LEVEL) {
        hardware.efer |= EFER_LME | EFER_LMA;
        if (settings->has_pcid && mmu_uses(&settings->options, MMU_ROOT_TAGS))
            hardware.cr4 |= CR4_PCIDE;
    }
    return hardware;
}

void shadow_load_state(struct mmu_cpu *cpu)
{
    u32 role = cpu->shadow->root_role = root_role(cpu);

    cpu->shadow->four_level = (role & ROLE_LEVEL) == 4;
    cpu->hardware =
        role & ROLE_NESTED ? (struct mmu_hardware){.nested = true} : shadowed_hardware(cpu);
    cpu->shadow->awaits_root = cpu->shadow->detached && cpu->walker.format != PAGING_OFF;
    cpu->shadow->detached = false;
    shadow_forget_contexts(cpu);
    load_roots(cpu, false, true);
}
