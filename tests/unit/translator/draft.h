/* Random encodings of a chosen operation. */
#pragma once

#include "emul/decode.h"

struct draft {
    u8 bytes[2 * INSTRUCTION_MAX];
    unsigned operands_at;     /* just after the opcode */
    unsigned displacement_at; /* 0 unless it has one of 32 bits or more */
    struct instruction instruction;
};

/* Finds the opcodes of each operation. */
void draft_prepare(unsigned code_size);
/* If `base` is a register, a memory operand is a short way from it. */
void draft_make(struct draft *draft, enum operation operation, unsigned base);
/* Overwrites `size` bytes from `at`, and decodes it again. */
void draft_patch(struct draft *draft, unsigned at, u64 value, unsigned size);
