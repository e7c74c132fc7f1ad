/* Chooses where pages go, and exchanges them. */
#include "mmu/base/gather.h"

#define SEEN        BIT(31)   /* in a place, while looking for a page that is named twice */
#define SPARE_BYTES (4 * MIB) /* left to the host, for the rest of the VM */
#define LINE_WORDS  8

/* ---- Memory ---- */

static u64 index_size(const struct guest_map *map)
{
    return map->regions * (sizeof(struct guest_block) + sizeof(u32) * 2 * BLOCK_PAGES);
}

bool gather_create(struct gatherer *gatherer, struct guest_map *map)
{
    u64 places = map->regions * BLOCK_PAGES;

    if (places > SEEN || memory_free_large(MEMORY_ANYWHERE) < index_size(map) + SPARE_BYTES)
        return false;
    map->blocks = memory_alloc(index_size(map), PAGE_SIZE, MEMORY_ANYWHERE);
    if (!map->blocks)
        return false;
    map->place = (u32 *)(map->blocks + map->regions);
    *gatherer = (struct gatherer){map, .tenant = map->place + places};
    for (u64 region = 0; region < map->regions; region++)
        map->blocks[region].address = region * LARGE_PAGE_SIZE + map->offset[region];
    for (u32 place = 0; place < places; place++)
        map->place[place] = gatherer->tenant[place] = place;
    return true;
}

static void set_displaced(struct gatherer *gatherer, u64 region, bool displaced)
{
    const struct guest_map *map = gatherer->map;

    gatherer->displaced -= map->offset[region] == GUEST_DISPLACED;
    gatherer->displaced += displaced;
    map->offset[region] =
        displaced ? GUEST_DISPLACED : map->blocks[region].address - region * LARGE_PAGE_SIZE;
}

/* It leaves the map naming the homes, for guest_map_destroy. */
void gather_destroy(struct gatherer *gatherer)
{
    struct guest_map *map = gatherer->map;

    if (!map)
        return;
    for (u64 region = 0; region < map->regions; region++)
        if (map->blocks[region].strays)
            set_displaced(gatherer, region, false);
    memory_free(map->blocks, index_size(map));
    map->blocks = NULL;
    map->place = NULL;
    *gatherer = (struct gatherer){0};
}

/* ---- Moving ---- */

static u64 *words_at(const struct guest_map *map, u32 place)
{
    return hpa_to_pointer(guest_map_place(map, place));
}

/* A processor's own prefetchers stop at the end of a page, so the next two are asked for here. */
static void exchange(u64 *one, u64 *other, const u64 *next_one, const u64 *next_other)
{
    for (u64 line = 0; line < PAGE_SIZE / sizeof(u64); line += LINE_WORDS) {
        __builtin_prefetch(next_one + line);
        __builtin_prefetch(next_other + line);
#pragma GCC unroll 8
        for (u64 i = 0; i < LINE_WORDS; i++) {
            u64 word = one[line + i];

            one[line + i] = other[line + i];
            other[line + i] = word;
        }
    }
}

static void note_move(struct gatherer *gatherer, u32 page, u32 from, u32 to)
{
    struct guest_block *home = &gatherer->map->blocks[page / BLOCK_PAGES];

    gatherer->map->place[page] = to;
    gatherer->tenant[to] = page;
    home->strays += (from == page) - (to == page);
    home->moved_in = gatherer->round;
    set_displaced(gatherer, page / BLOCK_PAGES, home->strays);
    gatherer->moved(gatherer->context, GPA((u64)page * PAGE_SIZE), from / BLOCK_PAGES);
}

static void fill_block(struct gatherer *gatherer, u32 block, const u32 pages[BLOCK_PAGES])
{
    const struct guest_map *map = gatherer->map;

    for (u32 i = 0, first = block * BLOCK_PAGES; i < BLOCK_PAGES; i++) {
        u32 from = map->place[pages[i]], to = first + i, next = (i + 1) % BLOCK_PAGES;

        if (from == to)
            continue;
        exchange(words_at(map, from), words_at(map, to), words_at(map, map->place[pages[next]]),
                 words_at(map, first + next));
        note_move(gatherer, gatherer->tenant[to], to, from);
        note_move(gatherer, pages[i], from, to);
    }
}

u32 gather_find(const struct guest_map *map, const u32 pages[BLOCK_PAGES])
{
    u32 block = map->place[pages[0]] / BLOCK_PAGES;

    for (u32 i = 0; i < BLOCK_PAGES; i++)
        if (map->place[pages[i]] != block * BLOCK_PAGES + i)
            return NO_BLOCK;
    return block;
}

static bool are_distinct(const struct guest_map *map, const u32 pages[BLOCK_PAGES])
{
    unsigned seen = 0;

    while (seen < BLOCK_PAGES && !(map->place[pages[seen]] & SEEN))
        map->place[pages[seen++]] |= SEEN;
    for (unsigned i = 0; i < seen; i++)
        map->place[pages[i]] &= ~SEEN;
    return seen == BLOCK_PAGES;
}

/* The one that has most of the pages, if any has; by Boyer and Moore's vote. */
static u32 choose_block(const struct guest_map *map, const u32 pages[BLOCK_PAGES])
{
    u32 usual = 0, lead = 0;

    for (unsigned i = 0; i < BLOCK_PAGES; i++) {
        u32 block = map->place[pages[i]] / BLOCK_PAGES;

        usual = lead ? usual : block;
        lead += usual == block ? 1 : -1;
    }
    return usual;
}

bool gather_pages(struct gatherer *gatherer, const u32 pages[BLOCK_PAGES])
{
    if (!are_distinct(gatherer->map, pages))
        return false;
    fill_block(gatherer, choose_block(gatherer->map, pages), pages);
    return true;
}

/* A region at home fills its block, so no other that goes home disturbs it. */
gpa_t gather_home(struct gatherer *gatherer)
{
    const struct guest_map *map = gatherer->map;
    u32 pages[BLOCK_PAGES], best = 0, fewest = UINT32_MAX;

    for (u32 region = 0; region < map->regions; region++) {
        if (map->blocks[region].strays && map->blocks[region].strays < fewest) {
            fewest = map->blocks[region].strays;
            best = region;
        }
    }
    for (u32 i = 0; i < BLOCK_PAGES; i++)
        pages[i] = best * BLOCK_PAGES + i;
    fill_block(gatherer, best, pages);
    return GPA(best * LARGE_PAGE_SIZE);
}
