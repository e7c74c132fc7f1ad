/* Write protection of guest tables, and the reverse map that finds the entries to protect. */
#include "mmu/shadow/internal.h"

#define WRITER_BITS (PTE_ADDRESS | PTE_LARGE | SHADOW_MAY_WRITE)

/* Invariant 4: nobody tells a frame when one of its writers goes, and the slot may map another page
 * by now. So a slot is believed only if its entry still maps this frame. */
static bool is_writer(const struct shadow *shadow, slot_t slot, u64 mapping)
{
    u64 entry = entry_load(entry_of_slot(shadow, slot));

    return !((entry ^ (mapping | SHADOW_MAY_WRITE)) & WRITER_BITS);
}

bool guard_names_writer(const struct frame *frame, slot_t slot)
{
    for (unsigned i = 0; i < WRITER_SLOTS; i++)
        if (frame->writer[i] == slot)
            return true;
    return false;
}

/* Invariant 4: a writer that could not be found later would let the guest change a guarded table
 * unseen. When the frame has no place left to name it, the frame and the writer's table are both
 * marked, and guarding that frame searches the marked tables. Programs and the kernel look for a
 * place from opposite ends, so each mostly finds one at once. */
void guard_note_writer(struct shadow *shadow, struct frame *frame, struct shadow_table *table,
                       unsigned index, u64 entry)
{
    slot_t slot = table->first_slot + index;

    if (guard_names_writer(frame, slot))
        return;
#pragma GCC unroll 3
    for (unsigned i = 0; i < WRITER_SLOTS; i++) {
        slot_t *place = &frame->writer[entry & PTE_USER ? i : WRITER_SLOTS - 1 - i];

        if (likely(!is_writer(shadow, *place, entry))) {
            *place = slot;
            return;
        }
    }
    frame_set(frame, frame_table(frame), true);
    set_add(shadow, SET_UNTRACKED, table);
}

/* The processor may be setting the accessed bit meanwhile; losing that does no harm. */
static void set_writable(struct shadow *shadow, slot_t slot, bool writable)
{
    u64 old = entry_load(entry_of_slot(shadow, slot));

    entry_store(entry_of_slot(shadow, slot), writable ? old | PTE_WRITABLE : old & ~PTE_WRITABLE);
    if (!writable && old & PTE_WRITABLE)
        stale_note_entry(shadow, table_of_slot(shadow, slot), slot % TABLE_ENTRIES);
}

/* A large page goes altogether; the next fault maps it in pieces, after the flush that invariant 7
 * asks for. A small one keeps SHADOW_MAY_WRITE, so that unguard_frame knows what to give back. */
static void revoke(struct shadow *shadow, slot_t slot, u64 mapping)
{
    if (!is_writer(shadow, slot, mapping))
        return;
    if (mapping & PTE_LARGE)
        entry_clear(shadow, table_of_slot(shadow, slot), slot % TABLE_ENTRIES);
    else
        set_writable(shadow, slot, false);
}

static void revoke_writers(struct shadow *shadow, const struct frame *frame, u64 mapping)
{
    for (unsigned i = 0; i < WRITER_SLOTS; i++)
        revoke(shadow, frame->writer[i], mapping);
}

/* The mark can go because the search leaves no entry to this frame writable. One that wants to
 * write again faults, and is noted afresh. */
static bool take_untracked(struct frame *frame)
{
    bool untracked = frame_is_untracked(frame);

    frame_set(frame, frame_table(frame), false);
    return untracked;
}

static void revoke_if_guarded(struct shadow *shadow, struct shadow_table *table, unsigned index)
{
    u64 entry = entry_load(&table->entries[index]), gpa = table->sources[index] & PTE_ADDRESS;

    if (entry & PTE_WRITABLE && !entry_is_link(table->level, entry) &&
        (entry & PTE_LARGE ? region_is_guarded(shadow, gpa) : frame_is_guarded(shadow, gpa)))
        revoke(shadow, table->first_slot + index, entry & (PTE_ADDRESS | PTE_LARGE));
}

/* Invariant 4: the writers that no frame names are all in the marked tables. The search can cover
 * the whole pool, with the lock held, so one serves all the frames. It must come before the
 * shootdown, or a TLB could load one of those writers again. */
void guard_untracked_frames(struct shadow *shadow)
{
    struct shadow_table *table;
    bool untracked = false;
    unsigned index;

    for_each_member (table, &shadow->set[SET_GUARDING]) {
        untracked |= take_untracked(&shadow->frames[table->origin / PAGE_SIZE]);
        untracked |= take_untracked(&shadow->regions[table->origin / LARGE_PAGE_SIZE].large);
    }
    if (!untracked)
        return;
    for_each_member (table, &shadow->set[SET_UNTRACKED]) {
        for_each_entry (index, table)
            revoke_if_guarded(shadow, table, index);
    }
}

/* Invariant 2: a table can be written through its own 4 KiB page or through a large page over it.
 * Only the region's first guarded frame need look for large ones, since map_large_page makes no
 * writable one after that. */
void guard_frame(struct shadow *shadow, u64 gpa)
{
    struct region *region = &shadow->regions[gpa / LARGE_PAGE_SIZE];
    u64 hpa = gpa + guest_map_offset(&shadow->map, GPA(gpa));

    superpage_demote_over(shadow, gpa);
    if (!region->guarded++)
        revoke_writers(shadow, &region->large, align_down(hpa, LARGE_PAGE_SIZE) | PTE_LARGE);
    revoke_writers(shadow, &shadow->frames[gpa / PAGE_SIZE], hpa);
}

/* Giving write access back at once saves each writer a fault. */
void unguard_frame(struct shadow *shadow, u64 gpa)
{
    const struct frame *frame = &shadow->frames[gpa / PAGE_SIZE];
    u64 hpa = gpa + guest_map_offset(&shadow->map, GPA(gpa));

    shadow->regions[gpa / LARGE_PAGE_SIZE].guarded--;
    shadow->regions[gpa / LARGE_PAGE_SIZE].released_at = shadow->sweeps;
    for (unsigned i = 0; i < WRITER_SLOTS; i++)
        if (is_writer(shadow, frame->writer[i], hpa))
            set_writable(shadow, frame->writer[i], true);
}
