/* Paging that only long mode has: PCIDs, gigabyte pages, the upper half and compatibility mode. */
#include "nano.h"

#define UPPER_HALF 0xffff800000000000
#define PCIDS      5

enum invalidation {
    BY_ADDRESS, /* the first four are the types of INVPCID */
    BY_PCID,
    ALL_WITH_GLOBALS,
    ALL_BUT_GLOBALS,
    BY_CR3_LOAD,
    BY_INVLPG,
};

static void invpcid(word type, u64 pcid, u64 address)
{
    const struct {
        u64 pcid, address;
    } descriptor = {pcid, address};

    __asm__ volatile("invpcid %0, %1" : : "m"(descriptor), "r"(type) : "memory");
}

/* Each space changes while another is loaded, and is entered without a flush unless `how` is one.
 */
static void remap_tagged_spaces(enum invalidation how)
{
    word roots[PCIDS];

    for (unsigned i = 0; i < PCIDS; i++) {
        space_create(FOUR_LEVEL);
        roots[i] = space.root;
    }
    SET(cr4, CR4_PCIDE | CR4_PGE);
    for (unsigned i = 0; i < 4 * PCIDS; i++) {
        u64 pcid = 1 + i % PCIDS * 1000;

        space.root = roots[i % PCIDS];

        word frame = map_new(WINDOW, PTE_DATA | (how == ALL_WITH_GLOBALS ? PTE_GLOBAL : 0));

        check_case = how << 8 | i;
        if (how < BY_CR3_LOAD)
            invpcid(how, pcid, WINDOW);
        WRITE(cr3, space.root | pcid | (how == BY_CR3_LOAD ? 0 : CR3_NO_FLUSH));
        if (how == BY_INVLPG)
            invlpg(WINDOW);
        EXPECT(READ(cr3), space.root | pcid);
        EXPECT(peek(WINDOW), frame);
    }
    WRITE(cr3, space.root);
    CLEAR(cr4, CR4_PCIDE | CR4_PGE);
}

CHECK(paging, pcid)
{
    REQUIRE(has(FEATURE_PCID), "no PCID");
    remap_tagged_spaces(BY_CR3_LOAD);
    remap_tagged_spaces(BY_INVLPG);
}

CHECK(paging, invpcid)
{
    REQUIRE(has(FEATURE_PCID) && has(FEATURE_INVPCID), "no INVPCID");
    for (enum invalidation how = BY_ADDRESS; how < BY_CR3_LOAD; how++)
        remap_tagged_spaces(how);
}

/* One table under two PCIDs, each of which has to be flushed by itself. */
CHECK(paging, pcids_share_a_root)
{
    REQUIRE(has(FEATURE_PCID), "no PCID");
    SET(cr4, CR4_PCIDE);
    for (unsigned i = 0; i < 4; i++) {
        word frame = map_new(WINDOW, PTE_DATA);

        for (u64 pcid = 1; pcid <= 2; pcid++) {
            WRITE(cr3, space.root | pcid | CR3_NO_FLUSH);
            invlpg(WINDOW);
            EXPECT(peek(WINDOW), frame);
        }
    }
}

CHECK(paging, huge_pages)
{
    word entry = entry_for(WINDOW, POINTERS), frame = frame_tagged();

    REQUIRE(has(FEATURE_HUGE_PAGES), "no 1 GiB pages");
    frame_tag(LARGE_FRAMES);
    entry_write(entry, PTE_DATA | PTE_LARGE);
    EXPECT(peek(WINDOW + frame), frame);
    EXPECT(entry_read(entry) & (PTE_ACCESSED | PTE_DIRTY), PTE_ACCESSED);
    EXPECT(touch(WINDOW + LARGE_FRAMES, PF_WRITE, 0).vector, VECTOR_DONE);
    EXPECT(entry_read(entry) & PTE_DIRTY, PTE_DIRTY);
    entry_write(entry, 0);
    invlpg(WINDOW + 100 * MIB);
    EXPECT(touch(WINDOW + frame, 0, 0).vector, VECTOR_PF);
    EXPECT(touch(WINDOW + LARGE_FRAMES, 0, 0).vector, VECTOR_PF);
}

/* The root is a table of all four levels at once. */
CHECK(paging, recursive_root)
{
    word slot = entry_for(UPPER_HALF, TOP);
    word leaf = UPPER_HALF + WINDOW / PAGE_SIZE * 8, root = UPPER_HALF;

    entry_write(slot, space.root | PTE_DATA);
    map_new(WINDOW, PTE_DATA);
    for (enum level level = LEAF; level < TOP; level++)
        root += span(level) * (slot % PAGE_SIZE / 8);
    EXPECT(entry_read(root + slot % PAGE_SIZE) & PTE_ADDRESS, space.root);
    for (unsigned i = 0; i < 4; i++) {
        word frame = frame_tagged();

        entry_write(leaf, frame | PTE_DATA);
        invlpg(WINDOW);
        EXPECT(peek(WINDOW), frame);
    }
    entry_write(root + 8, entry_read(root));
    EXPECT(peek(span(TOP) + WINDOW), peek(WINDOW));
    entry_write(root + 8, 0);
    invlpg(span(TOP) + WINDOW);
    EXPECT(touch(span(TOP) + WINDOW, 0, 0).vector, VECTOR_PF);
}

CHECK(paging, upper_half)
{
    word page = -2 * PAGE_SIZE;

    for (unsigned i = 0; i < 3; i++) {
        word frame = map_new(page, PTE_DATA);

        invlpg(page);
        EXPECT(touch(page, PF_FETCH, 0).ax, frame);
    }
    EXPECT(touch(UPPER_HALF, 0, 0).cr2, UPPER_HALF);
    EXPECT(touch(UPPER_HALF - PAGE_SIZE, 0, 0).vector, VECTOR_GP);
}

/* 0x40 is INC here, and would be a prefix in 64-bit mode. */
CHECK(paging, compatibility_mode)
{
    word code = frame_code(CODE("\x40\x89\x02\x0f\x01\x39\x8b\x01" DONE)); /* store, INVLPG, load */
    word directory = entry_for(WINDOW, DIRECTORY);

    for (unsigned i = 0; i < 4; i++) {
        word table = frame_new(), frame = frame_tagged();
        struct trap_frame start = {.ip = code, .cs = CODE_32, .dx = directory, .cx = WINDOW};

        entry_write(table, frame | PTE_DATA);
        start.ax = (table | PTE_DATA) - 1;
        EXPECT(probe(start).ax, frame);
    }
}

/* The stack is a page table in use. The stack pointer that the processor pushes is also a valid
 * entry, which names the table itself. */
CHECK(paging, event_writes_a_table)
{
    static const struct {
        const char *code;
        size_t size;
        unsigned vector;
    } causes[] = {{CODE("\x0f\x0b"), VECTOR_UD},
                  {CODE("\xcc"), VECTOR_BP},
                  {CODE(DONE), VECTOR_DONE},
                  {CODE("\x8b\x02"), VECTOR_PF}};
    const word top = 0xe00, slot = (top - 16) / 8;

    for (unsigned i = 0; i < 2 * COUNT_OF(causes); i++) {
        enum level level = i % 2 ? DIRECTORY : LEAF;
        word base = WINDOW + i * span(POINTERS) * 4, page = base + slot * span(level);
        word first = map_new(base, PTE_DATA), old = map_new(page, PTE_DATA);
        word table = align_down(entry_for(page, level), PAGE_SIZE);
        struct trap_frame start = {
            .ip = frame_code(causes[i / 2].code, causes[i / 2].size),
            .sp = table + top + PTE_DATA,
            .dx = UPPER_HALF,
        };

        check_case = i;
        EXPECT(peek(page), old);
        EXPECT(probe(start).vector, causes[i / 2].vector);
        invlpg(page);
        /* As a leaf table, the directory maps the first leaf table. */
        EXPECT(peek(page) & PTE_ADDRESS, first);
        EXPECT(peek(base), first);
    }
}
