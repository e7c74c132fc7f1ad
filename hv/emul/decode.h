/* Turns the bytes of an x86 instruction into an operation and its operands. */
#pragma once

#include "lib/x86.h"

#define INSTRUCTION_MAX 15

enum operation {
    OP_NONE,
    /* Computed by the ALU. */
    OP_ADD,
    OP_OR,
    OP_ADC,
    OP_SBB,
    OP_AND,
    OP_SUB,
    OP_XOR,
    OP_CMP,
    OP_ROL,
    OP_ROR,
    OP_RCL,
    OP_RCR,
    OP_SHL,
    OP_SHR,
    OP_SAR,
    OP_TEST,
    OP_INC,
    OP_DEC,
    OP_NOT,
    OP_NEG,
    OP_IMUL,
    OP_BT,
    OP_BTS,
    OP_BTR,
    OP_BTC,
    OP_MOV, /* the first that is not */
    OP_MOVZX,
    OP_MOVSX,
    OP_MOV_FROM_SEGMENT,
    OP_LEA,
    OP_SETCC,
    OP_CMOVCC,
    OP_NOP,
    OP_XCHG,
    OP_XADD,
    OP_CMPXCHG,
    OP_CMPXCHG_PAIR,
    OP_PUSH,
    OP_POP,
    OP_LEAVE,
    OP_JCC,
    OP_JMP,
    OP_CALL,
    OP_RET,
    OP_MOVS,
    OP_STOS,
    OP_LODS,
    OP_INS,
    OP_OUTS,
    OP_PUSHF,

    /* From here on, never executed by emul_execute. These are for the translator, and where one
     * stands for several instructions, `number` is the low digit of the opcode. */
    OP_IMUL_BY, /* `source` times `immediate` */
    OP_MUL,
    OP_IMUL_WIDE,
    OP_DIV,
    OP_IDIV,
    OP_CWD,
    OP_SHIFT_DOUBLE, /* by `immediate`, or by CL if `number` is odd */
    OP_BIT_COUNT,    /* BSF and BSR; with `repeat`, TZCNT, LZCNT and POPCNT */
    OP_BSWAP,
    OP_CHANGE_CARRY,
    OP_FENCE, /* `number` is its reg field */
    OP_CLD,
    OP_STD,
    OP_CLI,
    OP_STI,
    OP_CLAC,
    OP_STAC,
    OP_SWAPGS,
    OP_SYSCALL,
    OP_SYSRET,
    OP_SGDT,
    OP_SIDT,

    /* These are for the run loop. */
    OP_MOV_TO_CR,
    OP_MOV_FROM_CR,
    OP_MOV_TO_DR,
    OP_MOV_FROM_DR,
    OP_CLTS,
    OP_LMSW,
    OP_SMSW,
    OP_INVLPG,
    OP_INVPCID,
    OP_INVD,
    OP_WBINVD,
    OP_CPUID,
    OP_RDMSR,
    OP_WRMSR,
    OP_RDPMC,
    OP_RDTSC,
    OP_RDTSCP,
    OP_XSETBV,
    OP_HLT,
    OP_PAUSE,
    OP_MONITOR,
    OP_MWAIT,
    OP_VMCALL,
    OP_VMMCALL,
    OP_IN,
    OP_OUT,
    OP_INT,
    OP_INT1,
    OP_INT3,
    OP_INTO,
    OP_IRET,
    OP_JMP_FAR,
    OP_CALL_FAR,
    OP_RET_FAR,
    OP_POPF,
    OP_POP_SEGMENT,
    OP_USE_SELECTOR, /* any other that looks up a descriptor; only its source is decoded */
    OPERATIONS,
};

/* An operand is an enum gpr, or one of these. */
enum operand {
    OPERAND_AH = GPRS, /* then CH, DH and BH */
    OPERAND_MEMORY = OPERAND_AH + 4,
    OPERAND_IMMEDIATE,
    OPERAND_NONE,
};

#define BASE_RIP (OPERAND_NONE + 1) /* the address of the next instruction */

struct instruction {
    u64 immediate; /* sign-extended; for a relative branch, from the next instruction */
    u64 displacement;
    u8 operation;
    u8 length;
    u8 size, source_size, address_size; /* in bytes */
    u8 destination, source;             /* enum operand; a lone operand is both */
    u8 number;                          /* a control, debug or segment register; a condition */
    u8 segment, base, index, scale;     /* of a memory operand; `scale` is a shift count */
    bool lock, repeat;
    bool delays_traps; /* MOV SS and POP SS: until after the next instruction */
};

enum decode_result {
    DECODE_OK,
    DECODE_SHORT,   /* it goes on beyond the bytes given, or beyond INSTRUCTION_MAX */
    DECODE_UNKNOWN, /* invalid, or not in the tables */
};

/* `code_size` is 2, 4 or 8: the default address size of the code segment. */
enum decode_result decode_instruction(const u8 *bytes, unsigned available, unsigned code_size,
                                      struct instruction *instruction);
