/* The generators of random test cases. */
#include "generate.h"

#include <stdio.h>

#include "emul/alu.h"

#define FIRST_STATE 0x2545f4914f6cdd1d

static u64 state = FIRST_STATE;

void random_seed(u64 seed)
{
    state = FIRST_STATE * (2 * seed + 1);
}

u64 random_word(void)
{
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

u64 random_below(u64 bound)
{
    return (random_word() >> 16) % bound;
}

void random_bytes(u8 bytes[INSTRUCTION_MAX], unsigned code_size)
{
    static const u8 prefixes[] = {0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65,
                                  0x66, 0x66, 0x67, 0xf0, 0xf2, 0xf3};
    static const u8 counts[] = {0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 3, 10};
    unsigned at = 0;

    for (unsigned count = PICK(counts); at < count; at++)
        bytes[at] = code_size == 8 && !random_below(8) ? 0x40 + random_below(16) : PICK(prefixes);
    if (code_size == 8 && random_below(2))
        bytes[at++] = 0x40 + random_below(16);
    if (!random_below(3)) {
        bytes[at++] = 0x0f;
        if (!random_below(16))
            bytes[at++] = random_below(2) ? 0x01 : 0x38;
    }
    /* Zeros make displacements that stay near their base. */
    for (unsigned operands = at + 2, zeros = random_below(2); at < INSTRUCTION_MAX; at++)
        bytes[at] = zeros && at > operands ? 0 : random_below(256);
}

void random_instruction(u8 bytes[INSTRUCTION_MAX], unsigned code_size,
                        struct instruction *instruction)
{
    /* Rare encodings get their turn: a draw is kept only if its operation is behind. */
    static unsigned seen[OPERATIONS], total;

    do
        random_bytes(bytes, code_size);
    while (decode_instruction(bytes, INSTRUCTION_MAX, code_size, instruction) != DECODE_OK ||
           instruction->operation > OP_LODS || seen[instruction->operation] > total / 24);
    seen[instruction->operation]++;
    total++;
}

u64 random_value(u64 base, unsigned pages)
{
    static const u64 edges[] = {0, BIT(7), BIT(15), BIT(31), BIT(32), BIT(47), BIT(63)};
    u64 page = base + random_below(pages) * PAGE_SIZE;

    switch (random_below(8)) {
    case 0:
        return random_word();
    case 1:
        return PICK(edges) - random_below(2);
    case 2:
        return random_below(70);
    case 3:
        return page + 8 - random_below(24);
    case 4:
        return page + random_below(PAGE_SIZE);
    default:
        return page + align_down(random_below(PAGE_SIZE), 16);
    }
}

void random_registers(struct registers *registers, u64 base, unsigned pages)
{
    for (unsigned i = 0; i < GPRS; i++)
        registers->gpr[i] = random_value(base, pages);
    registers->rflags = RFLAGS_FIXED | (random_word() & (ALU_LOW_FLAGS | RFLAGS_OF | RFLAGS_DF));
}

const char *hex_of(const u8 *bytes, unsigned length)
{
    static char text[3 * INSTRUCTION_MAX + 1];

    for (size_t i = 0; i < length; i++)
        (void)snprintf(text + 3 * i, 4, "%02x ", bytes[i]);
    return text;
}
