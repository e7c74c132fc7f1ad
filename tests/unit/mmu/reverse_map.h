/* From a host address that a fake processor has reached to the guest's page that is there now. */
#pragma once

#include "mmu/base/state.h"
#include "unit.h"

static inline u64 reverse_map(const struct mmu *mmu, u64 hpa)
{
    const struct guest_map *map = &mmu->map;
    u64 block_address = align_down(hpa, LARGE_PAGE_SIZE), offset = hpa % LARGE_PAGE_SIZE;

    for (u64 block = 0; block < map->regions; block++) {
        u64 gpa = block * LARGE_PAGE_SIZE + offset;

        if (!map->blocks && gpa + map->offset[block] == hpa)
            return gpa;
        if (map->blocks && map->blocks[block].address == block_address) {
            gpa = mmu->gatherer.tenant[gpa / PAGE_SIZE] * PAGE_SIZE + hpa % PAGE_SIZE;
            if (guest_map_pointer(map, GPA(gpa)) == hpa_to_pointer(HPA(hpa)))
                return gpa;
        }
    }
    fail_msg("the guest reached host address %#lx, where it has no page", hpa);
    return 0;
}
