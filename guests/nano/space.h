/* Page tables in any format, and accesses through them. Each check starts in a space of its own. */
#pragma once

#include "trap.h"

/* Physical memory, which every space maps one to one. */
#define ARENA        (4 * MIB) /* frames come from here */
#define LARGE_FRAMES (8 * MIB) /* two of 4 MiB */
#define MEMORY_USED  (16 * MIB)
#define NOT_RAM      0xd0000000U
#define LAPIC        0xfee00000U

/* Virtual memory. */
#define USER_VIEW 0x20000000U /* plus a physical address: the same, for user mode */
#define WINDOW    0x40000000U /* a gigabyte for the checks' own mappings */

#define PTE_DATA (PTE_PRESENT | PTE_WRITABLE)
#define PTE_OPEN (PTE_DATA | PTE_USER)

enum format {
    TWO_LEVEL,
    PAE,
    FOUR_LEVEL,
    FORMATS,
};

/* Levels count from the leaf. */
enum level {
    LEAF,
    DIRECTORY,
    POINTERS,
    TOP,
};

struct space {
    enum format format;
    word root;
};

/* The one that the functions below work on. */
extern struct space space;

/* Forgets all frames. The caller is not using any as tables. */
void space_reset(void);
/* Makes a new `space`, and does not load it. */
void space_create(enum format format);
/* Turns paging on with `space`, or loads it if paging is on already. */
void space_load(void);
/* Goes back to the boot tables, or in the 32-bit half turns paging off. */
void space_leave(void);

/* The bytes that an entry maps. */
word span(enum level level);
unsigned entry_size(void);
/* The address of the entry for `address`. Makes the tables above it, open to all. */
word entry_for(word address, enum level level);
u64 entry_read(word entry);
void entry_write(word entry, u64 value);

/* Full of zeroes. */
word frame_new(void);
/* A tagged frame starts with its own address, and at TAG_CODE has code that puts it in EAX. */
#define TAG_CODE 0x10
word frame_tag(word frame);
word frame_tagged(void);
/* A new frame that starts with machine code. */
word frame_code(const char *code, size_t size);
void place_code(word address, const char *code, size_t size);

/* Maps a new tagged frame, with no flush, and returns it. */
word map_new(word address, u64 flags);

static inline u32 peek(word address)
{
    return *(volatile u32 *)address;
}

static inline void poke(word address, u32 value)
{
    *(volatile u32 *)address = value;
}

static inline void invlpg(word address)
{
    __asm__ volatile("invlpg (%0)" : : "r"(address) : "memory");
}

static inline void reload_cr3(void)
{
    WRITE(cr3, READ(cr3));
}

/* An access to a tagged page; `kind` is made of PF_WRITE, PF_USER and PF_FETCH. A read or a fetch
 * leaves the tag in `ax`. */
struct outcome touch(word page, unsigned kind, word flags);
/* Where such an access falls. */
word touch_address(word page, unsigned kind);
