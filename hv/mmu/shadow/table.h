/* The shadow MMU's data, shared by this folder's files.
 *
 * Shadow tables are a cache of the guest's, shared by all of a VM's vCPUs under one lock. Each
 * shadow entry is made from one guest entry, its *source*, which is kept beside it. A *leaf* is a
 * table of 4 KiB pages; the others are *upper* tables, and their entries are large pages or
 * *links*.
 *
 * The lock keeps out only the hypervisor on other cores. Meanwhile the guest goes on writing its
 * tables there, and their processors walk ours and keep what they find. A *shootdown* stops that:
 * it returns once no vCPU can use anything from its TLB that the tables no longer say.
 *
 * The invariants:
 *
 *  1. An entry is present only if its source was present, valid and accessed. It is writable only
 *     if its source was dirty too. So the guest's accessed and dirty bits are set by our walker,
 *     exactly when the processor would have set them.
 *  2. A guest table that has a shadow is *guarded* or *unsynchronised*. No shadow entry and no TLB
 *     lets the guest write a guarded table, so we see each write and its sources are current.
 *  3. An unsynchronised table may be stale only as a TLB may. It is compared with the guest's at
 *     an invalidation that covers it, before a new path leads to it, and every MMU_CATCH_UP_MS.
 *     Upper tables are unsynchronised only when a write to one cannot be emulated.
 *  4. Every writable entry is named by the frame that it maps, or else that frame is `untracked`
 * and the entry's table is in the `untracked` set. A frame may also name entries that are gone.
 *  5. A dropped table is not used again until every vCPU has flushed: a paging-structure cache may
 *     still point to it, and would read a page's address there as a table's.
 *  6. The guest's INVLPG covers a whole large page and all paging-structure caches; ours covers one
 *     address. So the pieces of a large page are never global, and when a link to pieces or to a
 *     table that lives on is cut, the vCPUs that may have it flush after their next exits.
 *  7. No TLB can hold two page sizes for one address. An upper entry that may have led to one size
 *     stays absent until every vCPU has flushed, before it may lead to the other.
 *  8. Global pages outlive a change of root, so they exist only below root entries that lead to the
 *     same table in every root that has them. Anything else is kept apart by a flush or a root tag.
 *  9. Guards hold only against vCPUs in shadow mode. While another is nested, any table may be
 *     stale as a TLB may. Afterwards a table is *trusted* once it has been *verified*: compared
 * with the guest's, with all below it. No vCPU runs on one that is not.
 * 10. When an entry loses anything, each TLB that may hold it is marked for the next shootdown, or
 *     has it only under a root tag that will not be used again.
 *
 * superpage.h has two more. audit.c checks those, 1, 2, 4, 8 and 9; the model test checks the rest
 * by their effects. */
#pragma once

#include "lib/spinlock.h"
#include "mmu/shadow/shadow.h"

/* Bit 11 is free for software in paging entries and in both nested formats. */
#define SHADOW_MAY_WRITE BIT(11) /* in a page's entry: writable, unless the frame is guarded */
#define SHADOW_TO_DIRECT BIT(11) /* in a link: the table below is direct */
#define SHADOW_SUPERPAGE BIT(10) /* in a large entry: it stands for a leaf (superpage.h) */

/* All that decides what a guest table's entries mean. A guest table has one shadow per role. The
 * same page may be a table at two levels, as in a root that maps itself, or serve two vCPUs in
 * different paging modes, and one shadow would then be wrong for one of its uses. */
enum role {
    ROLE_LEVEL = 0x7,
    ROLE_PART = 0x18,     /* which half or quarter of a 32-bit table, which has 1,024 entries */
    ROLE_DIRECT = 1 << 5, /* no guest table: pieces of one large page, or of unpaged memory */
    ROLE_NESTED = 1 << 6, /* direct, with entries in the nested format */
    ROLE_32BIT = 1 << 7,
    ROLE_PSE = 1 << 8,
    ROLE_PAE = 1 << 9,
    ROLE_NXE = 1 << 10,
    /* The processor always runs with CR0.WP set. For a guest that clears it, links grant all and
     * a page's entry holds the rights of the whole path, so these become part of the role. */
    ROLE_NO_WP = 1 << 11,
    ROLE_READ_ONLY = 1 << 14,
    ROLE_SUPERVISOR = 1 << 15,
    ROLE_NO_EXECUTE = 1 << 16,
    ROLE_GLOBAL = 1 << 17, /* its pages may be global: invariant 8 */
};

#define ROLES_WITH_ODD_SOURCES (ROLE_DIRECT | ROLE_32BIT)
#define ROLE_PART_SHIFT        3
#define PTE_IN_USE             (PTE_PRESENT | PTE_ACCESSED)
#define PTE_RIGHTS             (PTE_WRITABLE | PTE_USER | PTE_NO_EXECUTE)
#define PRESENT_WORDS          (TABLE_ENTRIES / 64)

/* Entry `index` of table number n is *slot* n * 512 + index. Table 0 is not used. */
typedef u32 slot_t;

/* The few tables that some search must visit, so that it need not go through the pool. */
enum table_set_name {
    SET_UNSYNCED,
    SET_GUARDING, /* unsynchronised still, until the shootdown that guards them */
    SET_UNTRACKED,
    SET_FULL, /* leaves that have had all their entries, and may be worth promoting */
    TABLE_SETS
};

enum page_sizes {
    SIZE_SMALL = 1 << 0,
    SIZE_LARGE = 1 << 1,
};

enum {
    ROOT_INDEX_NONE = TABLE_ENTRIES,
    ROOT_INDEX_MANY
};

/* A leaf's way to becoming a superpage. Times and prices are in cycles. */
struct promotion {
    u64 since; /* when it was first sampled, or promoted */
    union {
        u64 heat;
        u64 payback; /* once promoted: the time that it needs to repay `price` */
    };
    u32 price;
    slot_t slot;     /* of its superpage; 0 unless it is promoted */
    u32 block, next; /* where its pages are; the number of another leaf that is promoted there */
    union {
        struct {
            u16 sampled; /* the first of the entries whose accessed bits were cleared */
            bool is_sampled, needs_copy;
        };
        u32 previous; /* once promoted: the number of the leaf whose `next` it is, or 0 */
    };
    bool was_promoted;
};

struct shadow_table {
    u64 *entries;
    u64 *sources;      /* 0 for an absent entry */
    const void *guest; /* the first guest entry that this table covers; NULL if direct */
    u64 origin;        /* the guest table's address; if direct, the source of entry 0 */
    u64 reserved;      /* bits that make a source invalid */
    u64 page_flags,
        copied_flags; /* a page's entry has the first, and its source's among the second */
    u64 present[PRESENT_WORDS];
    struct promotion promotion;
    struct shadow_table *next; /* another shadow of the same guest table; or the next free one */
    u64 lost_at;               /* `shadow.shootdowns` when it last lost an entry */
    u64 verified_at;           /* `shadow.epoch` then */
    u64 loaded_by;             /* the set of vCPUs whose root it is */
    u64 tagged_in;             /* those under whose tag for this root nothing is stale */
    u32 left_at;               /* `shadow.sweeps` when it last left a vCPU or SET_FULL */
    u32 role;
    slot_t first_slot;
    slot_t parent_slots; /* of all links to it, XORed: so exact while there is one */
    u32 parents;
    slot_t first_parent;      /* one of them, or 0: so two are known too */
    u32 position[TABLE_SETS]; /* in each set, from 1; 0: not a member */
    u32 resync_cost;          /* spent on resyncs since the guest last changed it */
    u32 writes;               /* trapped since a fault last passed through it */
    u16 count;                /* of present entries */
    u16 root_index;           /* just below a root: where all links to it have been */
    u8 level;
    u8 lost_sizes; /* the page_sizes that TLBs may have kept from the entries lost at `lost_at` */
    bool live, guarded;
};

/* The pool is made of aligned blocks, anywhere in memory, so that a link's address alone leads to
 * the table's record. A block has the records, then a page of entries for each table, then a page
 * of sources for each. The last block may have fewer tables. */
#define BLOCK_SIZE         (256 * KIB)
#define BLOCK_RECORD_PAGES 2
#define BLOCK_TABLES       31

_Static_assert(BLOCK_TABLES * sizeof(struct shadow_table) <= BLOCK_RECORD_PAGES * PAGE_SIZE &&
                   (BLOCK_RECORD_PAGES + 2 * BLOCK_TABLES) * PAGE_SIZE == BLOCK_SIZE,
               "the tables fill a block");

/* No table counts for less in `shadow.backlog`, since other searches go through its set too. */
#define LEAST_BACKLOG 64

struct member {
    struct shadow_table *table;
    const struct shadow_table *root; /* if not NULL, no other root leads to it */
};

/* Removal moves the last member into the gap, so iterate from the end: see for_each_member. */
struct table_set {
    struct member *member;
    u32 count;
};

/* The reverse map leads from a frame to the entries that let the guest write it, its *writers*.
 * Most frames have one in the kernel's map of memory and one in a program, so three places are
 * nearly always enough, and noting a writer never allocates. */
#define WRITER_SLOTS 3

/* One for each 4 KiB of guest memory. Nothing here is cleared when tables go: each field is checked
 * against the pool before it is believed. */
struct frame {
    /* FRAME_UNTRACKED, and the number of its first shadow if it is a guest table. Written under the
     * lock, but mmu_may_be_guarded reads it without. */
    _Atomic u32 state;
    slot_t writer[WRITER_SLOTS];
};

#define FRAME_UNTRACKED 0x80000000U

static inline u32 frame_table(const struct frame *frame)
{
    return atomic_load_explicit(&frame->state, memory_order_relaxed) & ~FRAME_UNTRACKED;
}

static inline bool frame_is_untracked(const struct frame *frame)
{
    return atomic_load_explicit(&frame->state, memory_order_relaxed) & FRAME_UNTRACKED;
}

static inline void frame_set(struct frame *frame, u32 table, bool untracked)
{
    atomic_store_explicit(&frame->state, table | (untracked ? FRAME_UNTRACKED : 0),
                          memory_order_relaxed);
}

/* One for each 2 MiB. */
struct region {
    struct frame large; /* the writers that map it whole */
    u32 guarded;        /* frames */
    u32 released_at;    /* `shadow.sweeps` when one last ceased to be */
};

/* Kernels keep what all address spaces share in the upper half of a four-level root. */
#define FIRST_GLOBAL_SLOT (TABLE_ENTRIES / 2)
#define GLOBAL_SLOTS      (TABLE_ENTRIES - FIRST_GLOBAL_SLOT)

/* For each entry of that half: the guest table that every root links there. */
struct global_slots {
    u64 table[GLOBAL_SLOTS];
    u8 claims[GLOBAL_SLOTS]; /* by different tables; after too many, nothing there is global */
};

struct shadow {
    struct spinlock lock;
    struct mmu_cpu *holder;
    struct mmu *mmu;
    struct guest_map map; /* copies, to save a load on every use */
    struct mmu_options options;

    struct shadow_table **tables;        /* by number */
    u32 capacity, used;                  /* tables from `used` up have never been handed out */
    struct shadow_table *free, *retired; /* retired ones await a flush: invariant 5 */
    u32 available;                       /* free, or never used */
    u32 retired_count, flushed_count;    /* the oldest `flushed_count` have had it */
    u32 last_evicted, next_to_charge, last_swept;
    u32 sweeps;

    struct frame *frames;
    struct region *regions;
    struct table_set set[TABLE_SETS];
    u32 backlog; /* entries of unsynchronised tables, counted as each joins and at each catch-up */
    bool upper_unsynced; /* false only if no upper table is */
    bool written_unseen; /* some vCPU is in nested mode */
    u64 epoch;           /* tables that were verified in an earlier one are not trusted */

    /* Invariant 10. */
    u64 stale;                        /* the set of vCPUs that must flush all but global pages */
    bool globals_stale;               /* all must flush those too */
    u64 shared_changes;               /* each spoils every root's tags */
    const struct shadow_table *noted; /* another change to it would add nothing to these */
    u64 shootdowns;

    u64 link_changes; /* to a link, a vCPU's root or what links prove: each spoils every path */

    u64 index_size; /* of the allocation with `tables` and the sets */

    struct superpages *superpages; /* NULL if the VM has none */
    _Atomic u64 promoted;          /* leaves; the statistics read it without the lock */

    struct global_slots global;
};

#define ROOT_TAGS      255 /* hardware PCIDs, from 1 */
#define TAGGED_ROOTS   64
#define GUEST_CONTEXTS 16

struct root_tag {
    u64 round;
    slot_t root;
    u16 tag;
};

/* Where the links lead for 2 MiB of addresses. Faults and invalidations come in runs, so each vCPU
 * remembers its last. */
struct path {
    u64 range;                  /* an address there, divided by that size */
    u64 found_at;               /* `shadow.link_changes` then */
    struct shadow_table *table; /* the lowest: a root, or the shadow of a guest table; or NULL */
    u64 kept, added; /* the links above it grant `(entry & kept) | added` of an entry's rights */
    unsigned shift;  /* its level_shift; 0 unless one of its 64-bit entries can settle a fault */
};

struct shadow_cpu {
    struct shadow_table *root[PDPTES]; /* one in a four-level format, else one per gigabyte */
    bool four_level;
    u32 root_role;
    struct path path;
    bool detached;    /* from shadow_detach to shadow_load_state */
    bool awaits_root; /* and from there to the first fault */
    u64 *pdpt;        /* a page below 4 GiB, for the processor's CR3 under PAE */
    struct root_tag tag[TAGGED_ROOTS];
    u64 tag_round; /* each begins with a flush, and uses a tag once */
    u16 last_tag;
    u64 changes_flushed;         /* `shadow.shared_changes` when this round began */
    u64 context[GUEST_CONTEXTS]; /* CR3 values for which the guest is owed no flush; or 0 */
    gva_t idle_fault;            /* the last page fault that found nothing to mend */
};
