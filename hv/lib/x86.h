/* Architectural constants that several modules share (Intel SDM vol. 3, AMD APM vol. 2). */
#pragma once

#include "lib/types.h"

#define CR0_PE BIT(0)
#define CR0_MP BIT(1)
#define CR0_EM BIT(2)
#define CR0_TS BIT(3)
#define CR0_ET BIT(4)
#define CR0_NE BIT(5)
#define CR0_WP BIT(16)
#define CR0_AM BIT(18)
#define CR0_NW BIT(29)
#define CR0_CD BIT(30)
#define CR0_PG BIT(31)

#define CR3_PCID     BITS(11, 0)
#define CR3_NO_FLUSH BIT(63)

#define CR4_VME        BIT(0)
#define CR4_PVI        BIT(1)
#define CR4_TSD        BIT(2)
#define CR4_DE         BIT(3)
#define CR4_PSE        BIT(4)
#define CR4_PAE        BIT(5)
#define CR4_MCE        BIT(6)
#define CR4_PGE        BIT(7)
#define CR4_PCE        BIT(8)
#define CR4_OSFXSR     BIT(9)
#define CR4_OSXMMEXCPT BIT(10)
#define CR4_UMIP       BIT(11)
#define CR4_LA57       BIT(12)
#define CR4_VMXE       BIT(13)
#define CR4_FSGSBASE   BIT(16)
#define CR4_PCIDE      BIT(17)
#define CR4_OSXSAVE    BIT(18)
#define CR4_SMEP       BIT(20)
#define CR4_SMAP       BIT(21)

#define EFER_SCE  BIT(0)
#define EFER_LME  BIT(8)
#define EFER_LMA  BIT(10)
#define EFER_NXE  BIT(11)
#define EFER_SVME BIT(12)

#define MSR_STAR           0xc0000081U
#define MSR_LSTAR          0xc0000082U
#define MSR_SYSCALL_MASK   0xc0000084U
#define MSR_KERNEL_GS_BASE 0xc0000102U
#define MSR_TSC_AUX        0xc0000103U

#define RFLAGS_CF    BIT(0)
#define RFLAGS_FIXED BIT(1)
#define RFLAGS_PF    BIT(2)
#define RFLAGS_AF    BIT(4)
#define RFLAGS_ZF    BIT(6)
#define RFLAGS_SF    BIT(7)
#define RFLAGS_TF    BIT(8)
#define RFLAGS_IF    BIT(9)
#define RFLAGS_DF    BIT(10)
#define RFLAGS_OF    BIT(11)
#define RFLAGS_NT    BIT(14)
#define RFLAGS_RF    BIT(16)
#define RFLAGS_VM    BIT(17)
#define RFLAGS_AC    BIT(18)

#define PTE_PRESENT       BIT(0)
#define PTE_WRITABLE      BIT(1)
#define PTE_USER          BIT(2)
#define PTE_WRITE_THROUGH BIT(3)
#define PTE_CACHE_DISABLE BIT(4)
#define PTE_ACCESSED      BIT(5)
#define PTE_DIRTY         BIT(6)
#define PTE_LARGE         BIT(7)
#define PTE_GLOBAL        BIT(8)
#define PTE_ADDRESS       BITS(51, 12)
#define PTE_NO_EXECUTE    BIT(63)

static inline bool is_canonical(u64 address)
{
    return (u64)((s64)(address << 16) >> 16) == address;
}

/* The page-fault error code. */
#define PF_PRESENT  0x01U
#define PF_WRITE    0x02U
#define PF_USER     0x04U
#define PF_RESERVED 0x08U
#define PF_FETCH    0x10U

enum exception_vector {
    VECTOR_DE = 0,
    VECTOR_DB = 1,
    VECTOR_NMI = 2,
    VECTOR_BP = 3,
    VECTOR_OF = 4,
    VECTOR_UD = 6,
    VECTOR_DF = 8,
    VECTOR_TS = 10,
    VECTOR_NP = 11,
    VECTOR_SS = 12,
    VECTOR_GP = 13,
    VECTOR_PF = 14,
    VECTOR_AC = 17,
    VECTOR_MC = 18,
};

enum invpcid_type {
    INVPCID_ADDRESS,
    INVPCID_CONTEXT,
    INVPCID_ALL,
    INVPCID_ALL_BUT_GLOBAL,
    INVPCID_TYPES
};

/* In encoding order. */
enum gpr {
    RAX,
    RCX,
    RDX,
    RBX,
    RSP,
    RBP,
    RSI,
    RDI,
    R8,
    R9,
    R10,
    R11,
    R12,
    R13,
    R14,
    R15,
    GPRS
};

enum segment_register {
    SEG_ES,
    SEG_CS,
    SEG_SS,
    SEG_DS,
    SEG_FS,
    SEG_GS,
    SEG_LDTR,
    SEG_TR,
    SEG_GDTR,
    SEG_IDTR,
    SEGMENT_REGISTERS,
};

static inline const char *segment_name(enum segment_register which)
{
    static const char *const names[SEGMENT_REGISTERS] = {"es", "cs",   "ss", "ds",   "fs",
                                                         "gs", "ldtr", "tr", "gdtr", "idtr"};

    return names[which];
}

/* Segment attributes are bits 55:40 of a descriptor. A null segment lacks SEGMENT_PRESENT. */
#define SEGMENT_TYPE      0x000fU
#define SEGMENT_CODE_DATA 0x0010U
#define SEGMENT_DPL       0x0060U
#define SEGMENT_DPL_SHIFT 5
#define SEGMENT_PRESENT   0x0080U
#define SEGMENT_LONG      0x2000U
#define SEGMENT_BIG       0x4000U
#define SEGMENT_GRANULAR  0x8000U

struct segment {
    u64 base;
    u32 limit; /* in bytes */
    u16 selector;
    u16 attributes;
};

/* What instructions read and write all the time. */
struct registers {
    u64 gpr[GPRS];
    u64 rip;
    u64 rflags;
};
