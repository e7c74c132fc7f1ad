/* The guest-physical map: where a VM's RAM lies in the host. Only gather.c changes it. */
#pragma once

#include "host/memory.h"
#include "lib/error.h"

/* RAM starts at 0. What does not fit below the device hole continues at 4 GiB. */
#define GUEST_HOLE_START (3 * GIB)
#define GUEST_HIGH_START (4 * GIB)

#define GUEST_NOT_RAM   UINT64_C(1)
#define GUEST_DISPLACED UINT64_C(2)

/* A block is an aligned 2 MiB of the host. Page `i` of block `b` is *place* b * BLOCK_PAGES + i. */
#define BLOCK_PAGES 512U

struct guest_block {
    u64 address;
    /* Of the region whose home it is. */
    u32 strays;   /* pages that are not at home */
    u64 moved_in; /* see gather_moved_since */
};

/* A region is an aligned 2 MiB of guest-physical space: all RAM or none. It fills one block in
 * order, unless it is *displaced*; then each of its pages has a place of its own. */
struct guest_map {
    u64 low_size, high_size;
    u64 regions;
    /* Per region: host address minus guest address, GUEST_NOT_RAM or GUEST_DISPLACED. */
    u64 *offset;
    /* NULL if pages never move. */
    struct guest_block *blocks;
    u32 *place; /* per page */
};

/* Allocates `size` bytes, a multiple of 2 MiB, of zeroed RAM in the largest extents there are. */
bool guest_map_create(struct guest_map *map, u64 size, struct error *error);
void guest_map_destroy(struct guest_map *map);

/* The `offset` of the region that holds `gpa`. */
static inline u64 guest_map_region(const struct guest_map *map, gpa_t gpa)
{
    u64 region = gpa.addr >> LARGE_PAGE_SHIFT;

    return likely(region < map->regions) ? map->offset[region] : GUEST_NOT_RAM;
}

/* Whether that is a real offset, which one large page can use. */
static inline bool guest_map_is_whole(u64 region_offset)
{
    return !(region_offset & (GUEST_NOT_RAM | GUEST_DISPLACED));
}

static inline hpa_t guest_map_place(const struct guest_map *map, u32 place)
{
    return HPA(map->blocks[place / BLOCK_PAGES].address + place % BLOCK_PAGES * PAGE_SIZE);
}

/* Host address minus guest address for the 4 KiB page at `gpa`, or GUEST_NOT_RAM. */
static inline u64 guest_map_offset(const struct guest_map *map, gpa_t gpa)
{
    u64 offset = guest_map_region(map, gpa), page = gpa.addr / PAGE_SIZE;

    return likely(offset != GUEST_DISPLACED)
               ? offset
               : guest_map_place(map, map->place[page]).addr - page * PAGE_SIZE;
}

/* NULL if `gpa` is not RAM. Before the guest runs, it is good to the end of its region. Afterwards
 * it is good to the end of its page, and until the vCPUs are next quiesced; and a write must go
 * through mmu_write_physical instead, because any page may be a page table. */
static inline void *guest_map_pointer(const struct guest_map *map, gpa_t gpa)
{
    u64 offset = guest_map_offset(map, gpa);

    return unlikely(offset == GUEST_NOT_RAM) ? NULL : hpa_to_pointer(HPA(gpa.addr + offset));
}

/* These copy nothing and return false unless the whole range is RAM. */
bool guest_map_contains(const struct guest_map *map, gpa_t gpa, u64 size);
bool guest_map_read(const struct guest_map *map, gpa_t gpa, void *to, u64 size);
bool guest_map_write(const struct guest_map *map, gpa_t gpa, const void *from, u64 size);
