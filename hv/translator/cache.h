/* The inside of the translator. A *unit* is the translation of a few guest instructions from one
 * page, and a *site* is a place where it can return to C.
 *
 * The invariants:
 *
 *  1. No guest byte is emitted as an opcode. Each instruction is encoded afresh from what the
 *     decoder made of it, by the tables in copy.c, which are the allow-list.
 *  2. Translated code reaches guest memory only through a page table below, within a page that it
 *     has just checked. Every other address in it is a constant, of this structure or the stack.
 *  3. A unit begins by comparing the guest's code with what it was made from. So nobody has to
 *     tell the translator that code has been rewritten or mapped elsewhere, and a link to a unit is
 *     never wrong. No page is in the tables both for writing and for fetching, so no unit can
 *     change its own code.
 *  4. An instruction's checks come before any of its effects.
 *  5. Every unit takes its instructions from the budget, so every loop ends. */
#pragma once

#include "emul/alu.h"
#include "translator/translator.h"

#define UNIT_INSTRUCTIONS 12
#define UNIT_BYTES        64        /* of guest code */
#define UNIT_SIZE_MAX     (4 * KIB) /* of its translation */

#define PAGE_SLOTS    256
#define SLOT_WORDS    (PAGE_SLOTS / 64)
#define FRAME_CLASSES 2048
#define JUMP_BITS     12
#define BUCKET_BITS   13
#define HEAT_BITS     7

struct unit {
    u64 rip;
    const struct unit *next; /* an older one in its bucket */
    u8 code[];
};

enum site_kind {
    /* An inline check has failed, for an access of this kind. */
    SITE_READ,
    SITE_WRITE,
    SITE_LOCKED, /* a write that must be aligned */

    SITE_ENTRY,   /* the unit's code may have changed, or the budget is spent */
    SITE_LINK,    /* a direct branch to `rip`, not yet chained */
    SITE_CALL,    /* a call-out, for the instruction that follows this structure */
    SITE_ADAPTED, /* likewise, for an access that used to be inline */
    SITE_DECODE,  /* a call-out that has yet to fetch its instruction */
    SITE_DIVIDE_ERROR,
    SITE_JUMP, /* a return or an indirect jump, whose target was not in the table */
    SITE_KINDS
};

struct site {
    u64 rip;
    u16 to_unit;   /* how far back it begins */
    u16 to_resume; /* likewise: the check to repeat, or the distance of the branch to chain */
    u8 kind;
    u8 undone;     /* the unit's instructions that have not run */
    u8 lead, size; /* the access is `lead` bytes beyond the address that was checked; a jump pops
                      `size` */
};

enum page_use {
    PAGES_READ,
    PAGES_WRITTEN,
    PAGES_FETCHED,
    PAGE_USES
};

/* Sets of slots, by what ends their entries. */
enum slot_set {
    SLOTS_LIVE,
    SLOTS_NOT_GLOBAL,
    SLOTS_NEED_AC,
    SLOT_SETS
};

/* A direct-mapped table in front of the hash TLB. An empty slot has another slot's address. */
struct page_table {
    u64 guest[PAGE_SLOTS];
    u8 *host[PAGE_SLOTS];
    u64 sets[SLOT_SETS][SLOT_WORDS];
    u16 frames[FRAME_CLASSES]; /* how many entries lead to host pages of each class */
};

struct pages {
    struct page_table table[PAGE_USES];
    gpa_t written[PAGE_SLOTS];
    u64 epoch[2]; /* the hash TLB's, when they were last brought up to date */
    u64 regions;  /* a filter like the hash TLB's */
    bool needs_ac;
};

/* How often the instruction at `rip` has had to be emulated for a device or a protected table. */
struct heat {
    u64 rip;
    u64 last_trap; /* in instructions run */
    u16 level;
    u8 reversals;
    bool adapted;
};

/* It lies at the start of the core's code window, so a 32-bit address reaches any part of it. */
struct cache {
    /* Translated code uses these. */
    s32 budget;
    u32 flags;        /* as alu_flags, on leaving */
    u64 rflags;       /* all the others */
    u64 address;      /* whose check has failed, or that was not found */
    u64 segment_base; /* of the segment for a processor's own data: GS, or FS in 32-bit code */
    u64 segment_bar;  /* in 32-bit code: makes every check fail, if that segment has limits */
    u64 zero, held, spilled;
    struct pages pages;
    u64 jump_rip[1 << JUMP_BITS]; /* an empty slot has another slot's */
    const u8 *jump_code[1 << JUMP_BITS];

    u8 code_size;
    const u8 *resume;  /* if not NULL, where to go on */
    u8 resumed_undone; /* and the `undone` of the site that it follows */
    u32 (*enter)(const u8 *code, u32 flags);
    const u8 *leave;
    u8 *first_unit, *free, *end;
    u32 buckets[1 << BUCKET_BITS]; /* the newest unit's distance from here, or 0 */
    struct heat heat[1 << HEAT_BITS];
};

static inline const struct unit *site_unit(const struct site *site)
{
    return (const struct unit *)((const u8 *)site - site->to_unit);
}

/* ---- cache.c ---- */

/* Makes the cache if there is none, and empties it. */
bool cache_prepare(struct translator *translator, unsigned code_size);
const struct unit *cache_search(const struct cache *cache, u64 rip);
/* The code of the unit for `rip`, which is translated if need be. NULL: see pages_find_code. Any
 * older pointer to code is void if `cache_flushes` has grown. */
const u8 *cache_find(struct translator *translator, u64 rip);
/* Translates the unit's code again, and has the unit jump to the result. */
const u8 *cache_replace(struct translator *translator, const struct unit *unit);
/* Finds the site's target, and has its branch go straight there. */
const u8 *cache_chain(struct translator *translator, const struct site *site);

/* ---- pages.c ---- */

static inline unsigned pages_slot(u64 address)
{
    return address / PAGE_SIZE % PAGE_SLOTS;
}

/* NULL if the page is not in the table. */
static inline u8 *pages_look_up(const struct cache *cache, enum page_use use, u64 address)
{
    const struct page_table *table = &cache->pages.table[use];
    u64 offset = address - table->guest[pages_slot(address)];

    return offset < PAGE_SIZE ? table->host[pages_slot(address)] + offset : NULL;
}

void pages_reset(struct pages *pages);
/* Forgets what the guest has invalidated since the last call. */
void pages_follow_guest(struct translator *translator);
/* Calls mmu_begin_stores, and forgets the pages that it says to. */
void pages_begin_stores(struct translator *translator);
/* EMUL_UNSUPPORTED: the page cannot be used inline. `running` is the address of the code that will
 * use it. */
enum emul_result pages_fill(struct translator *translator, enum page_use use, u64 address,
                            u64 running);
/* NULL, with the reason in `failure`, if the guest cannot run RAM there. */
const u8 *pages_find_code(struct translator *translator, u64 rip);

/* ---- adapt.c ---- */

bool adapt_wants_call(const struct cache *cache, u64 rip);
/* The emulator has made the site's access. May replace its unit. */
void adapt_note(struct translator *translator, const struct site *site, bool trapped);

/* ---- strings.c ---- */

/* MOVS or STOS, as far as the end of a page. EMUL_UNSUPPORTED: it is for the emulator. */
enum emul_result strings_execute(struct translator *translator);
