/* Finds the way round the data in table.h. Every fault comes through here, so all of it is inline.
 */
#pragma once

#include "mmu/shadow/table.h"

/* The body may remove any members. One may then be visited twice, but none is missed. */
#define for_each_member(table, set)                                                                \
    for (u32 position_ = (set)->count; (position_ = MIN(position_, (set)->count)) &&               \
                                       ((table) = (set)->member[--position_].table);)

#define for_each_entry(index, table)                                                               \
    for (unsigned word_ = 0, bit_ = 0; word_ < PRESENT_WORDS; word_++)                             \
        for_each_bit (bit_, (table)->present[word_])                                               \
            if ((index) = word_ * 64 + bit_, true)

/* No vCPU waits for this lock while it counts as being in the guest. So the holder can make a
 * shootdown, which waits only for those that are, with no risk of deadlock. */
static inline struct shadow *shadow_lock(struct mmu_cpu *cpu)
{
    struct shadow *shadow = cpu->mmu->shadow;

    spin_lock(&shadow->lock);
    shadow->holder = cpu;
    return shadow;
}

static inline void shadow_unlock(struct shadow *shadow)
{
    spin_unlock(&shadow->lock);
}

static inline bool shadow_uses(const struct shadow *shadow, enum mmu_technique technique)
{
    return mmu_uses(&shadow->options, technique);
}

static inline struct shadow_table *table_of_slot(const struct shadow *shadow, slot_t slot)
{
    return shadow->tables[slot / TABLE_ENTRIES];
}

static inline u64 *entry_of_slot(const struct shadow *shadow, slot_t slot)
{
    return &table_of_slot(shadow, slot)->entries[slot % TABLE_ENTRIES];
}

static inline bool entry_is_link(unsigned level, u64 entry)
{
    return level > 1 && (entry & (PTE_PRESENT | PTE_LARGE)) == PTE_PRESENT;
}

/* For an upper entry: whether it is a link, and not to a direct table. */
static inline bool entry_leads_to_shadow(u64 entry)
{
    return !((entry - PTE_PRESENT) & (PTE_PRESENT | PTE_LARGE | SHADOW_TO_DIRECT));
}

static inline struct shadow_table *table_below(u64 link)
{
    struct shadow_table *records = hpa_to_pointer(HPA(align_down(link & PTE_ADDRESS, BLOCK_SIZE)));

    return &records[link % BLOCK_SIZE / PAGE_SIZE - BLOCK_RECORD_PAGES];
}

/* The first shadow of the guest table at `gpa`, which is RAM; NULL if it has none. */
static inline struct shadow_table *shadows_of(const struct shadow *shadow, u64 gpa)
{
    u32 number = frame_table(&shadow->frames[gpa / PAGE_SIZE]);

    return likely(!number) ? NULL : shadow->tables[number];
}

static inline bool frame_is_guarded(const struct shadow *shadow, u64 gpa)
{
    const struct shadow_table *table = shadows_of(shadow, gpa);

    return table && table->guarded;
}

/* Whether any frame in these 2 MiB is. */
static inline bool region_is_guarded(const struct shadow *shadow, u64 gpa)
{
    return shadow->regions[gpa / LARGE_PAGE_SIZE].guarded;
}

/* Whether its guard, if it has one, proves that it is current: invariant 9. */
static inline bool table_is_trusted(const struct shadow *shadow, const struct shadow_table *table)
{
    return !shadow->written_unseen && (table->verified_at == shadow->epoch || !table->guest);
}

static inline struct shadow_table *root_for(const struct shadow_cpu *cpu, u64 address)
{
    return cpu->root[cpu->four_level ? 0 : (u32)address >> 30];
}
