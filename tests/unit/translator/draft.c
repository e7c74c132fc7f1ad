/* An encoding is an opcode that is known to suit, with random prefixes and operands round it. */
#include "draft.h"

#include <string.h>

#include "emul/generate.h"
#include "mmu/base/bytes.h"
#include "unit.h"

#define OPCODES_MOST 512

struct opcode {
    bool repeated, escaped;
    u8 byte, reg;
};

static struct {
    struct opcode opcodes[OPCODES_MOST];
    unsigned count;
} pools[OPERATIONS];
static unsigned width;

static bool decode(struct draft *draft)
{
    return decode_instruction(draft->bytes, INSTRUCTION_MAX, width, &draft->instruction) ==
           DECODE_OK;
}

static bool is_prefix(u8 byte)
{
    return (byte & 0xe7) == 0x26 || (byte & 0xfc) == 0x64 || (byte & 0xfc) == 0xf0 ||
           byte == 0x0f || (width == 8 && byte >> 4 == 4);
}

/* With F3 only where that is needed. */
static void add_to_pool(struct opcode opcode)
{
    enum operation plain = OP_NONE;

    for (unsigned form = 0; form < 4; form++) {
        struct draft draft = {.bytes = {0xf3}};
        u8 *at = draft.bytes + form / 2;

        *at = 0x0f;
        at[opcode.escaped] = opcode.byte;
        at[opcode.escaped + 1] = (u8)(form % 2 * 0xc0 | opcode.reg << 3);
        if (!decode(&draft) || draft.instruction.operation == plain)
            continue;
        plain = draft.instruction.operation;
        opcode.repeated = form / 2;
        assert_true(pools[plain].count < OPCODES_MOST);
        pools[plain].opcodes[pools[plain].count++] = opcode;
    }
}

void draft_prepare(unsigned code_size)
{
    width = code_size;
    memset(pools, 0, sizeof pools);
    for (unsigned i = 0; i < 2 * 256 * 8; i++) {
        struct opcode opcode = {.escaped = i / 8 / 256, .byte = (u8)(i / 8), .reg = i % 8};

        if (opcode.escaped || !is_prefix(opcode.byte))
            add_to_pool(opcode);
    }
}

static u8 *put_prefixes(u8 *at, enum operation operation, struct opcode opcode, unsigned base)
{
    static const u8 segments[] = {0x26, 0x2e, 0x36, 0x3e, 0x64, 0x64, 0x64, 0x65, 0x65, 0x65};
    bool often_repeats =
        (operation >= OP_MOVS && operation <= OP_LODS) || operation == OP_BIT_COUNT;
    bool branches = operation >= OP_JCC && operation <= OP_RET;

    if (!random_below(base < GPRS ? 32 : 5))
        *at++ = PICK(segments);
    if (!random_below(branches ? 64 : 6))
        *at++ = 0x66;
    if (!random_below(16))
        *at++ = 0x67;
    if (!random_below(4))
        *at++ = 0xf0;
    if (opcode.repeated || !random_below(often_repeats ? 2 : 32))
        *at++ = random_below(8) ? 0xf3 : 0xf2;
    if (width == 8 && (random_below(3) || (base >= R8 && base < GPRS)))
        *at++ = (u8)(0x40 | random_below(8) << 1 | (base < GPRS ? base / R8 : random_below(2)));
    return at;
}

/* An instruction with no ModRM byte takes these as its immediate. */
static u8 *put_modrm(struct draft *draft, u8 *at, unsigned reg, unsigned base)
{
    unsigned mod = random_below(5) < 2 ? 3 : (unsigned)random_below(3);
    unsigned rm = random_below(8), sib = random_below(256);

    if (base < GPRS) {
        mod = 1;
        rm = base % R8;
        sib = RSP << 3 | RSP;
    } else if (mod != 3 && !random_below(4)) {
        rm = mod ? RSP : RSP + random_below(2);
    }
    *at++ = (u8)(mod << 6 | reg << 3 | rm);
    if (mod != 3 && rm == RSP)
        *at++ = (u8)sib;
    if (mod == 1)
        *at++ = (u8)(random_below(4) ? 8 * random_below(10) - 8 : random_below(80) - 8);
    if (mod == 2 || (mod == 0 && (rm == RSP ? sib % 8 : rm) == RBP)) {
        draft->displacement_at = (unsigned)(at - draft->bytes);
        store_sized(at, random_below(2 * PAGE_SIZE) - PAGE_SIZE, 4);
        at += 4;
    }
    return at;
}

void draft_make(struct draft *draft, enum operation operation, unsigned base)
{
    assert_true(pools[operation].count);
    if (operation == OP_FENCE) /* it has no form with memory */
        base = OPERAND_NONE;
    do {
        struct opcode opcode = pools[operation].opcodes[random_below(pools[operation].count)];
        u8 *at = put_prefixes(draft->bytes, operation, opcode, base);

        if (opcode.escaped)
            *at++ = 0x0f;
        *at++ = opcode.byte;
        draft->operands_at = (unsigned)(at - draft->bytes);
        draft->displacement_at = 0;
        if (!opcode.escaped && (opcode.byte & 0xfc) == 0xa0) /* MOV, with an address alone */
            draft->displacement_at = draft->operands_at;
        else
            at = put_modrm(draft, at, opcode.reg, base);
        store_sized(at, random_value(0, 1), 8);
    } while (!decode(draft) || draft->instruction.operation != operation);
}

void draft_patch(struct draft *draft, unsigned at, u64 value, unsigned size)
{
    store_sized(draft->bytes + at, value, size);
    assert_true(decode(draft));
}
