#include "translator/emit.h"

#include "host/panic.h"
#include "lib/string.h"
#include "mmu/base/bytes.h"

#define MOD_BYTE     0x40U
#define MOD_WORD     0x80U
#define MOD_REGISTER 0xc0U

/* The buffer always has room for a whole word. */
void emit_number(struct emitter *out, u64 value, unsigned size)
{
    ASSERT(out->length + sizeof value <= sizeof out->bytes);
    store_sized(out->bytes + out->length, value, sizeof value);
    out->length += size;
}

void emit_bytes(struct emitter *out, const void *bytes, unsigned count)
{
    ASSERT(out->length + count <= sizeof out->bytes);
    memcpy(out->bytes + out->length, bytes, count);
    out->length += count;
}

static unsigned high_bit(unsigned reg)
{
    return reg >= R8 && reg < GPRS;
}

static void emit_opcode(struct emitter *out, unsigned opcode, unsigned size, unsigned rex)
{
    if (size == 2)
        emit_number(out, 0x66, 1);
    if (opcode & (LOCKED | REPEATED))
        emit_number(out, opcode & LOCKED ? 0xf0 : 0xf3, 1);
    rex |= size >= 8 ? 0x48 : 0x40;
    if (opcode & ESCAPED)
        emit_number(out, rex | 0x0f << 8 | (opcode & 0xff) << 16, 3);
    else
        emit_number(out, rex | (opcode & 0xff) << 8, 2);
}

/* RSP's number in the r/m field calls for a SIB byte, and in the index field means none. RBP's
 * number as a base with no displacement means that there is only a displacement. */
static void emit_memory(struct emitter *out, unsigned modrm, struct place place)
{
    bool based = place.base != NO_REGISTER, indexed = place.index != NO_REGISTER;
    unsigned base = based ? place.base & 7 : RBP, width = 4;

    if (based && (s8)place.displacement == place.displacement)
        width = place.displacement || base == RBP;
    if (based && width)
        modrm |= width == 1 ? MOD_BYTE : MOD_WORD;
    if (based && !indexed && base != RSP)
        emit_number(out, modrm | base, 1);
    else
        emit_number(out,
                    modrm | RSP |
                        (place.scale << 6 | (indexed ? place.index & 7 : RSP) << 3 | base) << 8,
                    2);
    emit_number(out, (u32)place.displacement, width);
}

void emit_op(struct emitter *out, unsigned opcode, unsigned size, unsigned reg, struct place place)
{
    emit_opcode(out, opcode, size,
                high_bit(reg) << 2 | high_bit(place.index) << 1 | high_bit(place.base));
    if (place.is_register)
        emit_number(out, MOD_REGISTER | (reg & 7) << 3 | (place.base & 7), 1);
    else
        emit_memory(out, (reg & 7) << 3, place);
}

void emit_short(struct emitter *out, unsigned opcode, unsigned size, unsigned reg)
{
    emit_opcode(out, opcode | (reg & 7), size, high_bit(reg));
}

void emit_alu(struct emitter *out, enum operation operation, unsigned size, struct place place,
              u64 value)
{
    bool is_short = size > 1 && (u64)(s8)value == value;

    emit_op(out, is_short ? HOST_ALU_SHORT : sized(HOST_ALU_IMMEDIATE, size), size,
            operation - OP_ADD, place);
    emit_number(out, value, is_short ? 1 : MIN(size, 4));
}

void emit_shift(struct emitter *out, enum operation operation, unsigned size, unsigned reg,
                unsigned count)
{
    emit_op(out, sized(HOST_SHIFT, size), size, operation == OP_SAR ? 7 : operation - OP_ROL,
            in_register(reg));
    emit_number(out, count, 1);
}

void emit_load(struct emitter *out, unsigned size, unsigned reg, struct place from)
{
    emit_op(out, sized(HOST_LOAD, size), size, reg, from);
}

void emit_store(struct emitter *out, unsigned size, struct place to, unsigned reg)
{
    emit_op(out, sized(HOST_STORE, size), size, reg, to);
}

void emit_constant(struct emitter *out, unsigned reg, u64 value)
{
    unsigned size = value >> 32 ? 8 : 4;

    if (size == 8 && fits_32_bits(value)) {
        emit_op(out, sized(HOST_STORE_IMMEDIATE, size), size, 0, in_register(reg));
        emit_number(out, value, 4);
    } else {
        emit_short(out, 0xb8, size, reg);
        emit_number(out, value, size);
    }
}

unsigned emit_jump(struct emitter *out, unsigned condition)
{
    if (condition == ALWAYS)
        emit_number(out, 0xe9, 5);
    else
        emit_number(out, 0x800f | condition << 8, 6);
    return out->length - sizeof(s32);
}

void emit_aim(struct emitter *out, unsigned position, const u8 *target)
{
    store_sized(out->bytes + position, (u32)jump_distance(out->origin + position, target), 4);
}
