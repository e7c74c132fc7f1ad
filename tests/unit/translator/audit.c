/* The audit of control flow: where a unit's jumps and sites lead, and what may be patched. */
#include "audit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "audit_step.h"
#include "fakes/fake_code_window.h"
#include "mmu/base/bytes.h"

#define JUMP_LENGTH       5
#define INSTRUCTIONS_MOST 1024

/* Of each byte of the window. */
enum mark {
    BEGINS_INSTRUCTION = 1 << 0,
    BEGINS_UNIT = 1 << 1, /* its code */
    JUMPED_TO = 1 << 2,
    RESUMED_AT = 1 << 3,
    AWAITS_CHAINING = 1 << 4,
};

static const struct translator *watched;
static u8 marks[CODE_WINDOW_SIZE];
static u64 marks_used;

static struct host_instruction code[INSTRUCTIONS_MOST];
static unsigned count;
static u64 largest_r11[UNIT_SIZE_MAX]; /* on any way to each byte of the unit */

void audit_require(bool holds, const struct host_instruction *instruction, const char *otherwise)
{
    ZydisFormatter formatter;
    char text[128];

    if (holds)
        return;
    ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_INTEL);
    for (const struct host_instruction *line = code; line < code + count; line++) {
        ZydisFormatterFormatInstruction(&formatter, &line->is, line->operands,
                                        line->is.operand_count_visible, text, sizeof text,
                                        (uintptr_t)line->at, NULL);
        (void)fprintf(stderr, "%s %p %s\n", line == instruction ? "=>" : "  ", line->at, text);
    }
    (void)fprintf(stderr, "unsafe code: %s\n", otherwise);
    abort();
}

static u8 *mark_of(const u8 *at)
{
    u64 offset = (uintptr_t)at - (uintptr_t)watched->cache;

    audit_require(offset < sizeof marks, NULL, "an address outside the window");
    marks_used = MAX(marks_used, offset + 1);
    return &marks[offset];
}

static const u8 *end_of(const struct host_instruction *instruction)
{
    return instruction->at + instruction->is.length;
}

static const struct host_instruction *decode(const u8 *at, const u8 *end)
{
    struct host_instruction *next = &code[count];
    ZydisDecoder decoder;

    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    audit_require(count < COUNT_OF(code) &&
                      ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, at, (size_t)(end - at),
                                                          &next->is, next->operands)),
                  NULL, "what follows is no instruction");
    next->at = at;
    count++;
    return next;
}

/* NULL unless it is a direct jump. */
static const u8 *target_of(const struct host_instruction *instruction)
{
    if (!instruction->is.meta.branch_type || !is_immediate(instruction->operands))
        return NULL;
    audit_require(instruction->is.raw.imm[0].size == 32 && !instruction->is.raw.prefix_count,
                  instruction, "a jump of an unusual form");
    return end_of(instruction) + instruction->operands[0].imm.value.s;
}

/* ---- Units ---- */

/* C goes on from a failed check with no register but the guest's. */
static const u8 *note_site(const struct host_instruction *push, const u8 *unit, const u8 *end)
{
    const u8 *at = (const u8 *)watched->cache + push->operands[0].imm.value.s;
    const struct site *site = (const struct site *)at;

    audit_require(is_immediate(push->operands) && push->is.operand_width == 64 && at > push->at &&
                      at + sizeof *site <= end,
                  push, "it pushes no site");
    audit_require(site->kind < SITE_KINDS && at - site->to_unit == unit, push, "a bad site");
    if (site->kind == SITE_CALL || site->kind == SITE_ADAPTED)
        audit_require(at + sizeof *site + sizeof(struct instruction) <= end, push,
                      "the site lacks its instruction");
    if (site->kind <= SITE_LOCKED)
        *mark_of(at - site->to_resume) |= RESUMED_AT;
    return at;
}

/* The code ends where its first site begins. */
static void survey(const u8 *unit, const u8 *end)
{
    const u8 *start = ((const struct unit *)unit)->code, *sites = end;

    for (const u8 *at = start; at < sites; at = end_of(&code[count - 1])) {
        const struct host_instruction *now = decode(at, sites);
        const u8 *target = target_of(now);

        *mark_of(at) |= BEGINS_INSTRUCTION;
        if (target >= start && target < end)
            *mark_of(target) |= JUMPED_TO;
        if (now->is.mnemonic == ZYDIS_MNEMONIC_PUSH) {
            const u8 *site = note_site(now, unit, end);

            sites = MIN(sites, site);
        }
    }
    for (const u8 *at = unit; at < end; at++)
        audit_require(!*mark_of(at) || (*mark_of(at) & BEGINS_INSTRUCTION &&
                                        (at == start || at >= start + JUMP_LENGTH)),
                      NULL, "a way in is within an instruction, or where a patch may go");
}

static void check_direct_jump(const struct knowledge *known, const struct host_instruction *jump)
{
    const u8 *target = target_of(jump);
    bool inside = target >= code->at && target < end_of(&code[count - 1]);

    if (inside && target > jump->at) {
        largest_r11[target - code->at] = MAX(largest_r11[target - code->at], known->r11_below - 1);
        *mark_of(end_of(jump) - sizeof(s32)) |= known->paid ? AWAITS_CHAINING : 0;
        return;
    }
    audit_require(inside ? largest_r11[target - code->at] == UINT64_MAX
                         : *mark_of(target) & BEGINS_UNIT,
                  jump, "it leads to neither a unit nor its loop");
    audit_require(known->paid, jump, "it may loop for free");
}

static void check_indirect_jump(const struct knowledge *known, const struct host_instruction *jump)
{
    const struct cache *cache = watched->cache;

    audit_require(jump->is.meta.branch_type == ZYDIS_BRANCH_TYPE_NEAR &&
                      (is_at(jump->operands, cache->jump_code, ZYDIS_REGISTER_R11) ||
                       (is_field(jump->operands, &cache->held) && known->holds_code)),
                  jump, "its target was not looked up");
    audit_require(known->paid, jump, "it may loop for free");
    audit_require(jump + 1 < code + count && jump[1].is.mnemonic == ZYDIS_MNEMONIC_INT3, jump,
                  "speculation runs past it");
}

/* The one instruction that moves RSP is the push before a jump to the gate that pops it. */
static void check_stub(const struct host_instruction *push)
{
    const struct host_instruction *jump = push + 1;

    audit_require(jump < code + count && jump->is.mnemonic == ZYDIS_MNEMONIC_JMP &&
                      target_of(jump) == watched->cache->leave &&
                      *mark_of(jump->at) == BEGINS_INSTRUCTION,
                  push, "it does not leave");
}

static void check_unit(const u8 *unit, const u8 *end)
{
    const struct host_instruction *before = NULL;
    struct knowledge known = {0};
    bool reachable = true;

    audit_require((u64)(end - unit) <= UNIT_SIZE_MAX, NULL, "the unit is too long");
    memset(largest_r11, 0, (size_t)(end - unit) * sizeof *largest_r11);
    survey(unit, end);
    for (const struct host_instruction *now = code; now < code + count; now++) {
        u8 mark = *mark_of(now->at);

        if (reachable || mark & RESUMED_AT)
            largest_r11[now->at - code->at] = UINT64_MAX;
        if (mark & JUMPED_TO)
            known = (struct knowledge){.r11_below = largest_r11[now->at - code->at] + 1};
        else if (mark & RESUMED_AT)
            known = (struct knowledge){.holds_code = known.holds_code, .paid = known.paid};
        if (mark & (JUMPED_TO | RESUMED_AT)) {
            before = NULL;
            reachable = true;
        }
        if (!reachable && now->is.mnemonic == ZYDIS_MNEMONIC_INT3)
            continue;
        if (now->is.mnemonic == ZYDIS_MNEMONIC_PUSH) {
            check_stub(now++);
        } else {
            audit_step(watched->cache, &known, before, now);
            if (now->is.meta.branch_type)
                (target_of(now) ? check_direct_jump : check_indirect_jump)(&known, now);
        }
        reachable = now->is.mnemonic != ZYDIS_MNEMONIC_JMP;
        before = now;
    }
    audit_require(!reachable, NULL, "the code runs into its sites");
    *mark_of(code->at) |= BEGINS_UNIT;
}

/* ---- The rest ---- */

/* They are the same for every guest, so it is enough that they only move words. */
static void check_gates(const u8 *at, const u8 *end)
{
    for (; at < end; at = end_of(&code[count - 1])) {
        const struct host_instruction *now = decode(at, end);
        ZydisMnemonic mnemonic = now->is.mnemonic;

        audit_require(mnemonic == ZYDIS_MNEMONIC_MOV || mnemonic == ZYDIS_MNEMONIC_PUSH ||
                          mnemonic == ZYDIS_MNEMONIC_POP || mnemonic == ZYDIS_MNEMONIC_JMP ||
                          mnemonic == ZYDIS_MNEMONIC_RET || mnemonic == ZYDIS_MNEMONIC_INT3,
                      now, "it has no place in a gate");
    }
}

static void check_chaining(const u8 *at)
{
    audit_require(*mark_of(at) & AWAITS_CHAINING, NULL, "what was chained is no branch");
    audit_require(*mark_of(at + sizeof(s32) + (s32)load_sized(at, 4)) & BEGINS_UNIT, NULL,
                  "a branch was chained to no unit");
}

/* Such jumps cost no budget, so they must not form a ring. */
static void check_replacement(const u8 *at)
{
    const struct host_instruction *jump = decode(at, at + JUMP_LENGTH);

    audit_require(*mark_of(at) & BEGINS_UNIT && jump->is.mnemonic == ZYDIS_MNEMONIC_JMP &&
                      target_of(jump) > at && *mark_of(target_of(jump)) & BEGINS_UNIT,
                  jump, "it does not lead from a unit to a newer one");
}

static void check_write(const u8 *at, u64 size)
{
    const struct cache *cache = watched->cache;

    count = 0;
    if (!cache->first_unit) {
        check_gates(at, at + size);
    } else if (at != cache->free) {
        audit_require(size == sizeof(s32) || size == JUMP_LENGTH, NULL, "an unknown patch");
        (size == JUMP_LENGTH ? check_replacement : check_chaining)(at);
    } else {
        if (at == cache->first_unit) {
            u8 *first = mark_of(at);

            memset(first, 0, (size_t)(marks + marks_used - first));
            marks_used = 0;
        }
        check_unit(at, at + size);
    }
}

void audit_watch(const struct translator *translator)
{
    watched = translator;
    fake_code_window_written = check_write;
}
