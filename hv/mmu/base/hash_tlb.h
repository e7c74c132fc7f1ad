/* A vCPU's software TLB, for the addresses that the hypervisor itself translates: instruction
 * bytes, operands and MMIO. It obeys the guest's invalidations as a processor's TLB would. Only its
 * own vCPU uses it, so it has no lock. */
#pragma once

#include "mmu/base/walk.h"

#define HASH_TLB_BUCKETS 64
#define HASH_TLB_CHAIN   4

struct hash_tlb_entry {
    u64 gpa_offset;  /* guest-physical minus guest-virtual */
    u64 host_offset; /* as guest_map_region gives it: GUEST_NOT_RAM marks MMIO */
    u64 epoch;       /* valid while it is not behind the TLB's epoch for its kind */
    u32 denied;      /* the accesses that need a walk */
    bool global;
};

/* A chain, newest first. A tag is the address of a page with the logarithm of its size. */
struct hash_tlb_bucket {
    u64 tag[HASH_TLB_CHAIN];
    struct hash_tlb_entry entry[HASH_TLB_CHAIN];
};

struct hash_tlb {
    struct hash_tlb_bucket bucket[HASH_TLB_BUCKETS];
    u64 epoch[2];    /* of local and of global entries */
    u64 held, split; /* filters: gigabytes with any entry; with pieces of a page above 2 MiB */
    u64 forgotten;   /* likewise, where a page was invalidated; the translator clears it */
    u64 code_tag;    /* of a global page that the kernel may run, or 0: see emul_recall */
    u64 code_offset; /* its host address minus its guest-virtual one */
    bool one_entry;
};

static inline u64 hash_tlb_tag(gva_t gva, unsigned shift)
{
    return align_down(gva.addr, BIT(shift)) | shift;
}

static inline struct hash_tlb_bucket *hash_tlb_bucket(struct hash_tlb *tlb, gva_t gva,
                                                      unsigned shift)
{
    return &tlb->bucket[(gva.addr >> shift) % HASH_TLB_BUCKETS];
}

static ALWAYS_INLINE struct hash_tlb_entry *hash_tlb_find_sized(struct hash_tlb *tlb, gva_t gva,
                                                                unsigned shift)
{
    struct hash_tlb_bucket *bucket = hash_tlb_bucket(tlb, gva, shift);
    u64 tag = hash_tlb_tag(gva, shift);

#pragma GCC unroll 4
    for (unsigned link = 0; link < HASH_TLB_CHAIN; link++) {
        struct hash_tlb_entry *entry = &bucket->entry[link];

        if (bucket->tag[link] == tag)
            return entry->epoch == tlb->epoch[entry->global] ? entry : NULL;
    }
    return NULL;
}

static inline const struct hash_tlb_entry *hash_tlb_find(struct hash_tlb *tlb, gva_t gva)
{
    const struct hash_tlb_entry *entry = hash_tlb_find_sized(tlb, gva, PAGE_SHIFT);

    return entry ? entry : hash_tlb_find_sized(tlb, gva, LARGE_PAGE_SHIFT);
}

/* Code that exits is a kernel's, which is mostly in large pages. */
static inline const struct hash_tlb_entry *hash_tlb_find_code(struct hash_tlb *tlb, gva_t gva)
{
    const struct hash_tlb_entry *entry = hash_tlb_find_sized(tlb, gva, LARGE_PAGE_SHIFT);

    return entry ? entry : hash_tlb_find_sized(tlb, gva, PAGE_SHIFT);
}

static inline void hash_tlb_flush_non_global(struct hash_tlb *tlb)
{
    tlb->epoch[0]++;
}

static inline void hash_tlb_flush_all(struct hash_tlb *tlb)
{
    tlb->epoch[0]++;
    tlb->epoch[1]++;
    tlb->held = tlb->split = tlb->code_tag = 0;
}

static inline unsigned hash_tlb_filter_bit(gva_t gva)
{
    return (gva.addr >> 30 ^ gva.addr >> 42) % 64;
}

void hash_tlb_forget(struct hash_tlb *tlb, gva_t gva);

/* A guest invalidates mostly its programs' pages, and we translate mostly its kernel's. */
static inline void hash_tlb_flush_page(struct hash_tlb *tlb, gva_t gva)
{
    if (unlikely(tlb->held >> hash_tlb_filter_bit(gva) & 1))
        hash_tlb_forget(tlb, gva);
}

/* Records a successful walk that was no peek, in place of anything held for `gva`. */
void hash_tlb_insert(struct hash_tlb *tlb, const struct walker *walker, gva_t gva,
                     const struct walk *walk);
