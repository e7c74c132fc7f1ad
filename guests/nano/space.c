/* Builds page tables and makes accesses through them, for either half. */
#include "space.h"

#include "check.h"

#define TAG_SCRATCH 8

static const struct {
    enum level top;
    unsigned index_bits, entry_size;
    word cr4;
} formats[FORMATS] = {
    [TWO_LEVEL] = {DIRECTORY, 10, 4, CR4_PSE},
    [PAE] = {POINTERS, 9, 8, CR4_PAE},
    [FOUR_LEVEL] = {TOP, 9, 8, CR4_PAE},
};

struct space space;
static word next_frame;

void space_reset(void)
{
    next_frame = ARENA;
}

word frame_new(void)
{
    word frame = next_frame, to = frame, count = PAGE_SIZE / 4;

    if (frame == LARGE_FRAMES)
        __builtin_trap();
    next_frame += PAGE_SIZE;
    __asm__ volatile("rep stosl" : "+D"(to), "+c"(count) : "a"(0) : "memory");
    return frame;
}

void place_code(word address, const char *code, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile char *)address)[i] = code[i];
}

word frame_code(const char *code, size_t size)
{
    word frame = frame_new();

    place_code(frame, code, size);
    return frame;
}

word frame_tag(word frame)
{
    poke(frame, frame);
    place_code(frame + TAG_CODE, CODE("\xb8...." DONE)); /* mov eax, imm32 */
    poke(frame + TAG_CODE + 1, frame);
    return frame;
}

word frame_tagged(void)
{
    return frame_tag(frame_new());
}

word span(enum level level)
{
    return (word)PAGE_SIZE << level * formats[space.format].index_bits;
}

unsigned entry_size(void)
{
    return formats[space.format].entry_size;
}

u64 entry_read(word entry)
{
    return entry_size() == 4 ? peek(entry) : *(volatile u64 *)entry;
}

/* An entry that takes two writes is absent between them. */
void entry_write(word entry, u64 value)
{
    if (entry_size() > sizeof(word)) {
        poke(entry, 0);
        poke(entry + 4, value >> 32);
    }
    *(volatile word *)entry = value;
}

static word entry_in(word table, word address, enum level level)
{
    return table + address / span(level) * entry_size() % (word)PAGE_SIZE;
}

word entry_for(word address, enum level level)
{
    word table = space.root;

    for (enum level at = formats[space.format].top; at > level; at--) {
        word entry = entry_in(table, address, at);

        if (!(entry_read(entry) & PTE_PRESENT))
            entry_write(entry, frame_new() | PTE_OPEN);
        table = entry_read(entry) & PTE_ADDRESS;
    }
    return entry_in(table, address, level);
}

word map_new(word address, u64 flags)
{
    word frame = frame_tagged();

    entry_write(entry_for(address, LEAF), frame | flags);
    return frame;
}

void space_create(enum format format)
{
    word lapic = align_down(LAPIC, 4 * MIB);

    space = (struct space){format, frame_new()};
    for (unsigned i = 0; format == PAE && i < 4; i++)
        entry_write(space.root + 8 * i, frame_new() | PTE_PRESENT);
    for (word at = 0; at < MEMORY_USED; at += span(DIRECTORY)) {
        entry_write(entry_for(at, DIRECTORY), at | PTE_DATA | PTE_LARGE);
        entry_write(entry_for(USER_VIEW + at, DIRECTORY), at | PTE_OPEN | PTE_LARGE);
    }
    for (word at = lapic; at <= LAPIC; at += span(DIRECTORY))
        entry_write(entry_for(at, DIRECTORY), at | PTE_DATA | PTE_LARGE | PTE_CACHE_DISABLE);
}

void space_load(void)
{
    if (READ(cr0) & CR0_PG) {
        WRITE(cr3, space.root);
        return;
    }
    WRITE(cr4, formats[space.format].cr4);
    WRITE(cr3, space.root);
    SET(cr0, CR0_PG);
}

void space_leave(void)
{
#ifdef __x86_64__
    extern const u64 boot_root[];

    WRITE(cr3, boot_root);
    WRITE(cr4, CR4_PAE);
    SET(cr0, CR0_WP);
#else
    WRITE(cr0, (READ(cr0) | CR0_WP) & ~(CR0_PG | CR0_TS));
#endif
}

word touch_address(word page, unsigned kind)
{
    return page + (kind & PF_FETCH ? TAG_CODE : kind & PF_WRITE ? TAG_SCRATCH : 0);
}

struct outcome touch(word page, unsigned kind, word flags)
{
    static const char load[] = "\x8b\x02" DONE, store[] = "\x89\x02" DONE; /* eax and [dx] */
    word address = touch_address(page, kind);
    word code = (word)(kind & PF_WRITE ? store : load) + (kind & PF_USER ? USER_VIEW : 0);

    return probe((struct trap_frame){
        .ip = kind & PF_FETCH ? address : code,
        .cs = kind & PF_USER ? USER_CODE : KERNEL_CODE,
        .dx = address,
        .flags = flags,
    });
}
