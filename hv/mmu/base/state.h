/* The MMU's state, which both kinds of paging work on. mmu/mmu.h has the functions. */
#pragma once

#include "host/core.h"
#include "lib/spinlock.h"
#include "mmu/base/gather.h"
#include "mmu/base/options.h"
#include "mmu/base/walk.h"

/* A vendor's entry format. In every format an absent entry is 0, bit 0 means readable, bit 1
 * writable, and bit 7 marks a large page. */
struct nested_format {
    u64 table_flags;  /* of an entry that points to a table */
    u64 page_flags;   /* of an entry that maps write-back RAM with all rights */
    u64 accessed;     /* the bit that the processor sets in a used entry, or 0 if there is none */
    u64 dirty;        /* likewise, for a written page */
    u64 largest_page; /* in bytes */
};

enum nested_layout {
    NESTED_FOUR_LEVEL,
    NESTED_STDP, /* two levels of 2 MiB tables */
};

/* Every table that could be needed has a fixed place, so a split cannot fail. The tables of one
 * depth lie side by side, and form one array of entries. */
struct nested_tables {
    enum nested_layout layout;
    u64 page_size;             /* the largest that they began with */
    u64 *root, size;           /* of one allocation that holds all the tables */
    u64 *entries[WALK_LEVELS]; /* by depth */
    u64 denied_in_large;
    bool probed;          /* a vCPU is on the probe's tables in their place (probe.h) */
    u64 next_to_merge;    /* a count of regions */
    struct spinlock lock; /* for splitting and merging; taken after the shadow's */
};

/* The paging that the processor really does for one vCPU. */
struct mmu_hardware {
    bool nested;   /* EPT or NPT is on, and walks `nested_root` */
    bool shadowed; /* intercept #PF, INVLPG, INVPCID and all use of CR3 */
    bool stepping; /* `cr3` is a view's (shadow/view.h): intercept every exception */
    enum nested_layout nested_layout; /* if `nested` */
    hpa_t nested_root;
    /* If `shadowed`: CR3, and the MMU_CR0_BITS, MMU_CR4_BITS and MMU_EFER_BITS of the others.
     * If not, the processor gets the guest's own values. */
    u64 cr0, cr3, cr4, efer;
};

#define MMU_CR0_BITS  (CR0_PG | CR0_WP)
#define MMU_CR4_BITS  (CR4_PSE | CR4_PAE | CR4_PGE | CR4_PCIDE | CR4_SMEP | CR4_SMAP)
#define MMU_EFER_BITS (EFER_LME | EFER_LMA | EFER_NXE)

/* What a vCPU must do before it enters the guest. Flushes cover its ASID or VPID, in all PCIDs. */
enum mmu_duty {
    MMU_FLUSH_PAGES = 1 << 0,      /* the addresses in `flush_page` */
    MMU_FLUSH_NON_GLOBAL = 1 << 1, /* with the paging-structure caches */
    MMU_FLUSH_ALL = 1 << 2,
    MMU_FLUSH_NESTED = 1 << 3,  /* everything that came from `nested_root` */
    MMU_LOAD_CR3 = 1 << 4,      /* `hardware.cr3` changed */
    MMU_LOAD_HARDWARE = 1 << 5, /* anything in `hardware` may have changed */
    /* Between vCPUs; the vendor ignores them. */
    MMU_FLUSH_ASKED = 1 << 6, /* the addresses in `asked_page` */
    MMU_AWAITED = 1 << 7,     /* another vCPU waits until the duties have been taken */
};

#define MMU_FLUSH_PAGES_MAX 32
#define MMU_ASKED_PAGES_MAX 8

/* Events that the sampler and the profile read. They only grow. */
struct mmu_counters {
    u64 true_faults;   /* the guest's own */
    u64 hidden_faults; /* only filled the shadow */
    u64 table_writes;  /* writes to a protected page table */
    u64 mmio_faults;
    u64 cr3_loads;
    u64 invalidations;
    u64 resyncs; /* unsynchronised tables compared with the guest's */
    u64 prefetched;
    u64 tables_made, tables_dropped, evictions;
    u64 shootdowns;
    u64 hash_hits, hash_misses;
    u64 promotions, demotions; /* of superpages */
    u64 pages_moved;
    u64 promotion_cycles, restore_cycles; /* of the TSC, with every vCPU stopped */
};

struct mmu;
struct shadow;
struct shadow_cpu;
struct hash_tlb;
struct view;

struct mmu_cpu {
    struct mmu *mmu;
    unsigned index, core;
    enum paging_mode mode; /* changes only while quiesced */
    /* `walker.state` is the guest's view. Under nested paging the guest changes CR3 and more
     * unseen, so the run loop calls mmu_read_back before it relies on that. */
    struct walker walker;
    struct mmu_hardware hardware;

    _Atomic unsigned duties; /* other vCPUs add flushes */
    atomic_bool in_guest;
    atomic_bool stores_directly, new_guards; /* see mmu_begin_stores */
    unsigned flush_pages;
    gva_t flush_page[MMU_FLUSH_PAGES_MAX + MMU_ASKED_PAGES_MAX];
    _Atomic u64 asked_page[MMU_ASKED_PAGES_MAX]; /* by any vCPU: an address in the page, or 0 */

    struct mmu_counters counters;
    u64 *resync_cycles; /* if not NULL, the time of each resync is added to it */
    struct shadow_cpu *shadow;
    struct hash_tlb *hash_tlb;
};

struct mmu_settings {
    u64 memory;
    unsigned vcpus;
    struct mmu_options options;
    struct paging_limits limits;
    const struct nested_format *nested_format; /* NULL: the processor has no nested paging */
    enum nested_layout nested_layout;
    u64 nested_page;           /* 0: the largest that fits */
    u64 denied_in_large;       /* the right to execute, if large nested pages must lack it:
                                  nested/errata.h */
    bool unpaged_needs_nested; /* the processor cannot shadow a guest whose paging is off */
    bool has_pcid;
    bool keeps_pdptes; /* under nested paging the PDPTEs are registers, not read from memory */
};

struct mmu {
    struct mmu_settings settings;
    struct guest_map map;
    struct gatherer gatherer; /* all zeros if the VM has no superpages */
    struct nested_tables nested;
    struct shadow *shadow;
    struct view *view;
    u64 shadowed; /* a bit for each vCPU in shadow mode; changes only while quiesced */
    struct mmu_cpu *cpus[MAX_VCPUS];
};

static inline u64 mmu_all_cpus(const struct mmu *mmu)
{
    return BITS(mmu->settings.vcpus - 1, 0);
}

/* What a VM's mode is called: shadow, if any of its vCPUs is in that. */
static inline enum paging_mode mmu_prevailing_mode(u64 shadowed)
{
    return shadowed ? MODE_SHADOW : MODE_NESTED;
}

/* The value of `shadowed` when the whole VM is in `mode`. */
static inline u64 mmu_all_in(const struct mmu *mmu, enum paging_mode mode)
{
    return mode == MODE_SHADOW ? mmu_all_cpus(mmu) : 0;
}

/* What a review of superpages asks for, from the least urgent. */
enum superpage_need {
    NEED_NOTHING,   /* until the next switch */
    NEED_RESTORING, /* regions are displaced, and no superpage is in use */
    NEED_REVIEW,
    NEED_REVIEW_SOON,
    NEED_GATHERING,
};

enum fault_action {
    FAULT_UNDECIDED = -1, /* it takes a walk to tell; this never leaves the MMU */
    FAULT_RESUME,  /* the shadow was mended: run the instruction, or deliver the event, again */
    FAULT_INJECT,  /* the guest's own fault, with `error_code` */
    FAULT_MMIO,    /* `gpa` is not RAM: emulate the instruction */
    FAULT_EMULATE, /* emulate this write to `gpa`; if that cannot be done, call mmu_allow_write */
    FAULT_STEP,    /* emulate the instruction; if that cannot be done, step it on a view
                      (shadow/view.h) */
    FAULT_TABLE_NOT_RAM, /* the guest has a page table at `gpa`: stop it */
};

struct fault {
    gva_t gva;        /* in; unused by mmu_nested_fault */
    u32 error_code;   /* in: the processor's (nested: PF_WRITE, PF_FETCH); out: the guest's */
    bool smap_exempt; /* in: RFLAGS.AC is set, and the access is not known to be implicit */
    gpa_t gpa;        /* in for mmu_nested_fault, out for mmu_page_fault */
};

/* ---- Round each VM entry ---- */

static inline unsigned mmu_take_asked_pages(struct mmu_cpu *cpu)
{
    for (unsigned i = 0; i < MMU_ASKED_PAGES_MAX; i++)
        if (atomic_load(&cpu->asked_page[i]))
            cpu->flush_page[cpu->flush_pages++] = GVA(atomic_exchange(&cpu->asked_page[i], 0));
    return MMU_FLUSH_PAGES;
}

/* Returns the mmu_duty bits. From here to mmu_leave_guest, a core_kick must cause an exit. */
static inline unsigned mmu_enter_guest(struct mmu_cpu *cpu)
{
    atomic_store(&cpu->in_guest, true);
    if (!atomic_load(&cpu->duties))
        return 0;

    unsigned duties = atomic_exchange(&cpu->duties, 0);

    if (unlikely(duties & MMU_FLUSH_ASKED))
        duties |= mmu_take_asked_pages(cpu);
    return duties & (cpu->hardware.nested ? ~0U : ~(unsigned)MMU_FLUSH_NESTED);
}

static inline void mmu_leave_guest(struct mmu_cpu *cpu)
{
    atomic_store_explicit(&cpu->in_guest, false, memory_order_release);
    cpu->flush_pages = 0;
}

/* ---- Round the running of translated code ---- */

/* Until mmu_end_stores the vCPU may store straight into pages that were not guarded when it asked.
 * Another that guards one waits for that, so the time between is short, and no lock is taken in it.
 * True: pages have been guarded since the last call, so first forget all that mmu_may_be_guarded.
 */
static inline bool mmu_begin_stores(struct mmu_cpu *cpu)
{
    atomic_store(&cpu->stores_directly, true);
    return atomic_load(&cpu->new_guards) && atomic_exchange(&cpu->new_guards, false);
}

static inline void mmu_end_stores(struct mmu_cpu *cpu)
{
    atomic_store_explicit(&cpu->stores_directly, false, memory_order_release);
}
