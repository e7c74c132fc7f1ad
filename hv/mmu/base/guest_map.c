/* Backs a VM's RAM with host memory, and copies to and from it. */
#include "mmu/base/guest_map.h"

#include "lib/string.h"

/* Backs as much as it can of `size` bytes at `start` with one extent, and returns how much. */
static u64 back_extent(struct guest_map *map, u64 start, u64 size, unsigned where)
{
    for (; size; size = align_down(size / 2, size >= 2 * GIB ? GIB : LARGE_PAGE_SIZE)) {
        void *extent = NULL;

        if (size >= GIB && start % GIB == 0)
            extent = memory_alloc(size, GIB, where);
        if (!extent)
            extent = memory_alloc(size, LARGE_PAGE_SIZE, where);
        if (!extent)
            continue;
        for (u64 at = start; at < start + size; at += LARGE_PAGE_SIZE)
            map->offset[at >> LARGE_PAGE_SHIFT] = pointer_to_hpa(extent).addr - start;
        break;
    }
    return size;
}

/* Several extents on the VM's own NUMA node are better than one on another. */
static bool back_range(struct guest_map *map, u64 start, u64 size)
{
    while (size) {
        bool fits_nearby = size <= memory_free_large(MEMORY_NEARBY);
        u64 backed = fits_nearby ? back_extent(map, start, size, MEMORY_NEARBY) : 0;

        if (!backed)
            backed = back_extent(map, start, size, MEMORY_ANYWHERE);
        if (!backed)
            return false;
        start += backed;
        size -= backed;
    }
    return true;
}

bool guest_map_create(struct guest_map *map, u64 size, struct error *error)
{
    u64 available = memory_free_large(MEMORY_ANYWHERE);

    *map = (struct guest_map){.low_size = MIN(size, GUEST_HOLE_START)};
    map->high_size = size - map->low_size;
    map->regions = (map->high_size ? GUEST_HIGH_START + map->high_size : size) >> LARGE_PAGE_SHIFT;
    if (size <= available)
        map->offset = memory_alloc(map->regions * sizeof(u64), PAGE_SIZE, MEMORY_ANYWHERE);
    if (map->offset) {
        for (u64 region = 0; region < map->regions; region++)
            map->offset[region] = GUEST_NOT_RAM;
        if (back_range(map, 0, map->low_size) && back_range(map, GUEST_HIGH_START, map->high_size))
            return true;
    }
    guest_map_destroy(map);
    return fail(
        error, "no_memory",
        "too little memory: the guest needs %lu MiB in whole 2 MiB pages, and more for "
        "its page tables; of the host's %lu MiB free, %lu MiB are in such pages; lower `memory`",
        size / MIB, memory_free_bytes() / MIB, available / MIB);
}

void guest_map_destroy(struct guest_map *map)
{
    if (map->offset) {
        for (u64 region = 0; region < map->regions; region++)
            memory_free(guest_map_pointer(map, GPA(region << LARGE_PAGE_SHIFT)), LARGE_PAGE_SIZE);
        memory_free(map->offset, map->regions * sizeof(u64));
    }
    *map = (struct guest_map){0};
}

bool guest_map_contains(const struct guest_map *map, gpa_t gpa, u64 size)
{
    bool high = gpa.addr >= GUEST_HIGH_START;
    u64 offset = high ? gpa.addr - GUEST_HIGH_START : gpa.addr;
    u64 limit = high ? map->high_size : map->low_size;

    return offset <= limit && size <= limit - offset;
}

/* Page by page, since the host's pages need not be adjacent. NULL stands for the guest's side. */
static bool copy(const struct guest_map *map, gpa_t gpa, u8 *to, const u8 *from, u64 size)
{
    if (!guest_map_contains(map, gpa, size))
        return false;
    for (u64 done = 0, piece; done < size; done += piece) {
        u64 at = gpa.addr + done;
        u8 *guest = hpa_to_pointer(HPA(at + guest_map_offset(map, GPA(at))));

        piece = MIN(size - done, PAGE_SIZE - at % PAGE_SIZE);
        memcpy(to ? to + done : guest, from ? from + done : guest, piece);
    }
    return true;
}

bool guest_map_read(const struct guest_map *map, gpa_t gpa, void *to, u64 size)
{
    return copy(map, gpa, to, NULL, size);
}

bool guest_map_write(const struct guest_map *map, gpa_t gpa, const void *from, u64 size)
{
    return copy(map, gpa, NULL, from, size);
}
