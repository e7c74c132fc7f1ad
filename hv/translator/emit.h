/* Encodes the host's instructions into a buffer (SDM vol. 2, ch. 2). */
#pragma once

#include "translator/cache.h"

/* Beside an opcode's own byte. */
#define ESCAPED  0x100U /* by 0F */
#define LOCKED   0x200U
#define REPEATED 0x400U

/* An opcode with a form for bytes has that form here, and the wider one follows it. */
enum host_opcode {
    HOST_ADD_TO_REG = 0x02,
    HOST_OR_TO_REG = 0x0a,
    HOST_SUB_FROM_REG = 0x2a,
    HOST_CMP_RM = 0x38,
    HOST_MOVSXD = 0x63,
    HOST_IMUL_BY = 0x69,
    HOST_ALU_IMMEDIATE = 0x80,
    HOST_ALU_SHORT = 0x83,
    HOST_TEST = 0x84,
    HOST_XCHG = 0x86,
    HOST_STORE = 0x88,
    HOST_LOAD = 0x8a,
    HOST_LEA = 0x8d,
    HOST_POP_RM = 0x8f,
    HOST_SHIFT = 0xc0,
    HOST_STORE_IMMEDIATE = 0xc6,
    HOST_SHIFT_BY_CL = 0xd2,
    HOST_UNARY = 0xf6,
    HOST_INC = 0xfe,
    HOST_JUMP_OR_PUSH = 0xff,
    HOST_CMOV = ESCAPED | 0x40,
    HOST_SETCC = ESCAPED | 0x90,
    HOST_MOVZX = ESCAPED | 0xb6,
    HOST_MOVSX = ESCAPED | 0xbe,
};

/* What the reg field says under HOST_JUMP_OR_PUSH. */
#define EXTENSION_JUMP 4
#define EXTENSION_PUSH 6

enum condition {
    IF_NOT_EQUAL = 5,
    IF_NOT_ABOVE = 6,
    IF_ABOVE = 7,
    IF_NEGATIVE = 8,
    ALWAYS = 16,
};

#define NO_REGISTER OPERAND_NONE

/* What a ModRM byte can name. */
struct place {
    s32 displacement;
    u8 base, index, scale;
    bool is_register; /* `base` itself */
};

static inline struct place in_register(unsigned number)
{
    return (struct place){.base = (u8)number, .index = NO_REGISTER, .is_register = true};
}

static inline struct place at_offset(unsigned base, s64 displacement)
{
    return (struct place){(s32)displacement, (u8)base, .index = NO_REGISTER};
}

/* In the cache. */
static inline struct place at_field(const void *field)
{
    return at_offset(NO_REGISTER, (intptr_t)field);
}

/* In an array of words there. */
static inline struct place at_element(const void *array, unsigned index)
{
    return (struct place){(s32)(intptr_t)array, NO_REGISTER, (u8)index, .scale = 3};
}

static inline unsigned sized(unsigned opcode, unsigned size)
{
    return opcode + (size > 1);
}

static inline bool fits_32_bits(u64 value)
{
    return (u64)(s32)value == value;
}

struct emitter {
    const u8 *origin; /* where the bytes will be put */
    unsigned length;
    u8 bytes[UNIT_SIZE_MAX] ALIGNED(8);
};

void emit_bytes(struct emitter *out, const void *bytes, unsigned count);
void emit_number(struct emitter *out, u64 value, unsigned size);
#define EMIT_TEXT(out, text) emit_bytes(out, text, sizeof(text) - 1)

/* These always have a REX prefix, so no operand is AH, CH, DH or BH. */
void emit_op(struct emitter *out, unsigned opcode, unsigned size, unsigned reg, struct place place);
/* With the register in the opcode's low bits. */
void emit_short(struct emitter *out, unsigned opcode, unsigned size, unsigned reg);

/* `operation` is one of OP_ADD to OP_CMP. */
void emit_alu(struct emitter *out, enum operation operation, unsigned size, struct place place,
              u64 value);
/* `operation` is OP_SHL, OP_SHR or OP_SAR. */
void emit_shift(struct emitter *out, enum operation operation, unsigned size, unsigned reg,
                unsigned count);
/* These leave the flags alone. */
void emit_load(struct emitter *out, unsigned size, unsigned reg, struct place from);
void emit_store(struct emitter *out, unsigned size, struct place to, unsigned reg);
void emit_constant(struct emitter *out, unsigned reg, u64 value);

/* Returns the position of its distance, for emit_aim. */
unsigned emit_jump(struct emitter *out, unsigned condition);
void emit_aim(struct emitter *out, unsigned position, const u8 *target);

/* Of a jump whose own distance is stored at `from`. */
static inline s32 jump_distance(const u8 *from, const u8 *target)
{
    return (s32)((intptr_t)target - (intptr_t)from - (intptr_t)sizeof(s32));
}
