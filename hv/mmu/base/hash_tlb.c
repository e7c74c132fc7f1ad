/* Fills and invalidates the software TLB. */
#include "mmu/base/hash_tlb.h"

#define STALE_EPOCH UINT64_MAX

static ALWAYS_INLINE void forget_sized(struct hash_tlb *tlb, gva_t gva, unsigned shift)
{
    struct hash_tlb_entry *entry = hash_tlb_find_sized(tlb, gva, shift);

    if (entry)
        entry->epoch = STALE_EPOCH;
}

NOINLINE void hash_tlb_forget(struct hash_tlb *tlb, gva_t gva)
{
    tlb->code_tag = 0;
    tlb->forgotten |= BIT(hash_tlb_filter_bit(gva));
    if (unlikely(tlb->split & BIT(hash_tlb_filter_bit(gva))))
        hash_tlb_flush_all(tlb);
    forget_sized(tlb, gva, PAGE_SHIFT);
    forget_sized(tlb, gva, LARGE_PAGE_SHIFT);
}

/* The link that has `tag`; failing that the head of the chain, after the others have moved down. */
static struct hash_tlb_entry *claim_link(struct hash_tlb_bucket *bucket, u64 tag)
{
    for (unsigned link = 0; link < HASH_TLB_CHAIN; link++)
        if (bucket->tag[link] == tag)
            return &bucket->entry[link];
    for (unsigned link = HASH_TLB_CHAIN - 1; link > 0; link--) {
        bucket->tag[link] = bucket->tag[link - 1];
        bucket->entry[link] = bucket->entry[link - 1];
    }
    bucket->tag[0] = tag;
    return &bucket->entry[0];
}

void hash_tlb_insert(struct hash_tlb *tlb, const struct walker *walker, gva_t gva,
                     const struct walk *walk)
{
    unsigned shift = walk->page_size == PAGE_SIZE ? PAGE_SHIFT : LARGE_PAGE_SHIFT;
    u64 leaf = walk->entry[walk->level];
    bool global = leaf & PTE_GLOBAL && walker->state.cr4 & CR4_PGE;

    if (tlb->one_entry)
        hash_tlb_flush_all(tlb);
    if (shift != PAGE_SHIFT)
        forget_sized(tlb, gva, PAGE_SHIFT);
    tlb->held |= BIT(hash_tlb_filter_bit(gva));
    if (walk->page_size > LARGE_PAGE_SIZE)
        tlb->split |= BIT(hash_tlb_filter_bit(gva));
    *claim_link(hash_tlb_bucket(tlb, gva, shift), hash_tlb_tag(gva, shift)) =
        (struct hash_tlb_entry){
            .gpa_offset = walk->gpa.addr - gva.addr,
            .host_offset = guest_map_region(walker->map, walk->gpa),
            .epoch = tlb->epoch[global],
            .denied = walk_denied(walker, walk->rights) | (leaf & PTE_DIRTY ? 0 : ACCESSES_WRITE),
            .global = global,
        };
}
