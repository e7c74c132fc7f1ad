/* Random instructions and register values, the same on every run. */
#pragma once

#include "emul/decode.h"

#define PICK(array) ((array)[random_below(COUNT_OF(array))])

void random_seed(u64 seed);
u64 random_word(void);
u64 random_below(u64 bound);
/* Prefixes, an opcode and operand bytes: often an instruction, and often not. */
void random_bytes(u8 bytes[INSTRUCTION_MAX], unsigned code_size);
/* One that emul_execute takes. */
void random_instruction(u8 bytes[INSTRUCTION_MAX], unsigned code_size,
                        struct instruction *instruction);
/* Values on the edge of an overflow, and addresses among the `pages` pages from `base`. */
u64 random_value(u64 base, unsigned pages);
void random_registers(struct registers *registers, u64 base, unsigned pages);
/* In a static buffer. */
const char *hex_of(const u8 *bytes, unsigned length);
