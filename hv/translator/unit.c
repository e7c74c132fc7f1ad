/* Builds a unit: the comparison of the guest's code, its instructions, and then its sites. */
#include "emul/execute.h"
#include "host/panic.h"
#include "lib/string.h"
#include "translator/builder.h"

#define HOST_PUSH_IMMEDIATE 0x68
#define FILLER              0xcc

struct pending_site *unit_add_site(struct builder *b, enum site_kind kind)
{
    ASSERT(b->site_count < BUILDER_SITES);

    struct pending_site *pending = &b->sites[b->site_count++];

    *pending = (struct pending_site){{b->rip, .kind = kind, .undone = (u8)(b->count - b->done)},
                                     .resume_at = b->out.length};
    return pending;
}

void unit_jump_to(struct builder *b, unsigned condition, const struct pending_site *site)
{
    ASSERT(b->jump_count < BUILDER_JUMPS);
    b->jumps[b->jump_count].position = (u16)emit_jump(&b->out, condition);
    b->jumps[b->jump_count++].site = (u16)(site - b->sites);
}

void unit_compare(struct builder *b, struct place place, unsigned size, u64 value,
                  const struct pending_site *unless_equal)
{
    if (fits_32_bits(value)) {
        emit_alu(&b->out, OP_CMP, size, place, value);
    } else {
        emit_constant(&b->out, SPARE, value);
        emit_op(&b->out, sized(HOST_CMP_RM, size), size, SPARE, place);
    }
    unit_jump_to(b, IF_NOT_EQUAL, unless_equal);
}

/* A loop within the unit need not compare its code again: only another vCPU can have changed that,
 * and this one sees it when the budget is spent, if not at a serializing instruction before. */
void unit_link(struct builder *b, unsigned condition, u64 target)
{
    const struct unit *known = cache_search(b->cache, target);

    flags_save(b);
    b->closed = condition == ALWAYS;
    if (target == b->start || known) {
        emit_aim(&b->out, emit_jump(&b->out, condition),
                 target == b->start ? b->out.origin + b->loop_at : known->code);
        return;
    }

    struct pending_site *pending = unit_add_site(b, SITE_LINK);

    unit_jump_to(b, condition, pending);
    pending->resume_at = b->out.length - sizeof(s32);
    pending->site.rip = target;
    pending->site.undone = 0;
}

void unit_call_out(struct builder *b, enum site_kind kind)
{
    flags_save(b);
    unit_jump_to(b, ALWAYS, unit_add_site(b, kind));
    b->closed = true;
}

/* ---- The instructions ---- */

static bool uses_memory(const struct instruction *instruction)
{
    return instruction->operation != OP_NOP &&
           (instruction->destination == OPERAND_MEMORY || instruction->source == OPERAND_MEMORY);
}

static bool is_inline(const struct builder *b, const struct instruction *instruction)
{
    return (copy_knows(b, instruction) || control_knows(b, instruction)) &&
           (!uses_memory(instruction) || memory_is_plain(b, instruction));
}

/* Returns how many bytes they take. */
static unsigned decode_all(struct builder *b, const u8 *bytes, unsigned available)
{
    unsigned length = 0;

    for (bool ended = false; !ended && b->count < UNIT_INSTRUCTIONS; b->count++) {
        struct instruction *instruction = &b->instructions[b->count];

        if (decode_instruction(bytes + length, available - length, b->code_size, instruction) !=
            DECODE_OK)
            break;
        ended = operation_branches(instruction->operation) || !is_inline(b, instruction) ||
                adapt_wants_call(b->cache, b->start + length);
        length += instruction->length;
    }
    return length;
}

/* Invariant 3. Pieces may overlap, but none has a byte that the unit lacks, which could be data. */
static void emit_entry(struct builder *b, const u8 *bytes, unsigned length)
{
    const struct pending_site *site = unit_add_site(b, SITE_ENTRY);
    unsigned widest = 1U << (31 - __builtin_clz(MIN(length, 8)));

    memory_check_page(b, &b->cache->pages.table[PAGES_FETCHED], b->start, site);
    for (unsigned done = 0, size; done < length; done += size) {
        size = length - done > 4 ? widest : MIN(widest, 4);

        unsigned at = MIN(done, length - size);

        unit_compare(b, at_offset(ADDRESS, (s64)(b->start % PAGE_SIZE + at)), size,
                     sign_extend(load_sized(bytes + at, size), size), site);
    }
    b->loop_at = b->out.length;
    emit_alu(&b->out, OP_SUB, 4, at_field(&b->cache->budget), b->count);
    unit_jump_to(b, IF_NEGATIVE, site);
}

static void emit_instructions(struct builder *b)
{
    for (; b->done < b->count; b->done++) {
        b->instruction = &b->instructions[b->done];
        if (!is_inline(b, b->instruction))
            unit_call_out(b, SITE_CALL);
        else if (adapt_wants_call(b->cache, b->rip))
            unit_call_out(b, SITE_ADAPTED);
        else if (copy_knows(b, b->instruction))
            copy_translate(b);
        else
            control_translate(b);
        b->rip = builder_next_rip(b);
    }
    if (!b->closed)
        unit_link(b, ALWAYS, b->rip);
}

/* ---- The sites ---- */

/* Returns the position of what it pushes. */
static unsigned emit_stub(struct builder *b, const struct pending_site *pending)
{
    enum page_use use = pending->site.kind == SITE_READ ? PAGES_READ : PAGES_WRITTEN;
    struct emitter *out = &b->out;

    for (unsigned i = 0; i < b->jump_count; i++)
        if (&b->sites[b->jumps[i].site] == pending)
            emit_aim(out, b->jumps[i].position, out->origin + out->length);
    if (pending->address == RECOVER_CONSTANT)
        emit_constant(out, ADDRESS, pending->constant);
    else if (pending->address == RECOVER_SUM)
        emit_op(out, sized(HOST_ADD_TO_REG, 8), 8, ADDRESS,
                at_element(b->cache->pages.table[use].guest, SPARE));
    emit_number(out, HOST_PUSH_IMMEDIATE, 1 + sizeof(u32));

    unsigned position = out->length - sizeof(u32);

    emit_aim(out, emit_jump(out, ALWAYS), b->cache->leave);
    return position;
}

static void emit_sites(struct builder *b)
{
    struct emitter *out = &b->out;
    unsigned pushed_at[BUILDER_SITES], count = b->site_count;

    for (unsigned i = 0; i < count; i++)
        pushed_at[i] = emit_stub(b, &b->sites[i]);
    while (out->length % sizeof(u64))
        emit_number(out, FILLER, 1);
    for (unsigned i = 0; i < count; i++) {
        struct site *site = &b->sites[i].site;

        store_sized(out->bytes + pushed_at[i], (u64)(out->origin + out->length - (u8 *)b->cache),
                    4);
        site->to_unit = (u16)out->length;
        site->to_resume = (u16)(out->length - b->sites[i].resume_at);
        emit_bytes(out, site, sizeof *site);
        if (site->kind == SITE_CALL || site->kind == SITE_ADAPTED)
            emit_bytes(out, b->instruction, sizeof *b->instruction);
    }
}

/* The decoder reads a copy of the code, which another vCPU may be writing. What it cannot decode
 * there, or finds across the end of the page, is fetched anew each time. */
void unit_build(struct builder *b, u64 rip, const u8 *code, const struct unit *next)
{
    unsigned available = MIN(bytes_left_in_page(rip), UNIT_BYTES);
    u8 bytes[UNIT_BYTES];

    b->start = b->rip = rip;
    b->count = b->done = b->site_count = b->jump_count = b->out.length = 0;
    b->closed = b->flags_in_host = false;
    b->flags_in_rax = true;
    b->cover = (struct cover){.base = NO_REGISTER};
    memcpy(bytes, code, available);
    emit_bytes(&b->out, &(struct unit){rip, next}, sizeof(struct unit));

    unsigned length = decode_all(b, bytes, available);

    if (length) {
        emit_entry(b, bytes, length);
        emit_instructions(b);
    } else {
        unit_call_out(b, SITE_DECODE);
    }
    emit_sites(b);
}
