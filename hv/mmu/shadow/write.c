/* Writes to guarded guest tables: whether to go on guarding, and what a write changes. */
#include "mmu/base/hash_tlb.h"
#include "mmu/shadow/internal.h"

/* Writes that a table may trap without being used, before we take it for a page that the guest has
 * freed. One with more entries or more parents would cost more to rebuild, so it gets more. */
#define IDLE_WRITES_BASE      2
#define IDLE_WRITES_PER_ENTRY 4

/* A guest frees a table without telling us, and every store to the reused page would exit. A wrong
 * guess costs only time: the next fault builds the shadow again. */
static bool seems_freed(const struct shadow_table *table)
{
    if (!table->parents)
        return !table->loaded_by;
    return table->writes >=
           IDLE_WRITES_BASE + IDLE_WRITES_PER_ENTRY * (table->count + table->parents - 1);
}

static void drop_freed_shadows(struct shadow *shadow, u64 gpa)
{
    struct shadow_table *table = shadows_of(shadow, gpa);

    while (table) {
        if (seems_freed(table)) {
            table_search_and_drop(shadow, table); /* which may drop this page's other shadows */
            table = shadows_of(shadow, gpa);
        } else {
            table = table->next;
        }
    }
}

/* Leaves are written in bursts, so one becomes unsynchronised at its first write. An upper table
 * stays guarded and has the write emulated, which keeps the links exact for try_shortcut. */
bool write_stop_guarding(struct shadow *shadow, u64 gpa)
{
    if (shadow_uses(shadow, MMU_RECLAIM))
        drop_freed_shadows(shadow, gpa);

    struct shadow_table *first = shadows_of(shadow, gpa);
    bool only_leaves = true;

    if (!first)
        return true;
    for (struct shadow_table *table = first; table; table = table->next) {
        only_leaves &= table->level == 1;
        table->writes++;
    }
    if (!only_leaves || !shadow_uses(shadow, MMU_UNSYNC))
        return false;
    sync_release(shadow, first);
    return true;
}

/* A kernel comes back to the same few upper tables, whose addresses the emulator has left in the
 * hash TLB. */
NOINLINE bool write_keeps_guard(struct shadow *shadow, struct fault *fault)
{
    const struct hash_tlb_entry *known = hash_tlb_find(shadow->holder->hash_tlb, fault->gva);

    if (!known || access_in(fault_access(fault), known->denied) ||
        known->host_offset == GUEST_NOT_RAM)
        return false;
    fault->gpa = GPA(fault->gva.addr + known->gpa_offset);

    struct shadow_table *table = shadows_of(shadow, fault->gpa.addr);

    if (!table || !table->guarded || table->level == 1 || table->next || seems_freed(table))
        return false;
    table->writes++;
    shadow->holder->counters.table_writes++;
    return true;
}

/* Brings the entries of `table` that come from these bytes of guest memory up to date. Returns
 * whether there were any that were not. It reads whole entries back from memory, since a write may
 * cover part of one, or several. No table is made: a PAE guest writes an entry in two halves, and
 * the value in between may point anywhere. While a vCPU is nested no link is made either: each
 * would verify all the tables below it, and one exit can write thousands. */
static bool follow_write(struct shadow *shadow, struct shadow_table *table, gpa_t gpa,
                         unsigned size)
{
    bool doubled = table->role & ROLE_32BIT && table->level == 2;
    unsigned shift = !(table->role & ROLE_32BIT) ? 3 : doubled ? 1 : 2; /* bytes per entry */
    s64 start = (s64)(gpa.addr % PAGE_SIZE - (uintptr_t)table->guest % PAGE_SIZE);
    s64 first = start >> shift, last = (start + size - 1) >> shift;
    enum link_effort effort = shadow->written_unseen ? LINK_NEVER : LINK_IF_SHADOWED;
    bool changed = false;

    superpage_demote(shadow, table);
    if (doubled) {
        first &= ~1;
        last |= 1;
    }
    for (s64 at = MAX(first, 0); at <= MIN(last, (s64)TABLE_ENTRIES - 1) && table->live; at++) {
        unsigned index = (unsigned)at;
        u64 source = entry_source(table, index);

        if (source != table->sources[index]) {
            changed |= table->sources[index] != 0;
            entry_fill(shadow, table, index, source, effort);
        }
    }
    return changed;
}

/* Invariant 2 for the hypervisor's own writes, which no page protection stops. The lock is held
 * from before the store until the shadows have followed it, so no other vCPU's fault can find a
 * guarded table that differs from its sources. */
void shadow_begin_write(struct mmu_cpu *cpu)
{
    shadow_lock(cpu);
}

void shadow_end_write(struct mmu_cpu *cpu, gpa_t gpa, unsigned size)
{
    struct shadow *shadow = cpu->mmu->shadow;
    struct shadow_table *table = shadows_of(shadow, gpa.addr);

    /* Following a write can drop any of the page's shadows. Then the list is begun again, which is
     * harmless, as those already done have nothing left to change. */
    while (table && table->guarded) {
        if (follow_write(shadow, table, gpa, size))
            table_prune(shadow, table);
        table = table->live ? table->next : shadows_of(shadow, gpa.addr);
    }
    shadow_unlock(shadow);
}

/* Without the lock, so the answer can be out of date at once. A caller that stores on the strength
 * of a "no" asks again after its store, with a full barrier between. A vCPU that guards the frame
 * names it before its shootdown, and reads the table after. So one of the two sees the other. */
bool shadow_may_be_guarded(const struct shadow *shadow, gpa_t gpa)
{
    return frame_table(&shadow->frames[gpa.addr / PAGE_SIZE]);
}

bool shadow_is_guarded(struct mmu_cpu *cpu, gpa_t gpa, bool writing)
{
    struct shadow *shadow = shadow_lock(cpu);
    bool guarded = frame_is_guarded(shadow, gpa.addr);

    if (guarded && writing)
        write_stop_guarding(shadow, gpa.addr);
    shadow_unlock(shadow);
    return guarded;
}
