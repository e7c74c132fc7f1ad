/* Page faults under shadow paging. A fault is the guest's own (true), a write to a guarded table
 * (a table write), an access to a device, or only a miss in the shadow (hidden). */
#include "mmu/base/flush.h"
#include "mmu/base/hash_tlb.h"
#include "mmu/shadow/internal.h"

/* An access that the guest's tables allow, to RAM. */
struct miss {
    u64 address; /* what indexes the shadow tables */
    u64 gpa;
    unsigned access;
    bool insist; /* emulation has failed: the processor itself must be able to make the access */
};

enum outcome {
    MENDED,
    NOTHING_TO_MEND,
    NEEDS_EMULATION
};

/* Most faults on a superpage come from a TLB that is behind, or from a moment when it was absent.
 * But a write to a read-only one has made a page dirty, which needs an entry of its own. */
static bool superpage_serves(const struct shadow_table *table, unsigned index, unsigned access)
{
    u64 entry = entry_load(&table->entries[index]);

    return entry & SHADOW_SUPERPAGE && (entry & PTE_WRITABLE || !(access & PF_WRITE)) &&
           entry_source(table, index) == table->sources[index];
}

/* Builds the path to the table whose entry maps `address`. It reads the guest's entries again
 * rather than trust the walk, made without the lock. NULL: the guest has changed them since. */
static struct shadow_table *build_path(struct shadow *shadow, const struct miss *miss, bool *mended)
{
    u64 address = miss->address;
    struct shadow_table *table = root_for(shadow->holder->shadow, address);

    while (table && table->level > 1) {
        unsigned index = level_index(address, table->level);
        u64 entry = entry_load(&table->entries[index]);

        table->writes = 0;
        if (!entry_leads_to_shadow(entry)) {
            u64 old = entry;

            if (superpage_serves(table, index, miss->access))
                break;
            entry_fill(shadow, table, index, entry_source(table, index), LINK_ALWAYS);
            entry = entry_load(&table->entries[index]);
            *mended |= ((entry ^ old) & ~PTE_ACCESSED) != 0;
            if (!entry)
                return NULL;
            if (entry & PTE_LARGE)
                break;
        }
        table = table_below(entry);
    }
    return table;
}

/* Another vCPU may have changed the guest's entry since the walk. What is filled in is the entry as
 * it is now, and the guest tries again; at worst it faults once more. Accessed bits are ignored in
 * telling whether anything was mended, since the probe and the processor change those. */
static enum outcome fill_shadow(struct shadow *shadow, const struct miss *miss)
{
    bool mended = false;
    struct shadow_table *table = build_path(shadow, miss, &mended);

    if (!table ||
        (table->level == 1 && !table->count && (superpage_fill(shadow, table) || !table->live)))
        return MENDED;

    unsigned index = level_index(miss->address, table->level);

    if (table->level == 1) {
        u64 old = entry_load(&table->entries[index]);

        entry_fill(shadow, table, index, entry_source(table, index), LINK_NEVER);
        mended |= ((entry_load(&table->entries[index]) ^ old) & ~PTE_ACCESSED) != 0;
        table->writes = table->resync_cost = 0;
    }
    prefetch_around(shadow, table, index);
    return mended ? MENDED : NOTHING_TO_MEND;
}

/* The walk was made without the lock, and another vCPU may have guarded the page since. So that is
 * tested only here, under the lock. Room is made before any table is in hand, because making it
 * evicts tables. */
static enum outcome handle_miss(struct mmu_cpu *cpu, const struct miss *miss)
{
    struct shadow *shadow = shadow_lock(cpu);
    enum outcome outcome = NEEDS_EMULATION;

    sync_limit_unsynced(shadow);

    bool guarded = miss->access & PF_WRITE && frame_is_guarded(shadow, miss->gpa);

    if (guarded && miss->insist)
        sync_release(shadow, shadows_of(shadow, miss->gpa));
    if (!guarded || miss->insist || write_stop_guarding(shadow, miss->gpa)) {
        if (unlikely(shadow->upper_unsynced))
            sync_upper_tables(shadow);
        if (shadow->written_unseen)
            verify_path(shadow, root_for(cpu->shadow, miss->address), miss->address);
        pool_make_room(shadow);
        outcome = fill_shadow(shadow, miss);
    }
    shadow_unlock(shadow);
    if (!miss->insist)
        ++*(guarded ? &cpu->counters.table_writes : &cpu->counters.hidden_faults);
    return guarded && outcome == NOTHING_TO_MEND ? MENDED : outcome;
}

/* A page fault invalidates what the TLB holds for its address. A guest may rely on it, and mend its
 * entry with no INVLPG. The caller has seen to the shadow, which is part of that TLB. */
static enum fault_action true_fault(struct mmu_cpu *cpu, struct fault *fault, u32 error_code)
{
    hash_tlb_flush_page(cpu->hash_tlb, fault->gva);
    fault->error_code = error_code;
    cpu->counters.true_faults++;
    return FAULT_INJECT;
}

/* The shadow already allows the access. Mostly the TLB is behind it, or another vCPU has just
 * mended it, and a flush helps. But SMAP refuses an implicit access whatever RFLAGS.AC says, and
 * then the fault repeats for ever. A repeat proves nothing, since other vCPUs change the shared
 * tables at any time; it only says when to ask the processor on tables that they cannot change. */
static enum fault_action idle_fault(struct mmu_cpu *cpu, const struct fault *fault,
                                    const struct walk *walk)
{
    struct shadow_cpu *own = cpu->shadow;
    bool may_be_smap =
        fault->error_code & PF_PRESENT && access_in(fault_access(fault) & ~ACCESS_SMAP_EXEMPT,
                                                    walk_denied(&cpu->walker, walk->rights));
    bool repeated = own->idle_fault.addr == fault->gva.addr;

    own->idle_fault = fault->gva;
    flush_page(cpu, fault->gva);
    return may_be_smap && repeated ? FAULT_STEP : FAULT_RESUME;
}

/* The guest's tables alone decide whether a fault is the guest's. The processor's error code
 * describes the shadow, which may lack a page or a right that the guest has given. No lock is
 * needed: like a processor, the walker reads each entry once, and sets its bits with a
 * compare-and-exchange that fails if another vCPU has changed the entry. */
enum fault_action shadow_walk_fault(struct mmu_cpu *cpu, struct fault *fault, unsigned access,
                                    struct walk *walk)
{
    enum walk_result result = walk_guest(&cpu->walker, fault->gva, access, walk);

    if (result == WALK_FAULT) {
        shadow_invalidate(cpu, fault->gva, false);
        return true_fault(cpu, fault, walk->error_code);
    }
    fault->gpa = walk->gpa;
    if (unlikely(result == WALK_TABLE_NOT_RAM))
        return FAULT_TABLE_NOT_RAM;
    if (unlikely(guest_map_offset(cpu->walker.map, walk->gpa) == GUEST_NOT_RAM)) {
        hash_tlb_insert(cpu->hash_tlb, &cpu->walker, fault->gva, walk);
        cpu->counters.mmio_faults++;
        return FAULT_MMIO;
    }
    return FAULT_RESUME;
}

/* With CR0.WP clear the supervisor may write a read-only user page. No entry says that to a
 * processor that has WP set, so the shared one stays the user's, and never lets this write pass. */
static bool overrides_read_only(unsigned access, const struct walk *walk)
{
    return access & PF_WRITE && (walk->rights & (PTE_WRITABLE | PTE_USER)) == PTE_USER;
}

static NOINLINE enum fault_action fault_by_walk(struct mmu_cpu *cpu, struct fault *fault)
{
    if (unlikely(cpu->shadow->awaits_root)) {
        shadow_load_root(cpu, true);
        cpu->counters.hidden_faults++;
        return FAULT_RESUME;
    }

    struct walk walk;
    unsigned access = fault_access(fault);
    enum fault_action action = shadow_walk_fault(cpu, fault, access, &walk);

    if (action != FAULT_RESUME)
        return action;
    /* The shared entry is left alone. Made the supervisor's, it would be lost to the user on every
     * vCPU, and one instruction that needs both would fault for ever. */
    if (unlikely(overrides_read_only(access, &walk))) {
        hash_tlb_insert(cpu->hash_tlb, &cpu->walker, fault->gva, &walk);
        cpu->counters.hidden_faults++;
        return FAULT_STEP;
    }
    switch (handle_miss(cpu, &(struct miss){fault->gva.addr, walk.gpa.addr, access, false})) {
    case NEEDS_EMULATION:
        hash_tlb_insert(cpu->hash_tlb, &cpu->walker, fault->gva, &walk);
        return FAULT_EMULATE;
    case NOTHING_TO_MEND:
        return idle_fault(cpu, fault, &walk);
    default:
        return FAULT_RESUME;
    }
}

/* A true fault for which the shadow has nothing stale. If neither the guest's entry nor the
 * processor found a page, the TLB has none either. That is the usual fault of demand paging. */
static enum fault_action refuse(struct mmu_cpu *cpu, struct fault *fault, u32 cause)
{
    if ((cause | fault->error_code) & PF_PRESENT)
        flush_page(cpu, fault->gva);
    return true_fault(cpu, fault, cause | (fault->error_code & cpu->walker.reported));
}

/* Links out of guarded tables say just what the guest's entries say (invariant 2). So where they
 * end, one guest entry settles most faults, with no walk. Another vCPU may be writing that entry,
 * so it is read once, and both the checks and the shadow entry come from that copy. Whatever needs
 * an accessed or dirty bit set goes to the walker (invariant 1). */
static enum fault_action try_shortcut(struct shadow *shadow, struct mmu_cpu *cpu,
                                      struct fault *fault)
{
    if (unlikely(fault->error_code == (PF_PRESENT | PF_WRITE)) && write_keeps_guard(shadow, fault))
        return FAULT_EMULATE;

    const struct path *path = path_to(shadow, cpu->shadow, fault->gva.addr);
    struct shadow_table *table = path->table;

    if (unlikely(!path->shift))
        return FAULT_UNDECIDED;

    u64 index = (fault->gva.addr >> path->shift) % TABLE_ENTRIES, held = table->sources[index];
    u64 source = entry_load((const u64 *)table->guest + index);

    if (!(source & PTE_PRESENT))
        return unlikely(held) ? FAULT_UNDECIDED : refuse(cpu, fault, 0);
    if (unlikely(table->level > 1 || source & table->reserved))
        return FAULT_UNDECIDED;
    if (access_in(fault_access(fault),
                  walk_denied(&cpu->walker, (source & path->kept) | path->added)))
        return unlikely(held && held != source) ? FAULT_UNDECIDED : refuse(cpu, fault, PF_PRESENT);
    /* A device's page stays absent, and a clean or guarded one read-only. */
    if (unlikely(!(source & PTE_ACCESSED) || source == held ||
                 !(entry_map_page(shadow, table, index, source) &
                   (fault->error_code & PF_WRITE ? PTE_WRITABLE : PTE_PRESENT))))
        return FAULT_UNDECIDED;
    table->writes = table->resync_cost = 0;
    prefetch_around(shadow, table, index);
    cpu->counters.hidden_faults++;
    return FAULT_RESUME;
}

enum fault_action shadow_page_fault(struct mmu_cpu *cpu, struct fault *fault)
{
    struct shadow *shadow = shadow_lock(cpu);
    enum fault_action action = try_shortcut(shadow, cpu, fault);

    shadow_unlock(shadow);
    return unlikely(action == FAULT_UNDECIDED) ? fault_by_walk(cpu, fault) : action;
}

/* A nested fault invalidates the TLB's entry for its address, so a repeat needs no flush here. */
enum fault_action shadow_nested_fault(struct mmu_cpu *cpu, const struct fault *fault)
{
    struct miss miss = {fault->gpa.addr, fault->gpa.addr, fault->error_code & PF_WRITE, false};

    return handle_miss(cpu, &miss) == NEEDS_EMULATION ? FAULT_EMULATE : FAULT_RESUME;
}

/* The emulator cannot make this write, so the processor must. The table stops being guarded, at any
 * level, or the guest would fault on it for ever. */
NOINLINE void shadow_allow_write(struct mmu_cpu *cpu, const struct fault *fault)
{
    struct miss miss = {cpu->hardware.nested ? fault->gpa.addr : fault->gva.addr, fault->gpa.addr,
                        fault->error_code & (PF_WRITE | PF_USER), true};

    handle_miss(cpu, &miss);
}
