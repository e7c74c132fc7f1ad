/* Moves a guest's pages about in the host, so that any 512 of them can share one 2 MiB block.
 *
 * Each region of the guest has a *home* block, numbered as it is, where its pages begin. A page
 * moves by changing places with another. That needs no spare memory, and leaves a program in the
 * same lines of the caches. Whoever calls the functions that move pages has quiesced every vCPU. */
#pragma once

#include "mmu/base/guest_map.h"

#define NO_BLOCK UINT32_MAX

struct gatherer {
    struct guest_map *map;
    u32 *tenant;   /* by place: the number of the guest's page that is there */
    u64 displaced; /* regions with a page away from home */
    u64 round;     /* the caller counts it up; a region notes it when one of its pages moves */
    /* After each move. `from` is the block that the page has left. */
    void (*moved)(void *context, gpa_t gpa, u32 from);
    void *context;
};

/* False, and nothing is kept, if the host has too little memory to spare. */
bool gather_create(struct gatherer *gatherer, struct guest_map *map);
void gather_destroy(struct gatherer *gatherer);

/* `pages` are numbers of the guest's pages, all RAM. Returns the block that holds just these, in
 * this order, or NO_BLOCK. It moves nothing. */
u32 gather_find(const struct guest_map *map, const u32 pages[BLOCK_PAGES]);
/* Makes that so. False, and nothing has moved, if a page is named twice. */
bool gather_pages(struct gatherer *gatherer, const u32 pages[BLOCK_PAGES]);
/* Brings one displaced region home, the cheapest. Returns its address. */
gpa_t gather_home(struct gatherer *gatherer);

/* Whether a page of this region has moved after round `round`. */
static inline bool gather_moved_since(const struct guest_map *map, u64 region, u64 round)
{
    return map->blocks[region].moved_in > round;
}
