/* Gathers hot ranges, and keeps the shadow tables in step with the pages that move. Every vCPU is
 * quiesced. */
#include "mmu/shadow/superpage.h"

/* The ranges of a pause share one quiesce and one search of the pool. But the pause must be short,
 * and a small step in the copying of the whole heap. */
#define RANGES_PER_PAUSE 16
#define HEAP_PART        8

void move_note_page(struct shadow *shadow, gpa_t gpa, u32 from)
{
    const u8 *page = guest_map_pointer(&shadow->map, gpa);

    superpage_demote_block(shadow, from);
    for (struct shadow_table *table = shadows_of(shadow, gpa.addr); table; table = table->next)
        table->guest = page + (uintptr_t)table->guest % PAGE_SIZE;
}

/* The reverse map goes by the guest's addresses, so it stays right. */
static void follow_small_pages(const struct shadow *shadow, struct shadow_table *leaf, u64 round)
{
    unsigned index;

    for_each_entry (index, leaf) {
        u64 page = (leaf->sources[index] & PTE_ADDRESS) / PAGE_SIZE;

        if (gather_moved_since(&shadow->map, page / BLOCK_PAGES, round))
            entry_store(&leaf->entries[index],
                        (entry_load(&leaf->entries[index]) & ~PTE_ADDRESS) |
                            guest_map_place(&shadow->map, shadow->map.place[page]).addr);
    }
}

/* A large page of the guest's needs pieces while its region is displaced. The sweep merges them. */
static void follow_large_pages(struct shadow *shadow, struct shadow_table *directory, u64 round)
{
    unsigned index;

    for_each_entry (index, directory) {
        u64 source = directory->sources[index], region = (source & PTE_ADDRESS) / LARGE_PAGE_SIZE;

        if (source & entry_load(&directory->entries[index]) & PTE_LARGE &&
            gather_moved_since(&shadow->map, region, round))
            entry_clear(shadow, directory, index);
    }
}

/* The reverse map does not name read-only entries, so all are searched. */
void move_follow(struct shadow *shadow, u64 round)
{
    for (u32 number = 1; number < shadow->used; number++) {
        struct shadow_table *table = shadow->tables[number];

        if (table->level == 1 && table->count)
            follow_small_pages(shadow, table, round);
        else if (table->level == 2)
            follow_large_pages(shadow, table, round);
    }
}

/* Those that are half due come along, the hottest first. */
static struct shadow_table *next_due(const struct shadow *shadow)
{
    struct shadow_table *table, *hottest = NULL;

    for_each_member (table, &shadow->set[SET_FULL]) {
        if (heat_is_due(shadow, 2 * table->promotion.heat, shadow->superpages->copy_price) &&
            (!hottest || table->promotion.heat > hottest->promotion.heat))
            hottest = table;
    }
    return hottest;
}

/* Memory that is shared at two alignments would otherwise be copied to and fro. A superpage over a
 * whole region cost no copy, and may go: a kernel's map of memory has some, over any pages at all.
 * So may one that has not been used since a stay in nested mode, in which its process may have
 * ended. */
static bool would_undo_a_copy(const struct shadow *shadow)
{
    const struct guest_map *map = &shadow->map;

    for (unsigned i = 0; i < BLOCK_PAGES; i++) {
        u32 page = shadow->superpages->pages[i];
        const struct shadow_table *on = superpage_on(shadow, map->place[page] / BLOCK_PAGES);

        if (on && map->blocks[page / BLOCK_PAGES].strays &&
            (shadow->written_unseen || on->verified_at == shadow->epoch))
            return true;
    }
    return false;
}

/* Returns whether it copied the range. */
static bool gather_leaf(struct shadow *shadow, struct gatherer *gatherer, struct shadow_table *leaf)
{
    return superpage_read(shadow, leaf) && !superpage_promote(shadow, leaf, REMAP_PRICE) &&
           !would_undo_a_copy(shadow) && gather_pages(gatherer, shadow->superpages->pages) &&
           superpage_promote(shadow, leaf, shadow->superpages->copy_price);
}

/* All are guarded before any page moves: guarding knows a writer by the place that it maps. */
unsigned move_gather(struct shadow *shadow, struct gatherer *gatherer)
{
    struct shadow_table *chosen[RANGES_PER_PAUSE];
    unsigned most = MIN(2 + shadow->set[SET_FULL].count / HEAP_PART, RANGES_PER_PAUSE);
    unsigned count = 0, copied = 0;

    while (count < most && (chosen[count] = next_due(shadow))) {
        set_remove(shadow, SET_FULL, chosen[count]);
        superpage_prepare(shadow, chosen[count++]);
    }
    for (unsigned i = 0; i < count; i++) {
        copied += chosen[i]->guarded && gather_leaf(shadow, gatherer, chosen[i]);
        heat_give_up(shadow, chosen[i]);
    }
    return copied;
}
