/* The opcode maps that drive the decoder (SDM vol. 2, appendix A). */
#pragma once

#include "emul/decode.h"

/* Where an operand is encoded. */
enum form {
    FORM_NONE,
    FORM_ACC,
    FORM_HALF_ACC,
    FORM_CL,
    FORM_ONE,
    FORM_OPCODE_REG,
    FORM_OFFSET,   /* an address, of the address size */
    FORM_IMM,      /* of the operand size, but at most 4 bytes */
    FORM_IMM_FULL, /* of the operand size */
    FORM_IMM8,
    FORM_IMM16,
    FORM_FAR, /* an offset and a selector */
    /* From here on, there is a ModRM byte. */
    FORM_REG,
    FORM_NUMBER,  /* the reg field names a control or debug register */
    FORM_SEGMENT, /* ... or a segment register */
    FORM_RM,
    FORM_RM8,
    FORM_RM16,
    FORM_RM32,
    FORM_RM_STORE16, /* 2 bytes if it is memory */
    FORM_RM_REG,     /* a register, whatever the mod field says */
    FORM_MEM,
    FORM_NO_MEM, /* no operand, and the mod field must not name memory */
};

enum opcode_flags {
    OPCODE_BYTE = 1 << 0,
    OPCODE_STACK = 1 << 1,  /* 64 bits by default in 64-bit code */
    OPCODE_BRANCH = 1 << 2, /* the same, and the vendors disagree about a 66 prefix there */
    OPCODE_NATIVE = 1 << 3, /* 64 bits in 64-bit code, otherwise 32 */
    OPCODE_MAX32 = 1 << 4,
    OPCODE_LOCKABLE = 1 << 5,
    OPCODE_NOT_64 = 1 << 6,
    OPCODE_ONLY_64 = 1 << 7,
    OPCODE_PLAIN = 1 << 8, /* with a 66, F2 or F3 prefix it is something else */
    OPCODE_NEEDS_66 = 1 << 9,
    OPCODE_GROUP = 1 << 10, /* `operation` is a row of opcode_groups */
    OPCODE_NOT_F2 = 1 << 11,
    OPCODE_NEEDS_F3 = 1 << 12,
    OPCODE_THEN_IMM = 1 << 13, /* a third operand, as FORM_IMM */
    OPCODE_THEN_IMM8 = 1 << 14,
};

/* A member of a group adds its flags to its opcode's; its forms, if it has any, replace them. */
struct opcode {
    u8 operation;
    u8 destination, source; /* enum form */
    u16 flags;
};

#define OPCODE_ESCAPE    0x0f
#define OPCODE_ESCAPE_38 0x38
#define OPCODE_SYSTEM    0x01 /* after the escape */
#define OPCODE_POP_SS    0x17

extern const struct opcode opcodes_plain[256], opcodes_0f[256], opcodes_0f38[256];
extern const struct opcode opcode_groups[][8];
/* 0F 01 with a mod field of 3, by the rest of the ModRM byte. These come before its group. */
extern const struct opcode opcodes_0f01[64];
