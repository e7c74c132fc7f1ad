/* What this folder's files ask of one another. The caller of each function holds the shadow lock.
 */
#pragma once

#include "mmu/shadow/lookup.h"

/* pool.c: the tables' memory. */
#define TABLES_PER_EXIT 4 /* the most that one fault or one CR3 load makes */
void pool_make_room(struct shadow *shadow);
struct shadow_table *pool_take(struct shadow *shadow);
void pool_wipe(struct shadow_table *table);
void pool_retire(struct shadow *shadow, struct shadow_table *table);
/* Flushes what is stale now, so that the tables retired so far can be used again. */
void pool_shootdown(struct shadow *shadow);
void set_add(struct shadow *shadow, enum table_set_name name, struct shadow_table *table);
void set_remove(struct shadow *shadow, enum table_set_name name, struct shadow_table *table);

/* table.c: making, finding and dropping tables. */
/* Any `gpa` will do, RAM or not. */
struct shadow_table *table_find(const struct shadow *shadow, u64 gpa, u32 role);
/* `origin` is as in the structure. The holder's paging mode is the one in `role`. */
struct shadow_table *table_make(struct shadow *shadow, u64 origin, u32 role);
/* Whether it can be dropped without a search for its parents. */
bool table_is_droppable(const struct shadow_table *table);
void table_drop(struct shadow *shadow, struct shadow_table *table);
/* For any table that is no vCPU's root. It may search the whole pool. */
void table_search_and_drop(struct shadow *shadow, struct shadow_table *table);
/* Drops `table` if it is empty, and then each table above that this leaves empty. */
void table_prune(struct shadow *shadow, struct shadow_table *table);
/* Fills in `own->path`. */
void table_follow_links(const struct shadow *shadow, struct shadow_cpu *own, u64 address);

static inline const struct path *path_to(const struct shadow *shadow, struct shadow_cpu *own,
                                         u64 address)
{
    if (unlikely(own->path.range != address / LARGE_PAGE_SIZE ||
                 own->path.found_at != shadow->link_changes))
        table_follow_links(shadow, own, address);
    return &own->path;
}

/* entry.c: one entry from its source. */
enum link_effort {
    LINK_NEVER,
    LINK_IF_SHADOWED, /* to a table that exists */
    LINK_ALWAYS,      /* makes the table below; may drop others, `table` among them */
};
u64 entry_odd_source(const struct shadow_table *table, unsigned index);

static inline u64 entry_source(const struct shadow_table *table, unsigned index)
{
    return likely(!(table->role & ROLES_WITH_ODD_SOURCES))
               ? entry_load((const u64 *)table->guest + index)
               : entry_odd_source(table, index);
}

void entry_choose_flags(const struct shadow *shadow, struct shadow_table *table);
void entry_clear(struct shadow *shadow, struct shadow_table *table, unsigned index);
void entry_link(struct shadow *shadow, struct shadow_table *table, unsigned index, u64 source,
                struct shadow_table *child);
void entry_fill(struct shadow *shadow, struct shadow_table *table, unsigned index, u64 source,
                enum link_effort effort);
/* The same for a leaf, and a source that is valid and in use. Returns the entry. */
u64 entry_map_page(struct shadow *shadow, struct shadow_table *table, unsigned index, u64 source);
/* Maps a large page whole again in the place of its pieces, if it can. */
void entry_merge(struct shadow *shadow, struct shadow_table *table, unsigned index);

/* size.c: invariants 7 and 8. */
/* For upper tables. If `entry` in place of `old` may change a size, `old` goes first, and
 * size_note_loss is told; size_prepare comes just before an absent entry is filled. */
bool size_may_change(unsigned level, u64 old, u64 entry);
void size_note_loss(const struct shadow *shadow, struct shadow_table *table, u64 old);
void size_prepare(struct shadow *shadow, const struct shadow_table *table, u64 entry);
/* Before a link to the guest table at `gpa`. If other roots have another table there, it cuts their
 * links or, without `may_take_over`, returns false. */
bool size_claim_slot(struct shadow *shadow, const struct shadow_table *table, unsigned index,
                     u64 gpa, bool may_take_over);
/* After that: whether the table below this entry gets ROLE_GLOBAL. */
bool size_allows_global(const struct shadow *shadow, const struct shadow_table *table,
                        unsigned index);

/* promote.c: superpages (superpage.h). */
/* For an empty leaf that a fault has reached: promotes it, if that takes no copy. */
bool superpage_fill(struct shadow *shadow, struct shadow_table *leaf);
/* Before the guest's table may change. Nothing happens unless `leaf` is promoted. */
void superpage_demote(struct shadow *shadow, struct shadow_table *leaf);
/* Before the frame at `gpa` is guarded. */
void superpage_demote_over(struct shadow *shadow, u64 gpa);
/* The leaf that the superpage in `slot`, made from `source`, stands for. */
struct shadow_table *superpage_leaf(const struct shadow *shadow, slot_t slot, u64 source);
/* Its superpage is going. Returns a link to the leaf, with no rights. */
u64 superpage_forget(struct shadow *shadow, struct shadow_table *leaf);
/* For a promoted leaf: whether these entries of the guest's still allow its superpage. */
bool superpage_is_current(const struct shadow *shadow, const struct shadow_table *leaf,
                          unsigned first, unsigned count);
/* Demotes it if not, and returns whether it did. */
bool superpage_sync(struct shadow *shadow, struct shadow_table *leaf, unsigned first,
                    unsigned count);

/* prefetch.c: fills the neighbours of the entry that a fault has just filled. */
void prefetch_around(struct shadow *shadow, struct shadow_table *table, unsigned index);

/* guard.c: write protection. */
/* For an `entry` with SHADOW_MAY_WRITE. */
void guard_note_writer(struct shadow *shadow, struct frame *frame, struct shadow_table *table,
                       unsigned index, u64 entry);
bool guard_names_writer(const struct frame *frame, slot_t slot);
/* Takes write access from the writers that the frame at `gpa` names. guard_untracked_frames takes
 * it from the others, for all tables that are being guarded; TLBs keep it until pool_shootdown. */
void guard_frame(struct shadow *shadow, u64 gpa);
void guard_untracked_frames(struct shadow *shadow);
void unguard_frame(struct shadow *shadow, u64 gpa);

/* sync.c: unsynchronised tables. `first` is the first shadow of a guest table. */
/* Compare with the guest's, and return whether anything had changed. */
bool sync_table(struct shadow *shadow, struct shadow_table *table);
bool sync_entry(struct shadow *shadow, struct shadow_table *table, unsigned index);
void sync_release(struct shadow *shadow, struct shadow_table *first);
void sync_begin_guarding(struct shadow *shadow, struct shadow_table *first);
void sync_finish_guarding(struct shadow *shadow);
void sync_limit_unsynced(struct shadow *shadow);
void sync_upper_tables(struct shadow *shadow);
void sync_below(struct shadow *shadow, const struct shadow_table *ancestor);
void sync_forget_roots(struct shadow *shadow);
void sync_for_cr3_load(struct shadow *shadow);

/* verify.c: invariant 9. None of these drops the table that it is given. */
/* Before a new path leads to `top`. */
void verify_tree(struct shadow *shadow, struct shadow_table *top);
/* The entries that map one address below `table`, which may be NULL. */
void verify_path(struct shadow *shadow, struct shadow_table *table, u64 address);
void verify_for_cr3_load(struct shadow *shadow, bool flushes);
void verify_for_invlpg(struct shadow *shadow, gva_t gva);

/* stale.c: invariant 10. */
/* The entry has lost its page, its link or a right. */
void stale_note_entry(struct shadow *shadow, struct shadow_table *table, unsigned index);
void stale_note_everywhere(struct shadow *shadow, bool global_too);
/* After `child` has counted this new link. */
void stale_note_link(struct shadow *shadow, struct shadow_table *child, slot_t link);
/* Each vCPU flushes what is stale after its next exit. */
void stale_flush_later(struct shadow *shadow);
/* For a root that has just been put in `hardware.cr3`. Adds its tag there, if it gets one. */
bool stale_load_needs_flush(struct shadow *shadow, struct mmu_cpu *cpu);

/* sweep.c: once in each catch-up. */
void sweep(struct shadow *shadow);

/* write.c: the guest wants to write the guarded frame at `gpa`. True if it now may. */
bool write_stop_guarding(struct shadow *shadow, u64 gpa);
/* Settles the usual table write, with no walk. True: it is to be emulated, at `fault->gpa`. False:
 * it may be anything, and no table has changed. */
bool write_keeps_guard(struct shadow *shadow, struct fault *fault);
