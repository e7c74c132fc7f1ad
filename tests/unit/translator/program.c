/* A program is written while it runs, just ahead of RIP. So each random instruction can be preceded
 * by those that aim it: at memory or the edge of a page, at code, or at a comparison that holds. */
#include "program.h"

#include <string.h>

#include "draft.h"
#include "emul/alu.h"
#include "emul/generate.h"
#include "mmu/base/bytes.h"
#include "trace.h"

#define ROOM          72 /* for an instruction, those that aim it, and a jump */
#define REVISITS_MOST 30
#define UNWRITTEN     0xf4 /* hlt */

static unsigned width, last_base;
static bool written[CODE_SIZE], ended;

static const struct registers *now(void)
{
    return &trace_now()->registers;
}

static bool is_free(u64 address, unsigned size)
{
    u64 offset = address - CODE_START;

    return offset < CODE_SIZE - 2 * ROOM && !memchr(written + offset, true, size);
}

static u64 free_place(void)
{
    u64 place = CODE_START + PAGE_SIZE - random_below(ROOM);

    for (unsigned tries = 0;
         tries < 50 && (!is_free(place, 2 * ROOM) || (!tries && random_below(8))); tries++)
        place = CODE_START + random_below(CODE_SIZE);
    return place;
}

static void append(const u8 *bytes, unsigned length)
{
    u64 rip = now()->rip;

    ended = ended || !is_free(rip, length);
    if (ended)
        return;
    memcpy(guest_at(rip), bytes, length);
    memset(written + (rip - CODE_START), true, length);
    ended = !trace_step();
}

/* ---- Aiming ---- */

static void set_register(unsigned reg, u64 value)
{
    u8 code[10] = {(u8)(0x48 | reg / R8), (u8)(0xb8 | reg % R8)};

    store_sized(code + 2, value, 8);
    append(code + (width == 4), width == 8 ? 10 : 5);
}

/* In halves, by `mov dword [address], value`. */
static void set_word(u64 address, u64 value)
{
    for (unsigned half = 0; half < width && address - DATA_START < DATA_SIZE; half += 4) {
        u8 code[11] = {0xc7, 0x04, 0x25};

        store_sized(code + 3, address + half, 4);
        store_sized(code + 7, value >> 8 * half, 4);
        append(code, sizeof code);
    }
}

/* 0 outside the data. */
static u64 word_at(u64 address, unsigned size)
{
    u64 offset = address - DATA_START;

    return offset <= DATA_SIZE - size ? load_sized(trace_now()->data + offset, size) : 0;
}

static u64 random_address(void)
{
    u64 inside = DATA_START + random_below(DATA_SIZE);

    switch (random_below(16)) {
    case 0:
        return width == 8 && random_below(2) ? random_word()
                                             : PAGE(2) + random_below(6 * PAGE_SIZE);
    case 1:
    case 2:
        return PAGE(3 + random_below(5)) + 16 - random_below(40);
    case 3:
        return PAGE(3 + random_below(5)) + 40 - 8 * random_below(12);
    case 4:
    case 5:
        return inside;
    default:
        return align_down(inside, 16);
    }
}

/* One that is in the data already is mostly left there. */
static void aim_register(unsigned reg)
{
    if (now()->gpr[reg] - DATA_START >= DATA_SIZE || !random_below(12))
        set_register(reg, random_address());
}

/* Returns the address that it will have. */
static u64 aim_operand(const struct instruction *instruction)
{
    if (alu_tests_bit(instruction->operation) && instruction->source < GPRS && random_below(8))
        set_register(instruction->source, random_below(4096) - 2048);

    u64 address = trace_address(instruction), wanted = random_address();

    if (instruction->base >= GPRS)
        return wanted;
    if (address - DATA_START >= DATA_SIZE || !random_below(12))
        set_register(instruction->base, now()->gpr[instruction->base] + wanted - address);
    last_base = instruction->base;
    return trace_address(instruction);
}

static u64 random_target(void)
{
    u64 earlier = trace.steps[trace.length - random_below(MIN(trace.length, 12) + 1)].registers.rip;

    return random_below(16)                ? free_place()
           : width == 8 && random_below(2) ? random_word()
                                           : earlier;
}

static void aim_direct_branch(struct draft *draft)
{
    const struct instruction *instruction = &draft->instruction;
    u64 next = now()->rip + instruction->length, distance = free_place() - next;
    unsigned size = instruction->length - draft->operands_at, back = 1 + (unsigned)random_below(6);

    if (size == 1)
        distance = random_below(40);
    if (instruction->operation == OP_JCC && back <= trace.length && !random_below(4))
        distance = trace.steps[trace.length - back].registers.rip - next;
    draft_patch(draft, draft->operands_at, distance, size);
}

static void aim_string(const struct instruction *instruction)
{
    if (instruction->repeat)
        set_register(RCX, random_below(random_below(4) ? 5 : 20));
    aim_register(RSI);
    if (random_below(4))
        aim_register(RDI);
    else
        set_register(RDI, now()->gpr[RSI] + random_below(20) - 10);
}

/* `address` is its memory operand's. */
static void aim_values(const struct instruction *instruction, u64 address)
{
    enum operation operation = instruction->operation;
    unsigned half = instruction->size / 2;
    bool negative = now()->gpr[RAX] >> (8 * MIN(instruction->size, 8) - 1) & 1;

    if (operation == OP_RET && !is_free(word_at(now()->gpr[RSP], width), INSTRUCTION_MAX)) {
        set_word(now()->gpr[RSP], random_target());
    } else if (operation == OP_JMP || operation == OP_CALL) {
        if (instruction->source < GPRS)
            set_register(instruction->source, random_target());
        else if (instruction->source == OPERAND_MEMORY)
            set_word(address, random_target());
    } else if (operation >= OP_MOVS && operation <= OP_LODS) {
        aim_string(instruction);
    } else if (operation == OP_CMPXCHG && random_below(2)) {
        set_register(RAX, word_at(address, instruction->size));
    } else if (operation == OP_CMPXCHG_PAIR && random_below(2)) {
        set_register(RAX, word_at(address, half));
        set_register(RDX, word_at(address + half, half));
    } else if ((operation == OP_DIV || operation == OP_IDIV) && !random_below(8)) {
        set_register(RAX, BIT(8 * instruction->size - 1)); /* the signed overflow */
        set_register(RDX, UINT64_MAX);
        if (instruction->source < GPRS)
            set_register(instruction->source, -random_below(3));
    } else if ((operation == OP_DIV || operation == OP_IDIV) && random_below(4)) {
        set_register(RDX, operation == OP_IDIV && negative ? UINT64_MAX : 0);
    }
}

/* `mov [reg + 8], al`, wherever that is. */
static void store_through(unsigned reg)
{
    const u8 code[] = {(u8)(0x40 | reg / R8), 0x88, 0x44, (u8)(RSP << 3 | reg % R8), 8};
    const struct instruction store = {.operation = OP_MOV,
                                      .size = 1,
                                      .address_size = (u8)width,
                                      .destination = OPERAND_MEMORY,
                                      .segment = SEG_DS,
                                      .base = (u8)reg,
                                      .index = OPERAND_NONE,
                                      .displacement = 8};

    if (trace_allows(&store))
        append(code + (width == 4), sizeof code - (width == 4));
}

/* Two accesses may share a check, unless what lies between has changed their base register. */
static void add_between_stores(const struct draft *draft)
{
    const struct instruction *instruction = &draft->instruction;
    const unsigned operands[] = {instruction->destination, instruction->source, RAX, RDX};
    unsigned operand = PICK(operands), base = operand < OPERAND_MEMORY ? operand % GPRS : RDX;

    aim_register(base);
    store_through(base);
    if (trace_allows(instruction))
        append(draft->bytes, instruction->length);
    store_through(base);
}

static void add_instruction(enum operation operation)
{
    struct draft draft;
    const struct instruction *instruction = &draft.instruction;
    u64 address = 0;

    draft_make(&draft, operation, random_below(3) ? OPERAND_NONE : last_base);
    if (operation_uses_stack(operation))
        aim_register(operation == OP_LEAVE ? RBP : RSP);
    if (!has_memory_operand(instruction) && (operation < OP_JCC || operation >= OP_PUSHF) &&
        !random_below(3)) {
        add_between_stores(&draft);
        return;
    }
    if (has_memory_operand(instruction))
        address = aim_operand(instruction);
    aim_values(instruction, address);
    if (has_memory_operand(instruction) && instruction->base >= GPRS && draft.displacement_at)
        draft_patch(&draft, draft.displacement_at,
                    instruction->displacement + address - trace_address(instruction),
                    draft.displacement_at == draft.operands_at ? instruction->address_size : 4);
    if (operation >= OP_JCC && operation <= OP_CALL && instruction->source == OPERAND_IMMEDIATE)
        aim_direct_branch(&draft);
    if (trace_allows(instruction))
        append(draft.bytes, instruction->length);
    if (instruction->destination % GPRS == instruction->base &&
        instruction->source == OPERAND_MEMORY)
        store_through(instruction->base);
}

/* ---- The program ---- */

/* Pushes and pops come in rows. */
static enum operation choose_operation(enum operation last)
{
    static const enum operation common[] = {OP_MOV, OP_MOV, OP_MOV, OP_LEA,  OP_PUSH,
                                            OP_POP, OP_JCC, OP_JCC, OP_CALL, OP_RET};
    enum operation any = OP_ADD + random_below(OP_CLI);

    if ((last == OP_PUSH || last == OP_POP) && random_below(3))
        return random_below(8) ? last : OP_PUSH + OP_POP - last;
    return random_below(4) ? any : PICK(common);
}

static void jump_away(void)
{
    u8 code[5] = {0xe9};

    store_sized(code + 1, free_place() - now()->rip - sizeof code, 4);
    append(code, sizeof code);
}

void program_make(unsigned code_size)
{
    enum operation operation = OP_NONE;

    width = code_size;
    last_base = RSP;
    ended = false;
    memset(written, false, sizeof written);
    memset(guest_at(CODE_START), UNWRITTEN, CODE_SIZE);
    trace_begin(free_place());
    for (unsigned revisits = 0; !ended;) {
        if (!is_free(now()->rip, 1))
            ended = ++revisits > REVISITS_MOST || !trace_step();
        else if (!is_free(now()->rip, ROOM))
            jump_away();
        else
            add_instruction(operation = choose_operation(operation));
    }
}
