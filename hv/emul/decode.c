/* The decoder: prefixes, opcode, ModRM and immediates, in that order (SDM vol. 2, ch. 2). */
#include "emul/decode.h"

#include "emul/opcodes.h"
#include "mmu/base/bytes.h"

enum prefix {
    PREFIX_ES = 0x26,
    PREFIX_CS = 0x2e,
    PREFIX_SS = 0x36,
    PREFIX_DS = 0x3e,
    PREFIX_REX = 0x40,
    PREFIX_FS = 0x64,
    PREFIX_GS = 0x65,
    PREFIX_OPERAND = 0x66,
    PREFIX_ADDRESS = 0x67,
    PREFIX_LOCK = 0xf0,
    PREFIX_REPNE = 0xf2,
    PREFIX_REP = 0xf3,
};

enum rex_bit {
    REX_B = 1,
    REX_X = 2,
    REX_R = 4,
    REX_W = 8,
    REX_BITS = 15
};

#define MOD_REGISTER 3
#define NO_OVERRIDE  SEGMENT_REGISTERS

struct decoder {
    const u8 *bytes;
    unsigned available, position; /* `position` passes `available` if the bytes run out */
    unsigned code_size;
    u8 rex, repeat, segment;
    bool operand_prefix, address_prefix;
    u8 opcode, mod, reg, rm;
    bool invalid;
    struct instruction *out;
};

/* Returns the next `size` bytes, sign-extended. */
static u64 take(struct decoder *d, unsigned size)
{
    d->position += size;
    if (d->position > d->available)
        return 0;
    return sign_extend(load_sized(d->bytes + d->position - size, size), size);
}

static bool note_legacy_prefix(struct decoder *d, u8 byte)
{
    switch (byte) {
    case PREFIX_ES:
    case PREFIX_CS:
    case PREFIX_SS:
    case PREFIX_DS:
        if (d->code_size != 8)
            d->segment = byte >> 3 & 3;
        return true;
    case PREFIX_FS:
    case PREFIX_GS:
        d->segment = SEG_FS + (byte & 1);
        return true;
    case PREFIX_OPERAND:
        d->operand_prefix = true;
        return true;
    case PREFIX_ADDRESS:
        d->address_prefix = true;
        return true;
    case PREFIX_LOCK:
        d->out->lock = true;
        return true;
    case PREFIX_REPNE:
    case PREFIX_REP:
        d->repeat = byte;
        return true;
    default:
        return false;
    }
}

/* Returns the byte after them. A REX prefix counts only if it is the last. */
static u8 take_prefixes(struct decoder *d)
{
    for (;;) {
        u8 byte = (u8)take(d, 1);

        if (d->code_size == 8 && (byte & ~REX_BITS) == PREFIX_REX)
            d->rex = byte;
        else if (note_legacy_prefix(d, byte))
            d->rex = 0;
        else
            return byte;
    }
}

static struct opcode group_member(struct opcode group, unsigned reg)
{
    struct opcode member = opcode_groups[group.operation][reg];

    member.flags |= group.flags;
    if (member.destination == FORM_NONE && member.source == FORM_NONE) {
        member.destination = group.destination;
        member.source = group.source;
    }
    return member;
}

/* Takes the ModRM byte too, if there is one. */
static struct opcode take_opcode(struct decoder *d)
{
    const struct opcode *map = opcodes_plain;

    d->opcode = take_prefixes(d);
    if (d->opcode == OPCODE_ESCAPE) {
        map = opcodes_0f;
        d->opcode = (u8)take(d, 1);
        if (d->opcode == OPCODE_ESCAPE_38) {
            map = opcodes_0f38;
            d->opcode = (u8)take(d, 1);
        }
    }

    struct opcode opcode = map[d->opcode];

    if (opcode.operation == OP_XCHG && opcode.source == FORM_ACC && !(d->opcode & 7) &&
        (!(d->rex & REX_B) || d->repeat == PREFIX_REP))
        return (struct opcode){.operation = d->repeat == PREFIX_REP ? OP_PAUSE : OP_NOP};
    if (opcode.destination < FORM_REG && opcode.source < FORM_REG)
        return opcode;

    u8 modrm = (u8)take(d, 1);

    d->mod = modrm >> 6;
    d->reg = modrm >> 3 & 7;
    d->rm = modrm & 7;
    if (map == opcodes_0f && d->opcode == OPCODE_SYSTEM && d->mod == MOD_REGISTER &&
        opcodes_0f01[modrm % COUNT_OF(opcodes_0f01)].operation != OP_NONE)
        return opcodes_0f01[modrm % COUNT_OF(opcodes_0f01)];
    return opcode.flags & OPCODE_GROUP ? group_member(opcode, d->reg) : opcode;
}

static bool prefixes_suit(const struct decoder *d, unsigned flags)
{
    if (flags & (d->code_size == 8 ? OPCODE_NOT_64 : OPCODE_ONLY_64))
        return false;
    if (flags & OPCODE_BRANCH)
        return d->code_size != 8 || !d->operand_prefix;
    if (flags & (OPCODE_NOT_F2 | OPCODE_NEEDS_F3))
        return d->repeat == PREFIX_REP || (!d->repeat && flags & OPCODE_NOT_F2);
    if (flags & OPCODE_NEEDS_66)
        return d->operand_prefix && !d->repeat;
    return !(flags & OPCODE_PLAIN) || (!d->operand_prefix && !d->repeat);
}

static u8 operand_size(const struct decoder *d, unsigned flags)
{
    if (flags & OPCODE_BYTE)
        return 1;
    if (flags & OPCODE_NATIVE)
        return d->code_size == 8 ? 8 : 4;
    if (d->rex & REX_W)
        return flags & OPCODE_MAX32 ? 4 : 8;
    if (!(flags & OPCODE_PLAIN) && d->operand_prefix != (d->code_size == 2))
        return 2;
    return d->code_size == 8 && flags & (OPCODE_STACK | OPCODE_BRANCH) ? 8 : 4;
}

static u8 extended(const struct decoder *d, unsigned field, enum rex_bit bit)
{
    return (u8)(d->rex & bit ? field + 8 : field);
}

static u8 register_operand(const struct decoder *d, unsigned field, enum rex_bit bit, unsigned size)
{
    if (size == 1 && !d->rex && field >= RSP)
        return (u8)(OPERAND_AH + field - RSP);
    return extended(d, field, bit);
}

static void take_address16(struct decoder *d)
{
    static const u8 bases[] = {RBX, RBX, RBP, RBP, RSI, RDI, RBP, RBX};
    struct instruction *out = d->out;

    if (d->mod == 0 && d->rm == 6) {
        out->displacement = take(d, 2);
        return;
    }
    out->base = bases[d->rm];
    if (d->rm < 4)
        out->index = d->rm & 1 ? RDI : RSI;
    if (d->mod)
        out->displacement = take(d, d->mod);
}

static void take_address32(struct decoder *d)
{
    struct instruction *out = d->out;
    unsigned base = d->rm;

    if (d->rm == RSP) {
        u8 sib = (u8)take(d, 1), index = extended(d, sib >> 3 & 7, REX_X);

        base = sib & 7;
        if (index != RSP) {
            out->index = index;
            out->scale = sib >> 6;
        }
    }
    if (d->mod == 0 && base == RBP) {
        if (d->rm == RBP && d->code_size == 8)
            out->base = BASE_RIP;
        out->displacement = take(d, 4);
        return;
    }
    out->base = extended(d, base, REX_B);
    if (d->mod)
        out->displacement = take(d, d->mod == 1 ? 1 : 4);
}

static u8 take_rm(struct decoder *d, unsigned size)
{
    if (d->mod == MOD_REGISTER)
        return register_operand(d, d->rm, REX_B, size);
    if (d->out->address_size == 2)
        take_address16(d);
    else
        take_address32(d);
    return OPERAND_MEMORY;
}

static u8 take_narrow_rm(struct decoder *d, u8 size)
{
    d->out->source_size = size;
    return take_rm(d, size);
}

static u8 immediate(struct decoder *d, u64 value)
{
    d->out->immediate = value;
    return OPERAND_IMMEDIATE;
}

static u8 take_operand(struct decoder *d, enum form form)
{
    struct instruction *out = d->out;

    switch (form) {
    case FORM_NONE:
        break;
    case FORM_HALF_ACC:
        out->source_size = out->size / 2;
        return RAX;
    case FORM_ACC:
        return RAX;
    case FORM_CL:
        out->source_size = 1;
        return RCX;
    case FORM_ONE:
        return immediate(d, 1);
    case FORM_OPCODE_REG:
        return register_operand(d, d->opcode & 7, REX_B, out->size);
    case FORM_OFFSET:
        out->displacement = take(d, out->address_size);
        return OPERAND_MEMORY;
    case FORM_IMM:
        return immediate(d, take(d, MIN(out->size, 4)));
    case FORM_IMM_FULL:
        return immediate(d, take(d, out->size));
    case FORM_IMM8:
        return immediate(d, take(d, 1));
    case FORM_IMM16:
        return immediate(d, (u16)take(d, 2));
    case FORM_FAR:
        d->position += out->size + sizeof(u16);
        break;
    case FORM_REG:
        return register_operand(d, d->reg, REX_R, out->size);
    case FORM_NUMBER:
        out->number = extended(d, d->reg, REX_R);
        break;
    case FORM_SEGMENT:
        out->number = d->reg;
        d->invalid |= d->reg > SEG_GS;
        break;
    case FORM_RM_STORE16:
        if (d->mod != MOD_REGISTER)
            out->size = out->source_size = 2;
        return take_rm(d, out->size);
    case FORM_MEM:
        d->invalid |= d->mod == MOD_REGISTER;
        return take_rm(d, out->size);
    case FORM_NO_MEM:
        d->invalid |= d->mod != MOD_REGISTER;
        break;
    case FORM_RM:
        return take_rm(d, out->size);
    case FORM_RM8:
        return take_narrow_rm(d, 1);
    case FORM_RM16:
        return take_narrow_rm(d, 2);
    case FORM_RM32:
        return take_narrow_rm(d, 4);
    case FORM_RM_REG:
        return extended(d, d->rm, REX_B);
    }
    return OPERAND_NONE;
}

static void take_operands(struct decoder *d, struct opcode opcode)
{
    struct instruction *out = d->out;

    out->address_size = (u8)(!d->address_prefix ? d->code_size : d->code_size == 4 ? 2 : 4);
    out->size = out->source_size = operand_size(d, opcode.flags);
    out->number = d->opcode & 15;
    out->delays_traps = (opcode.operation == OP_POP_SEGMENT && d->opcode == OPCODE_POP_SS) ||
                        (opcode.destination == FORM_SEGMENT && d->reg == SEG_SS);
    out->destination = take_operand(d, opcode.destination);
    out->source = opcode.source == FORM_NONE ? out->destination : take_operand(d, opcode.source);
    if (opcode.flags & (OPCODE_THEN_IMM | OPCODE_THEN_IMM8))
        take_operand(d, opcode.flags & OPCODE_THEN_IMM ? FORM_IMM : FORM_IMM8);
    if (d->segment != NO_OVERRIDE)
        out->segment = d->segment;
    else
        out->segment = out->base == RSP || out->base == RBP ? SEG_SS : SEG_DS;
}

/* Returns false if LOCK is not allowed. */
static bool settle_special_cases(struct instruction *out, unsigned flags)
{
    if (out->operation == OP_INVPCID)
        out->source_size = 16;
    if (out->operation == OP_CMPXCHG_PAIR)
        out->size = out->source_size = out->size == 8 ? 16 : 8;
    if (out->operation == OP_XCHG && out->destination == OPERAND_MEMORY)
        out->lock = true;
    /* AMD's way to reach CR8 without REX. */
    if ((out->operation == OP_MOV_TO_CR || out->operation == OP_MOV_FROM_CR) && out->lock &&
        out->number == 0) {
        out->number = 8;
        return true;
    }
    return !out->lock || (flags & OPCODE_LOCKABLE && out->destination == OPERAND_MEMORY);
}

enum decode_result decode_instruction(const u8 *bytes, unsigned available, unsigned code_size,
                                      struct instruction *instruction)
{
    struct decoder d = {
        .bytes = bytes,
        .available = MIN(available, INSTRUCTION_MAX),
        .code_size = code_size,
        .segment = NO_OVERRIDE,
        .out = instruction,
    };

    *instruction = (struct instruction){.base = OPERAND_NONE, .index = OPERAND_NONE};

    struct opcode opcode = take_opcode(&d);
    bool known = opcode.operation != OP_NONE && prefixes_suit(&d, opcode.flags);

    if (known)
        take_operands(&d, opcode);
    if (d.position > d.available)
        return DECODE_SHORT;
    instruction->operation = opcode.operation;
    instruction->length = (u8)d.position;
    instruction->repeat = d.repeat;
    known = known && !d.invalid && settle_special_cases(instruction, opcode.flags);
    return known ? DECODE_OK : DECODE_UNKNOWN;
}
