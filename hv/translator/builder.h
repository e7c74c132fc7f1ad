/* What the files that build a unit share.
 *
 * The guest's registers stay in the host's own, but for these:
 *
 *   host       holds
 *   RAX        the guest's arithmetic flags, as alu_flags
 *   RSP        the hypervisor's stack, with the guest's R8 to R11 on top
 *   R8, R9     the guest's RAX and RSP
 *   R10, R11   ADDRESS and SPARE, which last no longer than a unit
 */
#pragma once

#include "translator/emit.h"

#define GUEST_RAX R8
#define GUEST_RSP R9
#define ADDRESS   R10
#define SPARE     R11

#define BUILDER_SITES (3 * UNIT_INSTRUCTIONS + 3)
#define BUILDER_JUMPS (BUILDER_SITES + UNIT_INSTRUCTIONS + UNIT_BYTES / 8 + 4)

/* ADDRESS points to a checked range of guest memory, which later accesses from the same base
 * register can share by making it longer. */
struct cover {
    u8 base; /* NO_REGISTER: there is none */
    bool writable;
    s64 base_offset;   /* what that register points to, from the start of the range */
    unsigned length;   /* of the range so far */
    unsigned limit_at; /* the position of the last offset in a page at which it may start */
};

struct pending_site {
    struct site site;
    unsigned resume_at;
    u64 constant; /* the address, for a check that did not compute it */
    enum {
        RECOVER_NOTHING,
        RECOVER_CONSTANT,
        RECOVER_SUM
    } address;
};

struct builder {
    struct translator *translator;
    struct cache *cache;
    unsigned code_size;
    u64 start;

    struct instruction instructions[UNIT_INSTRUCTIONS];
    unsigned count, done;
    const struct instruction *instruction; /* the one in hand, which is at `rip` */
    u64 rip;
    bool closed;      /* nothing more can be reached */
    unsigned loop_at; /* the position of what follows the comparison of the guest's code */

    /* The guest's arithmetic flags are in one place or both. Between units they are in RAX. */
    bool flags_in_host, flags_in_rax;
    struct cover cover;

    struct pending_site sites[BUILDER_SITES];
    struct {
        u16 position, site;
    } jumps[BUILDER_JUMPS];
    unsigned site_count, jump_count;
    struct emitter out;
};

static inline u64 builder_wrap(const struct builder *b, u64 address)
{
    return b->code_size == 8 ? address : (u32)address;
}

static inline u64 builder_next_rip(const struct builder *b)
{
    return builder_wrap(b, b->rip + b->instruction->length);
}

/* ---- unit.c ---- */

/* Fills `b->out` with a unit for `rip`, whose guest code is at `code`. */
void unit_build(struct builder *b, u64 rip, const u8 *code, const struct unit *next);
/* A site before the instruction in hand. The flags must be in RAX at any jump to it. */
struct pending_site *unit_add_site(struct builder *b, enum site_kind kind);
void unit_jump_to(struct builder *b, unsigned condition, const struct pending_site *site);
/* `value` is sign-extended from `size`. It may use SPARE. */
void unit_compare(struct builder *b, struct place place, unsigned size, u64 value,
                  const struct pending_site *unless_equal);
/* Goes on at the guest's `target`. */
void unit_link(struct builder *b, unsigned condition, u64 target);
/* Ends the unit with a site for the instruction in hand. */
void unit_call_out(struct builder *b, enum site_kind kind);

/* ---- state.c ---- */

/* The code that enters and leaves translated code. Returns the position of the second. */
unsigned state_emit_gates(struct emitter *out, struct cache *cache, struct registers *registers);

/* Before code that needs the flags in RAX; that destroys the host's; that needs the host's. */
void flags_save(struct builder *b);
void flags_spoil(struct builder *b);
void flags_restore(struct builder *b);

/* The host register for a guest's register operand, which is `spare` if it has none of its own. */
unsigned register_for(struct builder *b, unsigned operand, unsigned spare);
/* The same, with the operand's value in it. */
unsigned register_take(struct builder *b, unsigned operand, unsigned spare);
/* After the operand has been written in `host`. */
void register_give_back(struct builder *b, unsigned operand, unsigned host);

/* ---- memory.c ---- */

/* Whether the memory operand of an instruction can be reached inline. */
bool memory_is_plain(const struct builder *b, const struct instruction *instruction);
/* The operand's offset in its segment, for LEA. It may use both spare registers. */
struct place memory_offset(struct builder *b);
/* Points ADDRESS to the start of the page that has `address`, or else goes to the site. */
void memory_check_page(struct builder *b, const struct page_table *table, u64 address,
                       const struct pending_site *pending);
/* These check an access, and return where to make it. SPARE is then free. */
struct place memory_operand(struct builder *b, unsigned size, bool writes);
struct place memory_stack(struct builder *b, enum gpr base, bool pushes);
void memory_move_stack(struct builder *b, s64 bytes);

/* ---- copy.c and control.c ---- */

/* Whether the instruction is on their lists. */
bool copy_knows(const struct builder *b, const struct instruction *instruction);
bool control_knows(const struct builder *b, const struct instruction *instruction);
void copy_translate(struct builder *b);
void control_translate(struct builder *b);
