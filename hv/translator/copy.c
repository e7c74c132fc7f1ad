/* The innocuous instructions. Each becomes the same instruction on the host, with other operands.
 */
#include "mmu/base/bytes.h"
#include "translator/builder.h"

#define HOST_CMPXCHG_PAIR (ESCAPED | 0xc7)
#define POPCNT_DIGIT      8

enum effect {
    WRITES_REG = 1 << 0,
    WRITES_RM = 1 << 1,
    DEFINES = 1 << 2, /* all of what it writes, from 32 bits up, and does not read it */
    READS_FLAGS = 1 << 3,
    SETS_FLAGS = 1 << 4,
    USES_RAX = 1 << 5, /* and RDX */
    HAS_BYTE_FORM = 1 << 6,
    SOURCE_IS_RM = 1 << 7, /* otherwise the destination is */
    ADDS_NUMBER = 1 << 8,  /* the instruction's, to the opcode */
};

/* It leaves some alone, or the manuals do not say. */
#define SETS_SOME_FLAGS (READS_FLAGS | SETS_FLAGS)
#define MODIFIES        (WRITES_RM | HAS_BYTE_FORM)
#define LOADS           (WRITES_REG | SOURCE_IS_RM)

/* An instruction's encodings. An opcode of 0 is none, except for ADD's. */
struct form {
    u16 opcode;      /* with a register in the reg field */
    u16 lone_opcode; /* with `extension` there, and perhaps an immediate */
    u16 effects;
    u8 extension;
};

#define ALU(name, effects)                                                                         \
    [OP_##name] = {8 * (OP_##name - OP_ADD), HOST_ALU_IMMEDIATE, effects, OP_##name - OP_ADD}
#define SHIFT(name, extension) [OP_##name] = {0, HOST_SHIFT, MODIFIES | SETS_SOME_FLAGS, extension}
#define BIT_TEST(name, opcode, effects, extension)                                                 \
    [OP_##name] = {ESCAPED | (opcode), ESCAPED | 0xba, (effects) | SETS_SOME_FLAGS, extension}
#define WIDE(name, extension)                                                                      \
    [OP_##name] = {0, HOST_UNARY, HAS_BYTE_FORM | USES_RAX | SETS_SOME_FLAGS, extension}

static const struct form forms[OPERATIONS] = {
    ALU(ADD, MODIFIES | SETS_FLAGS),
    ALU(OR, MODIFIES | SETS_FLAGS),
    ALU(ADC, MODIFIES | SETS_SOME_FLAGS),
    ALU(SBB, MODIFIES | SETS_SOME_FLAGS),
    ALU(AND, MODIFIES | SETS_FLAGS),
    ALU(SUB, MODIFIES | SETS_FLAGS),
    ALU(XOR, MODIFIES | SETS_FLAGS),
    ALU(CMP, HAS_BYTE_FORM | SETS_FLAGS),
    SHIFT(ROL, 0),
    SHIFT(ROR, 1),
    SHIFT(RCL, 2),
    SHIFT(RCR, 3),
    SHIFT(SHL, 4),
    SHIFT(SHR, 5),
    SHIFT(SAR, 7),
    [OP_TEST] = {HOST_TEST, HOST_UNARY, HAS_BYTE_FORM | SETS_FLAGS, 0},
    [OP_INC] = {0, HOST_INC, MODIFIES | SETS_SOME_FLAGS, 0},
    [OP_DEC] = {0, HOST_INC, MODIFIES | SETS_SOME_FLAGS, 1},
    [OP_NOT] = {0, HOST_UNARY, MODIFIES, 2},
    [OP_NEG] = {0, HOST_UNARY, MODIFIES | SETS_FLAGS, 3},
    [OP_IMUL] = {ESCAPED | 0xaf, .effects = LOADS | SETS_SOME_FLAGS},
    BIT_TEST(BT, 0xa3, 0, 4),
    BIT_TEST(BTS, 0xab, WRITES_RM, 5),
    BIT_TEST(BTR, 0xb3, WRITES_RM, 6),
    BIT_TEST(BTC, 0xbb, WRITES_RM, 7),
    [OP_MOV] = {HOST_STORE, HOST_STORE_IMMEDIATE, MODIFIES | DEFINES, 0},
    [OP_MOVZX] = {HOST_MOVZX, .effects = LOADS | DEFINES},
    [OP_MOVSX] = {HOST_MOVSX, .effects = LOADS | DEFINES},
    [OP_LEA] = {HOST_LEA, .effects = LOADS | DEFINES},
    [OP_SETCC] = {0, HOST_SETCC, WRITES_RM | READS_FLAGS | ADDS_NUMBER, 0},
    [OP_CMOVCC] = {HOST_CMOV, .effects = LOADS | READS_FLAGS | ADDS_NUMBER},
    [OP_XCHG] = {HOST_XCHG, .effects = MODIFIES | WRITES_REG},
    [OP_XADD] = {ESCAPED | 0xc0, .effects = MODIFIES | WRITES_REG | SETS_FLAGS},
    [OP_CMPXCHG] = {ESCAPED | 0xb0, .effects = MODIFIES | USES_RAX | SETS_SOME_FLAGS},
    [OP_CMPXCHG_PAIR] = {0, HOST_CMPXCHG_PAIR, WRITES_RM | USES_RAX | SETS_SOME_FLAGS, 1},
    [OP_IMUL_BY] = {HOST_IMUL_BY, .effects = LOADS | DEFINES | SETS_SOME_FLAGS},
    WIDE(MUL, 4),
    WIDE(IMUL_WIDE, 5),
    WIDE(DIV, 6),
    WIDE(IDIV, 7),
    [OP_CWD] = {0x99, .effects = USES_RAX | SETS_SOME_FLAGS},
    [OP_SHIFT_DOUBLE] = {ESCAPED | 0xa0, .effects = WRITES_RM | SETS_SOME_FLAGS | ADDS_NUMBER},
    [OP_BIT_COUNT] = {ESCAPED | 0xb0, .effects = LOADS | SETS_SOME_FLAGS | ADDS_NUMBER},
    [OP_BSWAP] = {ESCAPED | 0xc8, .effects = WRITES_RM},
};

/* The instruction in hand, as the host will have it. */
struct plan {
    unsigned opcode, effects;
    unsigned size, rm_size, immediate_size;
    unsigned reg, rm; /* the guest's operands; `reg` is OPERAND_NONE for `extension` */
    unsigned extension;
};

static bool is_division(enum operation operation)
{
    return operation == OP_DIV || operation == OP_IDIV;
}

static bool is_shift(enum operation operation)
{
    return operation >= OP_ROL && operation <= OP_SAR;
}

bool copy_knows(const struct builder *b, const struct instruction *instruction)
{
    const struct translator_features *features = &b->translator->features;
    enum operation operation = instruction->operation;

    if (operation == OP_BIT_COUNT && instruction->number == POPCNT_DIGIT)
        return features->popcnt;
    if (operation == OP_CMPXCHG_PAIR && instruction->size == 16)
        return features->cmpxchg16b;
    if (operation == OP_CMPXCHG)
        return instruction->destination == OPERAND_MEMORY;
    if (is_division(operation) || operation == OP_BSWAP)
        return instruction->size >= 4;
    return forms[operation].effects;
}

/* ---- Choosing the encoding ---- */

static void plan_lone(struct plan *plan, const struct instruction *instruction)
{
    enum operation operation = instruction->operation;

    plan->opcode = forms[operation].lone_opcode;
    plan->reg = OPERAND_NONE;
    if (instruction->source != OPERAND_IMMEDIATE) {
        if (is_shift(operation))
            plan->opcode = HOST_SHIFT_BY_CL;
    } else if (is_shift(operation) || alu_tests_bit(operation)) {
        plan->immediate_size = 1;
    } else if (operation <= OP_CMP && plan->size > 1 &&
               (u64)(s8)instruction->immediate == instruction->immediate) {
        plan->opcode = HOST_ALU_SHORT - 1; /* for sized() to add to */
        plan->immediate_size = 1;
    } else {
        plan->immediate_size = MIN(plan->size, 4);
    }
}

static void plan_special_cases(struct plan *plan, const struct instruction *instruction)
{
    switch (instruction->operation) {
    case OP_MOVZX:
    case OP_MOVSX:
        plan->opcode = plan->rm_size == 4 ? HOST_MOVSXD : sized(plan->opcode, plan->rm_size);
        break;
    case OP_LEA:
        plan->size = MIN(plan->size, instruction->address_size);
        break;
    case OP_CMPXCHG_PAIR:
        plan->size /= 2;
        break;
    case OP_IMUL_BY:
        plan->immediate_size = MIN(plan->size, 4);
        break;
    case OP_SHIFT_DOUBLE:
        plan->immediate_size = instruction->number % 2 == 0;
        break;
    case OP_BIT_COUNT:
        plan->opcode |= instruction->repeat ? REPEATED : 0;
        break;
    default:
        break;
    }
}

static struct plan make_plan(const struct instruction *instruction)
{
    const struct form *form = &forms[instruction->operation];
    struct plan plan = {form->opcode,
                        form->effects,
                        instruction->size,
                        instruction->size,
                        .reg = instruction->source,
                        instruction->destination,
                        form->extension};

    if (instruction->source == OPERAND_IMMEDIATE ||
        (!form->opcode && instruction->operation != OP_ADD)) {
        plan_lone(&plan, instruction);
    } else if (form->effects & SOURCE_IS_RM || instruction->source == OPERAND_MEMORY) {
        if (!(form->effects & SOURCE_IS_RM)) { /* the opcode's direction bit */
            plan.opcode |= 2;
            plan.effects ^= form->effects & WRITES_RM ? WRITES_RM | WRITES_REG : 0;
        }
        plan.reg = instruction->destination;
        plan.rm = instruction->source;
        plan.rm_size = instruction->source_size;
    }
    if (form->effects & HAS_BYTE_FORM)
        plan.opcode = sized(plan.opcode, plan.size);
    if (form->effects & ADDS_NUMBER)
        plan.opcode += instruction->number;
    if (instruction->lock)
        plan.opcode |= LOCKED;
    plan_special_cases(&plan, instruction);
    return plan;
}

/* ---- Emitting it ---- */

static unsigned stage(struct builder *b, const struct plan *plan, unsigned operand,
                      enum effect written, unsigned spare)
{
    bool defined = plan->effects & DEFINES && plan->effects & written && plan->size >= 4 &&
                   plan->reg != plan->rm;

    return (defined ? register_for : register_take)(b, operand, spare);
}

/* LEA's index may be in SPARE, which would be needed for a 16-bit destination on the stack. */
static struct place stage_rm(struct builder *b, const struct plan *plan)
{
    if (plan->rm == OPERAND_NONE)
        return in_register(RAX);
    if (plan->rm != OPERAND_MEMORY)
        return in_register(stage(b, plan, plan->rm, WRITES_RM, ADDRESS));
    if (b->instruction->operation != OP_LEA)
        return memory_operand(b, plan->rm_size, plan->effects & WRITES_RM);

    struct place offset = memory_offset(b);

    if (plan->size > 2)
        return offset;
    b->cover.base = NO_REGISTER;
    emit_op(&b->out, HOST_LEA, 4, ADDRESS, offset);
    return at_offset(ADDRESS, 0);
}

static unsigned stage_reg(struct builder *b, const struct plan *plan, struct place rm)
{
    if (plan->reg == OPERAND_NONE)
        return plan->extension;
    if (plan->reg == plan->rm)
        return rm.base;

    unsigned reg = stage(b, plan, plan->reg, WRITES_REG, SPARE);

    if (plan->rm != OPERAND_MEMORY || !alu_tests_bit(b->instruction->operation))
        return reg;
    /* The address has had the rest of the bit's number. */
    emit_load(&b->out, 4, SPARE, in_register(reg));
    emit_alu(&b->out, OP_AND, 4, in_register(SPARE), 8 * plan->size - 1);
    return SPARE;
}

/* The host must never take a divide error. An unsigned one is exactly a divisor that does not
 * exceed the upper half. A signed division is copied only if the upper half adds nothing, and the
 * divisor is neither 0 nor -1. Returns the divisor, which another vCPU can no longer change. */
static struct place guard_division(struct builder *b, unsigned size, struct place divisor)
{
    bool is_signed = b->instruction->operation == OP_IDIV;
    struct emitter *out = &b->out;

    flags_spoil(b);

    const struct pending_site *site = unit_add_site(b, is_signed ? SITE_DECODE : SITE_DIVIDE_ERROR);

    b->cover.base = NO_REGISTER;
    emit_load(out, size, ADDRESS, divisor);
    if (!is_signed) {
        emit_op(out, sized(HOST_CMP_RM, size), size, RDX, in_register(ADDRESS));
        unit_jump_to(b, IF_NOT_ABOVE, site);
        return in_register(ADDRESS);
    }
    emit_op(out, HOST_LEA, size, SPARE, at_offset(ADDRESS, 1));
    emit_alu(out, OP_CMP, size, in_register(SPARE), 1);
    unit_jump_to(b, IF_NOT_ABOVE, site);
    emit_load(out, size, SPARE, in_register(GUEST_RAX));
    emit_shift(out, OP_SAR, size, SPARE, 8 * size - 1);
    emit_op(out, sized(HOST_CMP_RM, size), size, RDX, in_register(SPARE));
    unit_jump_to(b, IF_NOT_EQUAL, site);
    return in_register(ADDRESS);
}

static void emit_planned(struct builder *b, const struct plan *plan, unsigned reg, struct place rm)
{
    const struct instruction *instruction = b->instruction;
    bool is_constant = instruction->operation == OP_MOV && rm.is_register && plan->size >= 4 &&
                       instruction->source == OPERAND_IMMEDIATE;

    if (is_constant) {
        emit_constant(&b->out, rm.base, instruction->immediate & size_mask(plan->size));
    } else if (instruction->operation == OP_BSWAP || instruction->operation == OP_CWD) {
        emit_short(&b->out, plan->opcode, plan->size, rm.base);
    } else {
        emit_op(&b->out, plan->opcode, plan->size, reg, rm);
        emit_number(&b->out, instruction->immediate, plan->immediate_size);
    }
}

void copy_translate(struct builder *b)
{
    struct plan plan = make_plan(b->instruction);
    struct place rm = stage_rm(b, &plan);
    unsigned reg = stage_reg(b, &plan, rm);

    if (is_division(b->instruction->operation))
        rm = guard_division(b, plan.size, rm);
    if (plan.effects & READS_FLAGS)
        flags_restore(b);
    if (plan.effects & USES_RAX)
        emit_load(&b->out, 8, RAX, in_register(GUEST_RAX));
    emit_planned(b, &plan, reg, rm);
    if (plan.effects & SETS_FLAGS) {
        b->flags_in_host = true;
        b->flags_in_rax = false;
    }
    if (plan.effects & USES_RAX) {
        emit_load(&b->out, 8, GUEST_RAX, in_register(RAX));
        register_give_back(b, RAX, GUEST_RAX);
        register_give_back(b, RDX, RDX);
    }
    if (plan.effects & WRITES_REG)
        register_give_back(b, plan.reg, reg);
    if (plan.effects & WRITES_RM && plan.rm != OPERAND_MEMORY)
        register_give_back(b, plan.rm, rm.base);
}
