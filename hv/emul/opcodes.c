/* The opcode maps. What is not listed is unknown to the emulator. */
#include "emul/opcodes.h"

enum group {
    GROUP_ALU,
    GROUP_SHIFT,
    GROUP_UNARY,
    GROUP_INC_BYTE,
    GROUP_INC,
    GROUP_POP,
    GROUP_MOV,
    GROUP_SELECTOR,
    GROUP_SYSTEM,
    GROUP_BIT,
    GROUP_PAIR,
    GROUP_FENCE,
};

/* clang-format off */
#define OP(name, destination, source, flags) {OP_##name, FORM_##destination, FORM_##source, flags}
#define BARE(name, flags) OP(name, NONE, NONE, flags)
#define GROUP(name, destination, source, flags) \
    {GROUP_##name, FORM_##destination, FORM_##source, OPCODE_GROUP | (flags)}

/* An opcode for bytes, and the next for the wider sizes. */
#define PAIR(at, KIND, name, destination, source, flags) \
    [at] = KIND(name, destination, source, OPCODE_BYTE | (flags)), \
    [(at) + 1] = KIND(name, destination, source, flags)
#define ALU(at, name, flags) \
    PAIR(at, OP, name, RM, REG, flags), \
    PAIR((at) + 2, OP, name, REG, RM, 0), \
    PAIR((at) + 4, OP, name, ACC, IMM, 0)

const struct opcode opcodes_plain[256] = {
    ALU(0x00, ADD, OPCODE_LOCKABLE),
    [0x07] = BARE(POP_SEGMENT, OPCODE_NOT_64),
    ALU(0x08, OR, OPCODE_LOCKABLE),
    ALU(0x10, ADC, OPCODE_LOCKABLE),
    [OPCODE_POP_SS] = BARE(POP_SEGMENT, OPCODE_NOT_64),
    ALU(0x18, SBB, OPCODE_LOCKABLE),
    [0x1f] = BARE(POP_SEGMENT, OPCODE_NOT_64),
    ALU(0x20, AND, OPCODE_LOCKABLE),
    ALU(0x28, SUB, OPCODE_LOCKABLE),
    ALU(0x30, XOR, OPCODE_LOCKABLE),
    ALU(0x38, CMP, 0),
    [0x40 ... 0x47] = OP(INC, OPCODE_REG, NONE, 0),
    [0x48 ... 0x4f] = OP(DEC, OPCODE_REG, NONE, 0),
    [0x50 ... 0x57] = OP(PUSH, OPCODE_REG, NONE, OPCODE_STACK),
    [0x58 ... 0x5f] = OP(POP, OPCODE_REG, NONE, OPCODE_STACK),
    [0x63] = OP(MOVSX, REG, RM32, OPCODE_ONLY_64 | OPCODE_PLAIN),
    [0x68] = OP(PUSH, IMM, NONE, OPCODE_STACK),
    [0x69] = OP(IMUL_BY, REG, RM, OPCODE_THEN_IMM),
    [0x6a] = OP(PUSH, IMM8, NONE, OPCODE_STACK),
    [0x6b] = OP(IMUL_BY, REG, RM, OPCODE_THEN_IMM8),
    PAIR(0x6c, OP, INS, NONE, NONE, OPCODE_MAX32),
    PAIR(0x6e, OP, OUTS, NONE, NONE, OPCODE_MAX32),
    [0x70 ... 0x7f] = OP(JCC, IMM8, NONE, OPCODE_BRANCH),
    PAIR(0x80, GROUP, ALU, RM, IMM, 0),
    [0x82] = GROUP(ALU, RM, IMM, OPCODE_BYTE | OPCODE_NOT_64),
    [0x83] = GROUP(ALU, RM, IMM8, 0),
    PAIR(0x84, OP, TEST, RM, REG, 0),
    PAIR(0x86, OP, XCHG, RM, REG, OPCODE_LOCKABLE),
    PAIR(0x88, OP, MOV, RM, REG, 0),
    PAIR(0x8a, OP, MOV, REG, RM, 0),
    [0x8c] = OP(MOV_FROM_SEGMENT, RM_STORE16, SEGMENT, 0),
    [0x8d] = OP(LEA, REG, MEM, 0),
    [0x8e] = OP(USE_SELECTOR, SEGMENT, RM16, 0),
    [0x8f] = GROUP(POP, RM, NONE, OPCODE_STACK),
    [0x90 ... 0x97] = OP(XCHG, OPCODE_REG, ACC, 0),
    [0x98] = OP(MOVSX, ACC, HALF_ACC, 0),
    [0x99] = BARE(CWD, 0),
    [0x9a] = OP(CALL_FAR, FAR, NONE, OPCODE_NOT_64),
    [0x9c] = BARE(PUSHF, OPCODE_STACK),
    [0x9d] = BARE(POPF, OPCODE_STACK),
    PAIR(0xa0, OP, MOV, ACC, OFFSET, 0),
    PAIR(0xa2, OP, MOV, OFFSET, ACC, 0),
    PAIR(0xa4, OP, MOVS, NONE, NONE, 0),
    PAIR(0xa8, OP, TEST, ACC, IMM, 0),
    PAIR(0xaa, OP, STOS, NONE, NONE, 0),
    PAIR(0xac, OP, LODS, NONE, NONE, 0),
    [0xb0 ... 0xb7] = OP(MOV, OPCODE_REG, IMM, OPCODE_BYTE),
    [0xb8 ... 0xbf] = OP(MOV, OPCODE_REG, IMM_FULL, 0),
    PAIR(0xc0, GROUP, SHIFT, RM, IMM8, 0),
    [0xc2] = OP(RET, IMM16, NONE, OPCODE_BRANCH),
    [0xc3] = BARE(RET, OPCODE_BRANCH),
    [0xc4 ... 0xc5] = OP(USE_SELECTOR, NONE, MEM, OPCODE_NOT_64), /* LES, LDS */
    PAIR(0xc6, GROUP, MOV, RM, IMM, 0),
    [0xc9] = BARE(LEAVE, OPCODE_STACK),
    [0xca] = OP(RET_FAR, IMM16, NONE, 0),
    [0xcb] = BARE(RET_FAR, 0),
    [0xcc] = BARE(INT3, 0),
    [0xcd] = OP(INT, IMM8, NONE, 0),
    [0xce] = BARE(INTO, OPCODE_NOT_64),
    [0xcf] = BARE(IRET, 0),
    PAIR(0xd0, GROUP, SHIFT, RM, ONE, 0),
    PAIR(0xd2, GROUP, SHIFT, RM, CL, 0),
    PAIR(0xe4, OP, IN, ACC, IMM8, OPCODE_MAX32),
    PAIR(0xe6, OP, OUT, IMM8, ACC, OPCODE_MAX32),
    [0xe8] = OP(CALL, IMM, NONE, OPCODE_BRANCH),
    [0xe9] = OP(JMP, IMM, NONE, OPCODE_BRANCH),
    [0xea] = OP(JMP_FAR, FAR, NONE, OPCODE_NOT_64),
    [0xeb] = OP(JMP, IMM8, NONE, OPCODE_BRANCH),
    PAIR(0xec, OP, IN, ACC, NONE, OPCODE_MAX32),
    PAIR(0xee, OP, OUT, ACC, NONE, OPCODE_MAX32),
    [0xf1] = BARE(INT1, 0),
    [0xf4] = BARE(HLT, 0),
    [0xf5] = BARE(CHANGE_CARRY, 0),
    PAIR(0xf6, GROUP, UNARY, RM, NONE, 0),
    [0xf8 ... 0xf9] = BARE(CHANGE_CARRY, 0),
    [0xfa] = BARE(CLI, 0),
    [0xfb] = BARE(STI, 0),
    [0xfc] = BARE(CLD, 0),
    [0xfd] = BARE(STD, 0),
    [0xfe] = GROUP(INC_BYTE, RM, NONE, OPCODE_BYTE),
    [0xff] = GROUP(INC, RM, NONE, 0),
};

const struct opcode opcodes_0f[256] = {
    [0x00] = GROUP(SELECTOR, NONE, RM16, 0),
    [OPCODE_SYSTEM] = GROUP(SYSTEM, RM, NONE, 0),
    [0x02 ... 0x03] = OP(USE_SELECTOR, NONE, RM16, 0), /* LAR, LSL */
    [0x05] = BARE(SYSCALL, 0),
    [0x06] = BARE(CLTS, 0),
    [0x07] = BARE(SYSRET, 0),
    [0x08] = BARE(INVD, 0),
    [0x09] = BARE(WBINVD, 0),
    /* Prefetches, ENDBR (a guest never has CET) and the long NOPs. */
    [0x0d] = OP(NOP, MEM, NONE, 0),
    [0x18] = OP(NOP, RM, NONE, 0),
    [0x1e ... 0x1f] = OP(NOP, RM, NONE, 0),
    [0x20] = OP(MOV_FROM_CR, RM_REG, NUMBER, OPCODE_NATIVE),
    [0x21] = OP(MOV_FROM_DR, RM_REG, NUMBER, OPCODE_NATIVE),
    [0x22] = OP(MOV_TO_CR, NUMBER, RM_REG, OPCODE_NATIVE),
    [0x23] = OP(MOV_TO_DR, NUMBER, RM_REG, OPCODE_NATIVE),
    [0x30] = BARE(WRMSR, 0),
    [0x31] = BARE(RDTSC, 0),
    [0x32] = BARE(RDMSR, 0),
    [0x33] = BARE(RDPMC, 0),
    [0x40 ... 0x4f] = OP(CMOVCC, REG, RM, 0),
    [0x80 ... 0x8f] = OP(JCC, IMM, NONE, OPCODE_BRANCH),
    [0x90 ... 0x9f] = OP(SETCC, RM, NONE, OPCODE_BYTE),
    [0xa1] = BARE(POP_SEGMENT, OPCODE_STACK),
    [0xa2] = BARE(CPUID, 0),
    [0xa3] = OP(BT, RM, REG, 0),
    [0xa4] = OP(SHIFT_DOUBLE, RM, REG, OPCODE_THEN_IMM8),
    [0xa5] = OP(SHIFT_DOUBLE, RM, REG, 0),
    [0xa9] = BARE(POP_SEGMENT, OPCODE_STACK),
    [0xab] = OP(BTS, RM, REG, OPCODE_LOCKABLE),
    [0xac] = OP(SHIFT_DOUBLE, RM, REG, OPCODE_THEN_IMM8),
    [0xad] = OP(SHIFT_DOUBLE, RM, REG, 0),
    [0xae] = GROUP(FENCE, NUMBER, NO_MEM, OPCODE_PLAIN),
    [0xaf] = OP(IMUL, REG, RM, 0),
    PAIR(0xb0, OP, CMPXCHG, RM, REG, OPCODE_LOCKABLE),
    [0xb2] = OP(USE_SELECTOR, NONE, MEM, 0), /* LSS */
    [0xb3] = OP(BTR, RM, REG, OPCODE_LOCKABLE),
    [0xb4 ... 0xb5] = OP(USE_SELECTOR, NONE, MEM, 0), /* LFS, LGS */
    [0xb6] = OP(MOVZX, REG, RM8, 0),
    [0xb7] = OP(MOVZX, REG, RM16, 0),
    [0xb8] = OP(BIT_COUNT, REG, RM, OPCODE_NEEDS_F3),
    [0xba] = GROUP(BIT, RM, IMM8, 0),
    [0xbb] = OP(BTC, RM, REG, OPCODE_LOCKABLE),
    [0xbc ... 0xbd] = OP(BIT_COUNT, REG, RM, OPCODE_NOT_F2),
    [0xbe] = OP(MOVSX, REG, RM8, 0),
    [0xbf] = OP(MOVSX, REG, RM16, 0),
    PAIR(0xc0, OP, XADD, RM, REG, OPCODE_LOCKABLE),
    [0xc3] = OP(MOV, MEM, REG, OPCODE_PLAIN), /* MOVNTI */
    [0xc7] = GROUP(PAIR, MEM, NONE, 0),
    [0xc8 ... 0xcf] = OP(BSWAP, OPCODE_REG, NONE, 0),
};

const struct opcode opcodes_0f38[256] = {
    [0x82] = OP(INVPCID, REG, MEM, OPCODE_NATIVE | OPCODE_NEEDS_66),
};

const struct opcode opcodes_0f01[64] = {
    [0x01] = BARE(VMCALL, 0),
    [0x08] = BARE(MONITOR, 0),
    [0x09] = BARE(MWAIT, 0),
    [0x0a] = BARE(CLAC, OPCODE_PLAIN),
    [0x0b] = BARE(STAC, OPCODE_PLAIN),
    [0x11] = BARE(XSETBV, OPCODE_PLAIN),
    [0x19] = BARE(VMMCALL, 0),
    [0x38] = BARE(SWAPGS, OPCODE_ONLY_64),
    [0x39] = BARE(RDTSCP, 0),
};

const struct opcode opcode_groups[][8] = {
    [GROUP_ALU] = {
        BARE(ADD, OPCODE_LOCKABLE), BARE(OR, OPCODE_LOCKABLE), BARE(ADC, OPCODE_LOCKABLE),
        BARE(SBB, OPCODE_LOCKABLE), BARE(AND, OPCODE_LOCKABLE), BARE(SUB, OPCODE_LOCKABLE),
        BARE(XOR, OPCODE_LOCKABLE), BARE(CMP, 0),
    },
    [GROUP_SHIFT] = {
        BARE(ROL, 0), BARE(ROR, 0), BARE(RCL, 0), BARE(RCR, 0),
        BARE(SHL, 0), BARE(SHR, 0), BARE(SHL, 0), BARE(SAR, 0),
    },
    [GROUP_UNARY] = {
        OP(TEST, RM, IMM, 0), OP(TEST, RM, IMM, 0),
        BARE(NOT, OPCODE_LOCKABLE), BARE(NEG, OPCODE_LOCKABLE),
        BARE(MUL, 0), BARE(IMUL_WIDE, 0), BARE(DIV, 0), BARE(IDIV, 0),
    },
    [GROUP_INC_BYTE] = {BARE(INC, OPCODE_LOCKABLE), BARE(DEC, OPCODE_LOCKABLE)},
    [GROUP_INC] = {
        BARE(INC, OPCODE_LOCKABLE), BARE(DEC, OPCODE_LOCKABLE),
        BARE(CALL, OPCODE_BRANCH), OP(CALL_FAR, MEM, NONE, 0),
        BARE(JMP, OPCODE_BRANCH), OP(JMP_FAR, MEM, NONE, 0),
        BARE(PUSH, OPCODE_STACK),
    },
    [GROUP_POP] = {BARE(POP, 0)},
    [GROUP_MOV] = {BARE(MOV, 0)},
    [GROUP_SELECTOR] = {[2 ... 5] = BARE(USE_SELECTOR, 0)}, /* LLDT, LTR, VERR, VERW */
    [GROUP_SYSTEM] = {
        OP(SGDT, MEM, NONE, 0), OP(SIDT, MEM, NONE, 0),
        [4] = OP(SMSW, RM_STORE16, NONE, 0),
        [6] = OP(LMSW, NONE, RM16, 0),
        [7] = OP(INVLPG, MEM, NONE, 0),
    },
    [GROUP_BIT] = {
        [4] = BARE(BT, 0),
        BARE(BTS, OPCODE_LOCKABLE), BARE(BTR, OPCODE_LOCKABLE), BARE(BTC, OPCODE_LOCKABLE),
    },
    [GROUP_PAIR] = {[1] = BARE(CMPXCHG_PAIR, OPCODE_LOCKABLE)},
    [GROUP_FENCE] = {[5 ... 7] = BARE(FENCE, 0)},
};
/* clang-format on */
