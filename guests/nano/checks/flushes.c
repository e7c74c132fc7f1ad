/* Each way to invalidate a translation (SDM vol. 3, 4.10.4). Every check uses a mapping, changes it
 * and flushes, so a stale translation shows as the wrong frame's tag. */
#include "check.h"

#define PAGES  40
#define SPACES 12

static word page(unsigned index)
{
    return WINDOW + index * span(LEAF);
}

static void flush_page(word address)
{
    invlpg(address);
}

static void flush_space(word address)
{
    (void)address;
    reload_cr3();
}

static void flush_everything(word address)
{
    (void)address;
    WRITE(cr4, READ(cr4) ^ CR4_PGE);
    WRITE(cr4, READ(cr4) ^ CR4_PGE);
}

static void remap_pages(u64 flags, void (*flush)(word))
{
    word frames[] = {frame_tagged(), frame_tagged(), frame_tagged()};

    for (unsigned i = 0; i < 3 * PAGES; i++) {
        word at = page(i % PAGES), frame = frames[i % COUNT_OF(frames)];

        check_case = i;
        entry_write(entry_for(at, LEAF), frame | flags | (i & 2 ? PTE_ACCESSED : 0));
        if (i >= PAGES) /* what was absent needs no flush */
            flush(at);
        EXPECT(peek(at), frame);
    }

    word entry = entry_for(WINDOW, LEAF);

    EXPECT(touch(WINDOW, PF_WRITE, 0).vector, VECTOR_DONE);
    entry_write(entry, entry_read(entry) & ~PTE_WRITABLE);
    flush(WINDOW);
    EXPECT(touch(WINDOW, PF_WRITE, 0).vector, VECTOR_PF);
    peek(WINDOW);
    entry_write(entry, 0);
    flush(WINDOW);
    EXPECT(touch(WINDOW, 0, 0).vector, VECTOR_PF);
}

CHECK(paging, invlpg)
{
    remap_pages(PTE_DATA, flush_page);
}

CHECK(paging, cr3_load)
{
    remap_pages(PTE_DATA, flush_space);
}

CHECK(paging, global_invlpg)
{
    SET(cr4, CR4_PGE);
    remap_pages(PTE_DATA | PTE_GLOBAL, flush_page);
}

CHECK(paging, global_flush)
{
    SET(cr4, CR4_PGE);
    remap_pages(PTE_DATA | PTE_GLOBAL, flush_everything);
}

CHECK(paging, global_bit_without_pge)
{
    remap_pages(PTE_DATA | PTE_GLOBAL, flush_space);
}

/* A global page outlives CR3 loads, and INVLPG in any space ends it. */
CHECK(paging, global_across_spaces)
{
    word roots[2];

    map_new(WINDOW, PTE_DATA | PTE_GLOBAL);

    word entry = entry_for(WINDOW, LEAF);
    u64 shared = entry_read(entry_for(WINDOW, DIRECTORY));

    roots[0] = space.root;
    space_create(space.format);
    roots[1] = space.root;
    entry_write(entry_for(WINDOW, DIRECTORY), shared);
    SET(cr4, CR4_PGE);
    for (unsigned i = 0; i < 8; i++) {
        word frame = frame_tagged();

        entry_write(entry, frame | PTE_DATA | PTE_GLOBAL);
        invlpg(WINDOW);
        WRITE(cr3, roots[i % 2]);
        EXPECT(peek(WINDOW), frame);
        WRITE(cr3, roots[(i + 1) % 2]);
    }
}

/* Whole subtrees come and go, and change while they are not linked. */
CHECK(paging, upper_levels)
{
    enum level highest = space.format == TWO_LEVEL ? DIRECTORY : POINTERS;

    for (enum level level = DIRECTORY; level <= highest; level++) {
        word link = entry_for(WINDOW, level), leaves[2];
        u64 links[2];

        for (unsigned i = 0; i < 2; i++) {
            bool is_pdpte = space.format == PAE && level == POINTERS;

            links[i] = frame_new() | (is_pdpte ? PTE_PRESENT : PTE_OPEN);
            entry_write(link, links[i]);
            leaves[i] = entry_for(WINDOW, LEAF);
        }
        for (unsigned i = 0; i < 6; i++) {
            word frame = frame_tagged();

            check_case = level << 8 | i;
            entry_write(leaves[i % 2], frame | PTE_DATA);
            entry_write(link, links[i % 2]);
            if (i < 3 || (space.format == PAE && level == POINTERS))
                reload_cr3();
            else
                invlpg(WINDOW);
            EXPECT(peek(WINDOW), frame);
        }
    }
}

/* A space changes while another is loaded. */
CHECK(paging, many_spaces)
{
    word roots[SPACES], frames[SPACES];

    for (unsigned i = 0; i < SPACES; i++) {
        space_create(space.format);
        roots[i] = space.root;
        frames[i] = map_new(WINDOW, PTE_DATA);
    }
    for (unsigned i = 0; i < 4 * SPACES; i++) {
        unsigned other = (i + 5) % SPACES;

        check_case = i;
        WRITE(cr3, roots[i % SPACES]);
        EXPECT(READ(cr3), roots[i % SPACES]);
        EXPECT(peek(WINDOW), frames[i % SPACES]);
        space.root = roots[other];
        if (i % 3 == 0)
            entry_write(entry_for(WINDOW, DIRECTORY), 0);
        frames[other] = map_new(WINDOW, PTE_DATA);
    }
}

/* One INVLPG ends all of a large page, however the hypervisor has cut it up. The second large page
 * covers the page tables, which a shadow has to protect. */
CHECK(paging, large_pages)
{
    word entry = entry_for(WINDOW, DIRECTORY), last = span(DIRECTORY) - PAGE_SIZE;
    const word frames[] = {LARGE_FRAMES, ARENA, LARGE_FRAMES + 4 * MIB};

    for (unsigned i = 0; i < 2 * COUNT_OF(frames); i++) {
        word frame = frames[i % COUNT_OF(frames)];

        check_case = i;
        frame_tag(frame + last);
        frame_tag(frame + MIB);
        entry_write(entry, frame | PTE_DATA | PTE_LARGE);
        invlpg(WINDOW + i * PAGE_SIZE);
        EXPECT(peek(WINDOW + last), frame + last);
        EXPECT(peek(WINDOW + MIB), frame + MIB);
    }

    entry_write(entry, 0);
    invlpg(WINDOW);

    word small = map_new(WINDOW + last, PTE_DATA);

    EXPECT(peek(WINDOW + last), small);
    EXPECT(touch(WINDOW + MIB, 0, 0).vector, VECTOR_PF);
    entry_write(entry, LARGE_FRAMES | PTE_DATA | PTE_LARGE);
    invlpg(WINDOW + last);
    EXPECT(peek(WINDOW + last), LARGE_FRAMES + last);
}

/* With a switch at every few exits, the use, the flush and the next use fall in different modes,
 * and a translation that the processor kept from the last visit to a mode would show. */
CHECK(paging, remap_between_exits)
{
    word frames[] = {frame_tagged(), frame_tagged()}, entry = entry_for(WINDOW, LEAF);

    SET(cr4, CR4_PGE);
    for (unsigned i = 0; i < 64; i++) {
        check_case = i;
        cause_exits(i & 3);
        entry_write(entry, frames[i % 2] | PTE_DATA | PTE_ACCESSED | (i & 16 ? PTE_GLOBAL : 0));
        invlpg(WINDOW);
        cause_exits(i >> 2 & 3);
        EXPECT(peek(WINDOW), frames[i % 2]);
    }
}
