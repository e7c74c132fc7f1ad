/* Makes, finds and drops shadow tables. */
#include "mmu/shadow/internal.h"

#include "host/panic.h"

struct shadow_table *table_find(const struct shadow *shadow, u64 gpa, u32 role)
{
    struct shadow_table *table =
        likely(gpa / LARGE_PAGE_SIZE < shadow->map.regions) ? shadows_of(shadow, gpa) : NULL;

    while (table && unlikely(table->role != role))
        table = table->next;
    return table;
}

NOINLINE void table_follow_links(const struct shadow *shadow, struct shadow_cpu *own, u64 address)
{
    struct shadow_table *table = root_for(own, address);
    u64 in_all = ~UINT64_C(0), in_any = 0;

    while (table && table->level > 1) {
        u64 link = entry_load(&table->entries[level_index(address, table->level)]);

        if (!entry_leads_to_shadow(link))
            break;
        in_all &= link;
        in_any |= link;
        table = table_below(link);
    }

    bool settles = table && !(table->role & (ROLES_WITH_ODD_SOURCES | ROLE_NO_WP)) &&
                   !shadow->upper_unsynced && !shadow->written_unseen;

    own->path = (struct path){address / LARGE_PAGE_SIZE,
                              shadow->link_changes,
                              table,
                              .kept = in_all | PTE_NO_EXECUTE,
                              .added = in_any & PTE_NO_EXECUTE,
                              .shift = settles ? level_shift(table->level) : 0};
}

static void set_first_shadow(struct shadow *shadow, u64 gpa, const struct shadow_table *table)
{
    struct frame *frame = &shadow->frames[gpa / PAGE_SIZE];

    frame_set(frame, table ? table->first_slot / TABLE_ENTRIES : 0, frame_is_untracked(frame));
}

/* A half of a 32-bit leaf has 512 entries; a quarter of a directory has 256, each shadowed twice.
 */
static u64 part_offset(u32 role)
{
    u64 part = (role & ROLE_PART) >> ROLE_PART_SHIFT;

    return part * ((role & ROLE_LEVEL) == 1 ? PAGE_SIZE / 2 : PAGE_SIZE / 4);
}

/* Invariant 2: all shadows of one guest table are guarded, or none is. An upper table is guarded
 * before any entry is made from it, so no write can slip in between. A new leaf starts
 * unsynchronised, which spares a shootdown: the guest is probably still filling it. */
static void join_shadows(struct shadow *shadow, struct shadow_table *table)
{
    struct shadow_table *others = shadows_of(shadow, table->origin);

    table->guest = hpa_to_pointer(HPA(table->origin + part_offset(table->role) +
                                      guest_map_offset(&shadow->map, GPA(table->origin))));
    table->next = others;
    table->guarded = others && others->guarded;
    set_first_shadow(shadow, table->origin, table);
    if (table->guarded)
        return;
    set_add(shadow, SET_UNSYNCED, table);
    shadow->backlog += LEAST_BACKLOG;
    if (table->level > 1 || !shadow_uses(shadow, MMU_UNSYNC)) {
        sync_begin_guarding(shadow, table);
        sync_finish_guarding(shadow);
    }
}

static void leave_shadows(struct shadow *shadow, struct shadow_table *table)
{
    struct shadow_table *before = shadows_of(shadow, table->origin);

    if (before == table) {
        set_first_shadow(shadow, table->origin, table->next);
        if (!table->next && table->guarded)
            unguard_frame(shadow, table->origin);
        return;
    }
    while (before->next != table)
        before = before->next;
    before->next = table->next;
}

/* Guarding the new table compares other shadows with the guest's, and may drop some. A caller that
 * holds a table across this call must test afterwards that it is still `live`. */
NOINLINE struct shadow_table *table_make(struct shadow *shadow, u64 origin, u32 role)
{
    struct shadow_table *table = pool_take(shadow);

    table->role = role;
    table->level = role & ROLE_LEVEL;
    table->origin = origin;
    table->guest = NULL;
    table->reserved = role & ROLE_DIRECT ? 0 : shadow->holder->walker.reserved[table->level];
    entry_choose_flags(shadow, table);
    if (!(role & ROLE_DIRECT))
        join_shadows(shadow, table);
    /* Invariant 8: TLBs may hold global pages from an earlier shadow of the same guest table, which
     * another root linked. Guarding has flushed them, unless the frame was guarded already. */
    if (role & ROLE_GLOBAL && table->level == WALK_LEVELS - 1 && table->next)
        pool_shootdown(shadow);
    return table;
}

bool table_is_droppable(const struct shadow_table *table)
{
    return !table->loaded_by && table->parents <= 1;
}

/* The link to a table is cut before the table is emptied and retired. So once the next shootdown
 * has removed the cached copies of that link, nothing leads there (invariant 5). */
NOINLINE void table_drop(struct shadow *shadow, struct shadow_table *table)
{
    unsigned index;

    ASSERT(table_is_droppable(table));
    if (table->parents) { /* losing its last link brings it back here */
        entry_clear(shadow, table_of_slot(shadow, table->parent_slots),
                    table->parent_slots % TABLE_ENTRIES);
        return;
    }
    /* Children may have other parents, so each link is cut properly. A leaf's entries are only
     * wiped: the reverse map checks what it names (invariant 4). */
    if (table->level > 1) {
        for_each_entry (index, table)
            entry_clear(shadow, table, index);
    }
    if (table->guest)
        leave_shadows(shadow, table);
    pool_retire(shadow, table);
}

/* Only a table's last parent is known, so the others are cut as the search finds them. */
void table_search_and_drop(struct shadow *shadow, struct shadow_table *table)
{
    for (u32 number = 1; number < shadow->used && table->parents > 1; number++) {
        struct shadow_table *above = shadow->tables[number];
        unsigned index;

        if (!above->live || above->level != table->level + 1)
            continue;
        for_each_entry (index, above) {
            u64 entry = entry_load(&above->entries[index]);

            if (table->parents > 1 && entry_is_link(above->level, entry) &&
                table_below(entry) == table)
                entry_clear(shadow, above, index);
        }
    }
    table_drop(shadow, table);
}

/* An empty table is most likely being torn down. Dropping it now ends its guard before the guest
 * uses the page for something else. */
void table_prune(struct shadow *shadow, struct shadow_table *table)
{
    while (table->live && !table->count && table->parents == 1 &&
           shadow_uses(shadow, MMU_RECLAIM)) {
        struct shadow_table *parent = table_of_slot(shadow, table->parent_slots);

        table_drop(shadow, table);
        table = parent;
    }
}
