/* Shadow superpages: one large entry in a directory stands for a whole leaf of the guest's.
 *
 * The leaf keeps its shadow, empty and guarded, and the large entry counts as the link to it. So
 * the rest of the shadow MMU sees a leaf like any other, but for these invariants:
 *
 * 11. A promoted leaf is guarded, and whatever may change the guest's table demotes it. Where
 *     guards prove nothing (invariant 9), its superpage is compared as its entries would be.
 * 12. Its 512 guest entries are in use and give the same rights, and their pages fill one block in
 *     order. None of those pages is guarded.
 *
 * The caller of each function holds the shadow lock. */
#pragma once

#include "mmu/base/gather.h"
#include "mmu/shadow/internal.h"

/* Prices and times are in cycles of the TSC. */
struct superpages {
    u64 now;        /* at the last review */
    u64 copy_price; /* of gathering and promoting one range */
    u64 miss_price;
    u64 waste;   /* spent of late on superpages that went before they had repaid it */
    u32 running; /* vCPUs, at the last review */
    u32 next_sampled;
    u32 pages[BLOCK_PAGES]; /* of the range that was read last... */
    u64 rights;             /* ...and their rights */
    u32 first_on[];         /* by block: the number of a leaf promoted there, or 0 */
};

/* What a leaf's guest entry allows, in the bits of a shadow entry (invariant 1). */
static inline u64 superpage_rights(u64 source)
{
    return (source & (PTE_USER | PTE_NO_EXECUTE)) |
           (source & PTE_DIRTY ? source & PTE_WRITABLE : 0);
}

/* ---- promote.c ---- */

/* As far as its shadow says. */
bool superpage_is_eligible(const struct shadow_table *leaf);
/* Guards the leaf, so that its entries stay as they are. False if it cannot be promoted. */
bool superpage_prepare(struct shadow *shadow, struct shadow_table *leaf);
/* After that: fills in `pages` and `rights`. False if the entries do not allow a superpage. */
bool superpage_read(struct shadow *shadow, const struct shadow_table *leaf);
/* After that. False if the pages are not gathered. `price` is what it must repay. */
bool superpage_promote(struct shadow *shadow, struct shadow_table *leaf, u64 price);
/* All three, if the pages seem to be gathered already. */
bool superpage_try(struct shadow *shadow, struct shadow_table *leaf);
/* One of the leaves that are promoted on `block`, or NULL. */
struct shadow_table *superpage_on(const struct shadow *shadow, u32 block);
void superpage_demote_block(struct shadow *shadow, u32 block);

/* ---- heat.c ---- */

/* The price of a promotion that needs no copy, with its demotion: shootdowns and a refill. */
#define REMAP_PRICE UINT64_C(32768)

/* Whether a leaf's misses have cost enough to try a promotion at this price. */
bool heat_is_due(const struct shadow *shadow, u64 heat, u64 price);
/* Whether a range that needs no copy may be promoted before anything is known of its heat. */
bool heat_is_trusted(const struct shadow *shadow);
void heat_note_promotion(struct shadow *shadow, struct shadow_table *leaf, u64 price);
void heat_note_demotion(struct shadow *shadow, struct shadow_table *leaf);
/* Returns what that pause cost all the vCPUs. */
u64 heat_note_copies(struct superpages *superpages, unsigned ranges, u64 cycles);
void heat_give_up(struct shadow *shadow, struct shadow_table *leaf);
enum superpage_need heat_review(struct shadow *shadow, u64 now);

/* ---- move.c ---- */

/* Gathers and promotes some of the leaves that are due. Returns how many it had to copy. */
unsigned move_gather(struct shadow *shadow, struct gatherer *gatherer);
/* At once, for each page that moves. `from` is the block that it has left. */
void move_note_page(struct shadow *shadow, gpa_t gpa, u32 from);
/* For all that have moved after `round`, before anything else uses the shadow tables. */
void move_follow(struct shadow *shadow, u64 round);
