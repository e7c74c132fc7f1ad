/* The leaves of CPUID, the bits of them that Penumbra acts on, and how a processor names itself
 * (Intel SDM vol. 2A, "CPUID"; AMD APM vol. 3, appendix E). host/features.h asks the processor. */
#pragma once

#include "lib/types.h"

struct cpuid {
    u32 eax, ebx, ecx, edx;
};

#define LEAF_VENDOR         0x0U /* EAX is the last basic leaf */
#define LEAF_FEATURES       0x1U /* EAX is the signature */
#define LEAF_DESCRIPTORS    0x2U
#define LEAF_CACHES         0x4U
#define LEAF_STRUCTURED     0x7U
#define LEAF_INTEL_PMU      0xaU
#define LEAF_TOPOLOGY       0xbU
#define LEAF_XSAVE          0xdU
#define LEAF_CRYSTAL        0x15U
#define LEAF_FREQUENCY      0x16U
#define LEAF_HYBRID         0x1aU
#define LEAF_HYPERVISOR     0x40000000U
#define LEAF_EXTENDED       0x80000000U /* EAX is the last extended leaf */
#define LEAF_EXT_FEATURES   0x80000001U
#define LEAF_BRAND          0x80000002U /* and the next two */
#define LEAF_EXT_SIZES      0x80000008U
#define LEAF_SVM            0x8000000aU
#define LEAF_AMD_TOPOLOGY   0x8000001eU
#define LEAF_EXT_FEATURES_2 0x80000021U
#define LEAF_AMD_PERFMON    0x80000022U

/* LEAF_FEATURES */
#define ECX_VMX          BIT(5)
#define ECX_CMPXCHG16B   BIT(13)
#define ECX_PCID         BIT(17)
#define ECX_X2APIC       BIT(21)
#define ECX_POPCNT       BIT(23)
#define ECX_TSC_DEADLINE BIT(24)
#define ECX_XSAVE        BIT(26)
#define ECX_OSXSAVE      BIT(27)
#define ECX_RDRAND       BIT(30)
#define ECX_HYPERVISOR   BIT(31)
#define EDX_VME          BIT(1)
#define EDX_MCE          BIT(7)
#define EDX_APIC         BIT(9)
#define EDX_MULTICORE    BIT(28)

/* LEAF_STRUCTURED, subleaf 0 */
#define EBX_FSGSBASE          BIT(0)
#define EBX_TSC_ADJUST        BIT(1)
#define EBX_TSX               (BIT(4) | BIT(11)) /* HLE or RTM */
#define EBX_SMEP              BIT(7)
#define EBX_INVPCID           BIT(10)
#define EBX_SMAP              BIT(20)
#define ECX_UMIP              BIT(2)
#define ECX_RDPID             BIT(22)
#define EDX_HYBRID            BIT(15)
#define EDX_IBRS_IBPB         BIT(26)
#define EDX_STIBP             BIT(27)
#define EDX_L1D_FLUSH         BIT(28)
#define EDX_ARCH_CAPABILITIES BIT(29)
#define EDX_SSBD              BIT(31)
#define EDX_BHI_CTRL          BIT(4) /* subleaf 2 */

/* LEAF_EXT_FEATURES */
#define ECX_LAHF          BIT(0)
#define ECX_SVM           BIT(2)
#define ECX_AMD_TOPOLOGY  BIT(22)
#define ECX_CORE_COUNTERS BIT(23)
#define EDX_NX            BIT(20)
#define EDX_HUGE_PAGES    BIT(26)
#define EDX_RDTSCP        BIT(27)

/* LEAF_EXT_SIZES */
#define EBX_AMD_IBPB  BIT(12)
#define EBX_AMD_IBRS  BIT(14)
#define EBX_AMD_STIBP BIT(15)
#define EBX_AMD_SSBD  BIT(24)

#define CORE_TYPE_ATOM 0x20 /* LEAF_HYBRID, the top byte of EAX: an efficiency core */

#define FAMILY_INTEL_P6  0x6 /* all Core, Xeon and Atom models that the tables here list */
#define FAMILY_AMD_K10   0x10
#define FAMILY_AMD_ZEN_3 0x19 /* and Zen 4 */

enum cpu_maker {
    MAKER_OTHER,
    MAKER_INTEL,
    MAKER_AMD /* or Hygon, whose cores are AMD's */
};

/* From LEAF_VENDOR, by the first four letters of the name. */
static inline enum cpu_maker cpuid_maker(struct cpuid leaf)
{
    const u32 genu = 0x756e6547, auth = 0x68747541, hygo = 0x6f677948;

    if (leaf.ebx == auth || leaf.ebx == hygo)
        return MAKER_AMD;
    return leaf.ebx == genu ? MAKER_INTEL : MAKER_OTHER;
}

struct cpu_model {
    unsigned family, model, stepping;
};

/* The numbers that the manuals use. An extended field is 0 wherever it does not count. */
static inline struct cpu_model cpuid_model(u32 signature)
{
    return (struct cpu_model){
        .family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff),
        .model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0),
        .stepping = signature & 0xf,
    };
}

/* How many bits of an APIC ID it takes to number `count` threads or cores. */
static inline unsigned cpuid_id_bits(unsigned count)
{
    return count > 1 ? 32 - (unsigned)__builtin_clz(count - 1) : 0;
}
