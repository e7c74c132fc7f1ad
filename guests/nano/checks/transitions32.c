/* Changes among no paging, two-level paging and PAE. Every check of the 32-bit half also makes the
 * trip from long mode and back. */
#include "check.h"

#define PDPT_OFFSET 0x800

CHECK(paging, off_and_on)
{
    for (unsigned i = 0; i < 6; i++) {
        word frame = map_new(WINDOW, PTE_DATA | PTE_GLOBAL);

        check_case = i;
        SET(cr0, CR0_PG);
        SET(cr4, CR4_PGE);
        EXPECT(peek(WINDOW), frame);
        CLEAR(cr0, CR0_PG);
        EXPECT(READ(cr3), space.root);
        EXPECT(peek(frame), frame);
        if (i % 2)
            entry_write(entry_for(WINDOW, DIRECTORY), 0);
    }
}

/* With paging off, CR0.WP, SMEP and SMAP protect nothing. */
CHECK_IN(BIT(TWO_LEVEL), paging, off)
{
    word frame = frame_tagged();

    CLEAR(cr0, CR0_PG);
    SET(cr4, (has(FEATURE_SMEP) ? CR4_SMEP : 0) | (has(FEATURE_SMAP) ? CR4_SMAP : 0));
    EXPECT(touch(frame, PF_FETCH, 0).ax, frame);
    EXPECT(touch(frame, PF_FETCH | PF_USER, 0).ax, frame);
    EXPECT(touch(frame, PF_WRITE, 0).vector, VECTOR_DONE);
    EXPECT(touch(frame, 0, 0).ax, frame);
    EXPECT(READ(cr0) & CR0_PG, 0);
    EXPECT_TRUE(peek(LAPIC + 0x30) + 1 > 1);
}

/* Two-level paging ignores bits 11:5 of CR3, so one value can name a table of each format. */
CHECK_IN(BIT(PAE), paging, pae_toggled_live)
{
    struct space spaces[2];

    spaces[1] = space;
    CLEAR(cr0, CR0_PG);
    space_create(TWO_LEVEL);
    spaces[0] = space;
    for (word at = 0; at < 32; at += 4)
        poke(space.root + PDPT_OFFSET + at, peek(spaces[1].root + at) & ~PTE_ACCESSED);
    space_load();
    WRITE(cr3, space.root + PDPT_OFFSET);
    for (unsigned i = 1; i < 8; i++) {
        space = spaces[i % 2];

        word frame = map_new(WINDOW, PTE_DATA);

        check_case = i;
        WRITE(cr4, READ(cr4) ^ CR4_PAE);
        EXPECT(peek(WINDOW), frame);
    }
}

/* Without CR4.PSE an entry's size bit means nothing, and it names a table. */
CHECK_IN(BIT(TWO_LEVEL), paging, pse_toggled_live)
{
    word frame = frame_tagged();

    for (word at = 0; at < MEMORY_USED; at += span(DIRECTORY)) {
        word table = frame_new();

        for (word page = 0; page < span(DIRECTORY); page += span(LEAF))
            poke(table + page / span(LEAF) * 4, (at + page) | PTE_DATA);
        entry_write(entry_for(at, DIRECTORY), table | PTE_DATA);
    }
    reload_cr3();
    poke(LARGE_FRAMES, frame | PTE_DATA | PTE_ACCESSED);
    entry_write(entry_for(WINDOW, DIRECTORY), LARGE_FRAMES | PTE_DATA | PTE_LARGE);
    for (unsigned i = 0; i < 3; i++) {
        EXPECT(peek(WINDOW), frame | PTE_DATA | PTE_ACCESSED);
        CLEAR(cr4, CR4_PSE);
        reload_cr3();
        EXPECT(peek(WINDOW), frame);
        SET(cr4, CR4_PSE);
        reload_cr3();
    }
}

/* Several tables of four PDPTEs share a page. */
CHECK_IN(BIT(PAE), paging, packed_roots)
{
    word page = frame_new(), frames[4];

    for (unsigned i = 0; i < COUNT_OF(frames); i++) {
        space_create(PAE);
        frames[i] = map_new(WINDOW, PTE_DATA);
        for (word at = 0; at < 32; at += 8)
            entry_write(page + 32 * i + at, entry_read(space.root + at));
    }
    for (unsigned i = 0; i < 2 * COUNT_OF(frames); i++) {
        WRITE(cr3, page + 32 * (i % COUNT_OF(frames)));
        EXPECT(peek(WINDOW), frames[i % COUNT_OF(frames)]);
    }
}
