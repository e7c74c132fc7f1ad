/* Access rights, error codes, and the accessed and dirty bits (SDM vol. 3, 4.6 to 4.8). */
#include "check.h"

#define USED (PTE_ACCESSED | PTE_DIRTY)

enum control {
    WRITE_PROTECT = 1 << 0,
    SMEP = 1 << 1,
    SMAP = 1 << 2,
    ALIGNMENT_FLAG = 1 << 3,
    CONTROL_CASES = 1 << 4,
};

static const u64 directories[] = {
    PTE_OPEN,
    PTE_OPEN & ~PTE_WRITABLE,
    PTE_OPEN & ~PTE_USER,
    PTE_OPEN | PTE_NO_EXECUTE,
};
static const u64 leaves[] = {
    PTE_OPEN & ~PTE_PRESENT,
    PTE_PRESENT,
    PTE_DATA,
    PTE_PRESENT | PTE_USER,
    PTE_PRESENT | PTE_USER | USED,
    PTE_OPEN,
    PTE_OPEN | PTE_NO_EXECUTE,
};
/* Each kind follows one that may have left a more generous translation behind. */
static const unsigned kinds[] = {0,        PF_WRITE, PF_USER | PF_WRITE, PF_USER, PF_WRITE,
                                 PF_FETCH, 0,        PF_USER | PF_FETCH};

static bool allowed(u64 directory, u64 leaf, unsigned kind, unsigned controls)
{
    u64 both = directory & leaf;
    bool user_page = both & PTE_USER, user = kind & PF_USER;

    if (!(both & PTE_PRESENT) || (user && !user_page))
        return false;
    if (kind & PF_FETCH)
        return !((directory | leaf) & PTE_NO_EXECUTE) && (user || !user_page || !(controls & SMEP));
    if (!user && user_page && (controls & (SMAP | ALIGNMENT_FLAG)) == SMAP)
        return false;
    return !(kind & PF_WRITE) || both & PTE_WRITABLE || (!user && !(controls & WRITE_PROTECT));
}

static void try_page(word page, unsigned controls)
{
    u64 directory = entry_read(entry_for(page, DIRECTORY));
    u64 leaf = entry_read(entry_for(page, LEAF));
    bool tells_fetches = space.format != TWO_LEVEL || controls & SMEP;

    for (unsigned i = 0; i < COUNT_OF(kinds); i++) {
        unsigned kind = kinds[i];
        struct outcome outcome = touch(page, kind, controls & ALIGNMENT_FLAG ? RFLAGS_AC : 0);

        check_case = (u64)page << 16 | controls << 8 | kind;
        if (allowed(directory, leaf, kind, controls)) {
            EXPECT(outcome.vector, VECTOR_DONE);
            EXPECT(outcome.ax, kind & PF_WRITE ? 0 : leaf & PTE_ADDRESS);
            continue;
        }
        EXPECT(outcome.vector, VECTOR_PF);
        EXPECT(outcome.cr2, touch_address(page, kind));
        EXPECT(outcome.error_code,
               (leaf & PTE_PRESENT) | (tells_fetches ? kind : kind & ~PF_FETCH));
    }
}

static word page_of(unsigned index)
{
    return WINDOW + index / COUNT_OF(leaves) * span(DIRECTORY) +
           index % COUNT_OF(leaves) * span(LEAF);
}

/* The tables stay as they are while CR0.WP, SMEP, SMAP and RFLAGS.AC change. */
CHECK(paging, rights)
{
    unsigned pages = COUNT_OF(directories) * COUNT_OF(leaves);
    unsigned absent = (has(FEATURE_SMEP) ? 0 : SMEP) | (has(FEATURE_SMAP) ? 0 : SMAP);
    word cr0 = READ(cr0) & ~CR0_WP, cr4 = READ(cr4);

    for (unsigned i = 0; i < pages; i++) {
        word directory = entry_for(page_of(i), DIRECTORY);

        if (i % COUNT_OF(leaves) == 0)
            entry_write(directory, frame_new() | directories[i / COUNT_OF(leaves)]);
        map_new(page_of(i), leaves[i % COUNT_OF(leaves)]);
    }
    for (unsigned controls = 0; controls < CONTROL_CASES; controls++) {
        if (controls & absent || (controls & (SMAP | ALIGNMENT_FLAG)) == ALIGNMENT_FLAG)
            continue;
        WRITE(cr0, cr0 | (controls & WRITE_PROTECT ? CR0_WP : 0));
        WRITE(cr4, cr4 | (controls & SMEP ? CR4_SMEP : 0) | (controls & SMAP ? CR4_SMAP : 0));
        for (unsigned i = 0; i < pages; i++)
            try_page(page_of(i), controls);
    }
}

static void use_page(word page, word entry)
{
    for (unsigned round = 0; round < 3; round++) {
        check_case = round;
        EXPECT(touch(page, round == 1 ? PF_FETCH : 0, 0).vector, VECTOR_DONE);
        EXPECT(entry_read(entry) & USED, PTE_ACCESSED);
        EXPECT(touch(page, PF_WRITE, 0).vector, VECTOR_DONE);
        EXPECT(entry_read(entry) & USED, USED);
        entry_write(entry, entry_read(entry) & ~(round == 1 ? PTE_DIRTY : USED));
        if (round)
            reload_cr3();
        else
            invlpg(page);
    }
}

CHECK(paging, accessed_and_dirty)
{
    word neighbour = WINDOW + 12 * PAGE_SIZE, fixed = WINDOW + PAGE_SIZE;
    word large = WINDOW + span(DIRECTORY), directory = entry_for(WINDOW, DIRECTORY);

    map_new(WINDOW, PTE_DATA);
    map_new(neighbour, PTE_DATA);
    map_new(fixed, PTE_PRESENT);
    use_page(WINDOW, entry_for(WINDOW, LEAF));
    EXPECT(entry_read(entry_for(neighbour, LEAF)) & USED, 0);
    EXPECT(entry_read(directory) & USED, PTE_ACCESSED);

    entry_write(directory, entry_read(directory) & ~PTE_ACCESSED);
    reload_cr3();
    peek(fixed);
    EXPECT(entry_read(directory) & USED, PTE_ACCESSED);
    EXPECT(touch(fixed, PF_WRITE, 0).vector, VECTOR_PF);
    EXPECT(entry_read(entry_for(fixed, LEAF)) & USED, PTE_ACCESSED);

    entry_write(entry_for(large, DIRECTORY), frame_tag(LARGE_FRAMES) | PTE_DATA | PTE_LARGE);
    use_page(large, entry_for(large, DIRECTORY));
}

/* QEMU leaves out the present bit. */
static void expect_reserved(word page, enum level level, u64 bit)
{
    word entry = entry_for(page, level);
    u64 good = entry_read(entry);

    check_case = bit | level;
    EXPECT(touch(page, 0, 0).vector, VECTOR_DONE);
    entry_write(entry, good | bit);
    invlpg(page);

    struct outcome outcome = touch(page, PF_WRITE, 0);

    EXPECT(outcome.vector, VECTOR_PF);
    EXPECT(outcome.error_code | (on_qemu() ? PF_PRESENT : 0), PF_RESERVED | PF_WRITE | PF_PRESENT);
    entry_write(entry, good);
}

CHECK(paging, reserved_bits)
{
    word large = WINDOW + span(DIRECTORY);
    u64 efer = cpu_read_msr(MSR_HOST_EFER);

    map_new(WINDOW, PTE_DATA);
    entry_write(entry_for(large, DIRECTORY), LARGE_FRAMES | PTE_DATA | PTE_LARGE);
    expect_reserved(large, DIRECTORY, space.format == TWO_LEVEL ? BIT(21) : BIT(13));
    if (space.format == TWO_LEVEL)
        return;
    for (enum level level = LEAF; level <= DIRECTORY; level++) {
        if (physical_address_bits() < 52)
            expect_reserved(WINDOW, level, BIT(51));
        if (space.format == PAE)
            expect_reserved(WINDOW, level, BIT(60));
        cpu_write_msr(MSR_HOST_EFER, efer & ~EFER_NXE);
        expect_reserved(WINDOW, level, PTE_NO_EXECUTE);
        cpu_write_msr(MSR_HOST_EFER, efer);
    }
}

CHECK(paging, crossing_operand)
{
    word boundary = WINDOW + PAGE_SIZE, first = map_new(WINDOW, PTE_DATA);
    struct trap_frame store = {
        .ip = frame_code(CODE("\x89\x02" DONE)), /* mov [dx], eax */
        .dx = boundary - 2,
        .ax = 0x11223344,
    };
    struct outcome outcome = probe(store);

    EXPECT(outcome.vector, VECTOR_PF);
    EXPECT(outcome.cr2, boundary);
    EXPECT(peek(first + PAGE_SIZE - 4), 0);

    word second = map_new(boundary, PTE_DATA);

    EXPECT(probe(store).vector, VECTOR_DONE);
    EXPECT(peek(first + PAGE_SIZE - 4), 0x33440000);
    EXPECT((u16)peek(second), 0x1122);
    EXPECT(entry_read(entry_for(boundary, LEAF)) & USED, USED);
}

/* The instruction exits, so that the hypervisor has to fetch it from two frames too. */
CHECK(paging, crossing_instruction)
{
    word boundary = WINDOW + PAGE_SIZE, first = map_new(WINDOW, PTE_DATA);
    word version = LAPIC + 0x30;
    struct trap_frame load = {.ip = boundary - 1, .dx = version};

    place_code(first + PAGE_SIZE - 1, CODE("\x8b")); /* mov eax, [dx] */

    struct outcome outcome = probe(load);

    EXPECT(outcome.vector, VECTOR_PF);
    EXPECT(outcome.cr2, boundary);
    EXPECT(outcome.ip, load.ip);
    place_code(map_new(boundary, PTE_DATA), CODE("\x02" DONE));
    EXPECT(probe(load).ax, peek(version));
}
