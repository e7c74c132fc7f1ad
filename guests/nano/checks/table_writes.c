/* Unusual ways to write a page table, which a shadow MMU has to notice all the same. */
#include "check.h"

#define HOT 40 /* repeats that make an instruction a hot exit site */

/* Each changes the 32 bits at [dx] from ECX to EAX. The bytes mean the same in either half. */
static const struct {
    const char *code;
    size_t size;
} writers[] = {
    {CODE("\x87\x02")},                                             /* xchg */
    {CODE("\x91\xf0\x0f\xb1\x0a")},                                 /* lock cmpxchg */
    {CODE("\x29\xc8\xf0\x0f\xc1\x02")},                             /* lock xadd */
    {CODE("\x31\xc8\xf0\x31\x02")},                                 /* lock xor */
    {CODE("\x83\x22\x00\x09\x02")},                                 /* and, or */
    {CODE("\x0f\xba\x32\x00\xff\xc8\x89\x02\x0f\xba\x2a\x00")},     /* btr, mov, bts */
    {CODE("\x66\x89\x02\xc1\xe8\x10\x88\x42\x02")},                 /* a word, then a byte */
    {CODE("\x89\xd7\xab")},                                         /* stos */
    {CODE("\x89\xd7\x50\x89\xe6\xb9\x04\0\0\0\xf3\xa4")},           /* rep movsb */
    {CODE("\x50\x8f\x02")},                                         /* pop */
    {CODE("\x0f\xc3\x02\x0f\xae\xf8")},                             /* movnti, sfence */
    {CODE("\x66\x0f\x6e\xc0\x66\x0f\x7e\x02")},                     /* movd, from an SSE register */
    {CODE("\xdb\xe3\x50\xdb\x04\x24\xdb\x1a")},                     /* fistp */
    {CODE("\x0f\xa4\x02\x10\xc1\xe0\x10\x0f\xa4\x02\x10")},         /* shld, twice */
    {CODE("\x89\xc3\x91\x89\xd7\x31\xd2\x31\xc9\xf0\x0f\xc7\x0f")}, /* cmpxchg8b */
};

static void write_entry_with(word code, word entry, u32 value)
{
    struct trap_frame frame = {.ip = code, .dx = entry, .cx = peek(entry), .ax = value};

    EXPECT(probe(frame).vector, VECTOR_DONE);
    EXPECT(peek(entry), value);
    invlpg(WINDOW);
}

/* Two leaf tables, each with a frame at WINDOW. */
struct choice {
    word frames[2];
    u32 tables[2];
};

static struct choice make_choice(void)
{
    struct choice choice;

    for (unsigned i = 0; i < 2; i++) {
        choice.tables[i] = frame_new() | PTE_DATA | PTE_ACCESSED;
        entry_write(entry_for(WINDOW, DIRECTORY), choice.tables[i]);
        choice.frames[i] = map_new(WINDOW, PTE_DATA | PTE_ACCESSED);
    }
    reload_cr3();
    return choice;
}

CHECK(paging, odd_instructions)
{
    struct choice choice = make_choice();
    word directory = entry_for(WINDOW, DIRECTORY), leaf = entry_for(WINDOW, LEAF);

    SET(cr4, CR4_OSFXSR);
    for (unsigned i = 0; i < COUNT_OF(writers); i++) {
        word code = frame_code(writers[i].code, writers[i].size), frame = frame_tagged();

        check_case = i;
        place_code(code + writers[i].size, CODE(DONE));
        EXPECT(peek(WINDOW), choice.frames[1]);
        write_entry_with(code, leaf, frame | PTE_DATA | PTE_ACCESSED);
        EXPECT(peek(WINDOW), frame);
        choice.frames[1] = frame;
        write_entry_with(code, directory, choice.tables[0]);
        EXPECT(peek(WINDOW), choice.frames[0]);
        write_entry_with(code, directory, choice.tables[1]);
    }
}

/* One store falls half in a data page and half in a page directory. */
CHECK(paging, crossing_into_a_table)
{
    struct choice choice = make_choice();
    word directory = entry_for(WINDOW, DIRECTORY), view = WINDOW + span(DIRECTORY);
    word entry = view + PAGE_SIZE + directory % PAGE_SIZE;
    word data = map_new(view, PTE_DATA);

    entry_write(entry_for(view + PAGE_SIZE, LEAF), align_down(directory, PAGE_SIZE) | PTE_DATA);
    EXPECT(peek(WINDOW), choice.frames[1]);
    poke(entry - 1, choice.tables[0] << 8);
    invlpg(WINDOW);
    EXPECT(peek(WINDOW), choice.frames[0]);
    EXPECT(peek(data), data);
}

/* The directory is its own leaf table, so it shows the page tables as pages. */
CHECK(paging, self_map)
{
    word directory = entry_for(WINDOW, DIRECTORY), view = WINDOW + span(DIRECTORY);
    word index = directory % PAGE_SIZE / entry_size();
    word leaf = view + index * PAGE_SIZE, own = leaf + PAGE_SIZE + directory % PAGE_SIZE;
    struct choice choice = make_choice();

    entry_write(entry_for(view, DIRECTORY), align_down(directory, PAGE_SIZE) | PTE_DATA);
    for (unsigned i = 0; i < 6; i++) {
        word frame = frame_tagged();

        check_case = i;
        entry_write(own, choice.tables[i % 2]);
        invlpg(leaf);
        invlpg(WINDOW);
        EXPECT(peek(WINDOW), choice.frames[i % 2]);
        entry_write(leaf, frame | PTE_DATA);
        invlpg(WINDOW);
        EXPECT(peek(WINDOW), frame);
        EXPECT(entry_read(directory) & PTE_DIRTY, PTE_DIRTY);
        choice.frames[i % 2] = frame;
    }
}

/* A frame is a table, then data, then a table again. */
CHECK(paging, recycled_tables)
{
    word directory = entry_for(WINDOW, DIRECTORY), table = frame_new();

    for (unsigned i = 0; i < 4; i++) {
        entry_write(directory, table | PTE_DATA);

        word frame = map_new(WINDOW, PTE_DATA);

        EXPECT(peek(WINDOW), frame);
        entry_write(directory, 0);
        invlpg(WINDOW);
        for (word at = 0; at < PAGE_SIZE; at += 4)
            poke(table + at, at | PTE_PRESENT);
        for (word at = 0; at < PAGE_SIZE; at += 4) {
            EXPECT(peek(table + at), at | PTE_PRESENT);
            poke(table + at, 0);
        }
    }
}

/* The hypervisor may keep the decoded form of an instruction that exits often. */
CHECK(paging, code_changes_at_an_exit_site)
{
    struct choice choice = make_choice();
    word directory = entry_for(WINDOW, DIRECTORY), site = WINDOW + span(DIRECTORY);
    /* mov [dx], eax or ecx; invlpg [WINDOW], through EBX */
    static const char stores[2][16] = {"\xbb\0\0\0\x40\x89\x02\x0f\x01\x3b" DONE,
                                       "\xbb\0\0\0\x40\x89\x0a\x0f\x01\x3b" DONE};
    word code = map_new(site, PTE_DATA);

    for (unsigned i = 0; i < 4 * HOT; i++) {
        unsigned version = i / HOT % 2, first = i % 2;
        struct trap_frame frame = {
            .ip = site, .dx = directory, .ax = choice.tables[first], .cx = choice.tables[!first]};

        check_case = i;
        if (i == 3 * HOT) { /* the last change is one of frame, not of bytes */
            code = map_new(site, PTE_DATA);
            invlpg(site);
        }
        if (i % HOT == 0) {
            place_code(code, stores[version], sizeof(stores[0]));
            cpu_cpuid(0, 0);
        }
        EXPECT(probe(frame).vector, VECTOR_DONE);
        EXPECT(peek(WINDOW), choice.frames[first ^ version]);
    }
}
