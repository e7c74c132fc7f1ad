/* CPUID policy. A guest sees a bit of the host's only if the table below lets it through, so a
 * feature that is newer than the table stays hidden. Its vCPUs are the cores of one package. */
#include "vcpu/cpuid.h"

#include "host/host.h"
#include "host/speculation.h"
#include "lib/cache_descriptors.h"
#include "lib/string.h"
#include "vcpu/fpu.h"
#include "vcpu/vcpu.h"

#define LEAF_PVCLOCK 0x40000100U

#define ALL UINT32_MAX

/* Leaf 1. ECX: SSE3 to SSE4.2, PCLMUL, FMA, CX16, PCID, MOVBE, POPCNT, AES, XSAVE, AVX, F16C and
 * RDRAND. EDX: all but the serial number, debug store and thermal features. */
#define FEATURES_ECX                                                                               \
    (BITS(1, 0) | BIT(9) | BITS(13, 12) | BIT(17) | BITS(20, 19) | BITS(23, 22) | BITS(26, 25) |   \
     BITS(30, 28))
#define FEATURES_EDX (BITS(9, 0) | BITS(17, 11) | BIT(19) | BITS(27, 23))

#define EAX_STEADY_APIC_TIMER BIT(2) /* leaf 6 */

/* Leaf 7: the instruction sets that need no state beyond AVX-512, FSGSBASE, SMEP, SMAP, UMIP,
 * INVPCID and the speculation controls. Not TSX, MPX, SGX, PT, PKU, CET, LA57 or AMX. */
#define STRUCTURED_EBX                                                                             \
    (BIT(0) | BIT(3) | BITS(10, 5) | BIT(13) | BITS(21, 16) | BITS(24, 23) | BITS(31, 26))
#define STRUCTURED_ECX                                                                             \
    (BITS(2, 1) | BIT(6) | BITS(12, 8) | BIT(14) | BIT(22) | BIT(25) | BITS(28, 27))
#define STRUCTURED_EDX (BITS(4, 2) | BIT(8) | BIT(10) | BIT(14) | BIT(23) | BITS(29, 26) | BIT(31))

/* Subleaf 1. EAX: SHA-512, SM3, SM4, RAO-INT, AVX-VNNI, BF16, CMPccXADD, the fast short string
 * operations and AVX-IFMA. EDX: AVX-VNNI-INT8, AVX-NE-CONVERT, AVX-VNNI-INT16 and PREFETCHI. Not
 * LASS, FRED, LAM, AVX10 or APX. Subleaf 2: more bits of SPEC_CTRL, and MCDT_NO. */
#define STRUCTURED_1_EAX (BITS(5, 0) | BIT(7) | BITS(12, 10) | BIT(23))
#define STRUCTURED_1_EDX (BITS(5, 4) | BIT(10) | BIT(14))
#define STRUCTURED_2_EDX BITS(5, 0)

#define XSAVE_INSTRUCTIONS (BIT(0) | BIT(2)) /* XSAVEOPT, and XGETBV of the components in use */
#define XSAVE_LEGACY_SIZE  576

/* Leaf 0x80000001. ECX: LAHF, LZCNT, SSE4A, misaligned SSE, PREFETCHW, XOP, FMA4 and TBM. EDX: the
 * copies of leaf 1, SYSCALL, NX, MMX extensions, 1 GiB pages, RDTSCP, long mode and 3DNow. */
#define EXT_FEATURES_ECX (BITS(1, 0) | BITS(8, 5) | BIT(11) | BIT(16) | BIT(21))
#define EXT_FEATURES_EDX                                                                           \
    (BITS(9, 0) | BITS(17, 11) | BIT(20) | BITS(24, 22) | BITS(27, 26) | BITS(31, 29))

#define EDX_INVARIANT_TSC BIT(8) /* leaf 0x80000007; the host's clock relies on it too */

/* Leaf 0x80000008. EBX: CLZERO, exact x87 error pointers, and AMD's speculation controls. */
#define EXT_SIZES_EBX (BIT(0) | BIT(2) | BIT(12) | BITS(19, 14) | BIT(24) | BIT(26) | BITS(30, 28))
#define LINEAR_BITS   48

/* Leaf 0x80000021. EAX: a serializing LFENCE, VERW_CLEAR, null selectors that clear the base, fast
 * short string operations, and what concerns SRSO; not automatic IBRS. ECX: immunity to TSA. */
#define EXT_FEATURES_2_EAX (BIT(2) | BITS(6, 5) | BITS(11, 10) | BITS(30, 27))
#define ECX_TSA_NO         BITS(2, 1)

/* The paravirtual clock's leaves: its newer MSRs, no delay after port I/O, and a stable clock. */
#define PVCLOCK_FEATURES    (BIT(1) | BIT(3) | BIT(24))
#define EAX_UNHALT          BIT(7)
#define EAX_POLL_CONTROL    BIT(12)
#define EDX_NEVER_PREEMPTED BIT(0)

struct query {
    struct vcpu *vcpu;
    unsigned cpus;
    u32 leaf, subleaf;
};

static void hide_apic_if_disabled(const struct query *query, struct cpuid *result)
{
    if (!board_apic_enabled(query->vcpu->board))
        result->edx &= ~EDX_APIC;
}

static void adjust_features(const struct query *query, struct cpuid *result)
{
    result->ebx |= query->vcpu->index << 24 | 1U << cpuid_id_bits(query->cpus) << 16;
    result->edx |= query->cpus > 1 ? EDX_MULTICORE : 0;
    result->ecx |= vcpu_paging(query->vcpu)->cr4 & CR4_OSXSAVE ? ECX_OSXSAVE : 0;
    hide_apic_if_disabled(query, result);
}

/* As each program starts, glibc asks a dozen questions about the caches. For each that this leaf
 * does not answer it walks leaf 4, at an exit a cache. A hybrid processor's cores differ. */
static void adjust_descriptors(const struct query *query, struct cpuid *result)
{
    static struct cpuid by_core[MAX_CORES];
    struct cpuid *completed = &by_core[query->vcpu->core];

    if (!completed->eax)
        *completed = cache_descriptors_complete(*result, host_common_cpuid);
    *result = *completed;
}

/* Only the third level is shared. */
static void adjust_caches(const struct query *query, struct cpuid *result)
{
    u32 others = (1U << cpuid_id_bits(query->cpus)) - 1;
    unsigned level = result->eax >> 5 & 7;

    if (level)
        result->eax |= others << 26 | (level >= 3 ? others << 14 : 0);
}

static struct cpuid masked(struct cpuid leaf, struct cpuid mask)
{
    return (struct cpuid){leaf.eax & mask.eax, leaf.ebx & mask.ebx, leaf.ecx & mask.ecx,
                          leaf.edx & mask.edx};
}

static void adjust_structured(const struct query *query, struct cpuid *result)
{
    static const struct cpuid passed[] = {
        {ALL, STRUCTURED_EBX, STRUCTURED_ECX, STRUCTURED_EDX},
        {.eax = STRUCTURED_1_EAX, .edx = STRUCTURED_1_EDX},
        {.edx = STRUCTURED_2_EDX},
    };
    u32 last = MIN(host_common_cpuid(LEAF_STRUCTURED, 0).eax, COUNT_OF(passed) - 1);

    *result = query->subleaf <= last ? masked(*result, passed[query->subleaf]) : (struct cpuid){0};
    if (query->subleaf)
        return;
    result->eax = last;
    result->ebx |= EBX_TSC_ADJUST;
    if (!speculation_probe().amd) /* the MSR is emulated, and tells of immunities on any model */
        result->edx |= EDX_ARCH_CAPABILITIES;
    if (!guest_features.invpcid)
        result->ebx &= ~EBX_INVPCID;
    if (!guest_features.tsc_aux)
        result->ecx &= ~ECX_RDPID;
}

static void adjust_counters(const struct query *query, struct cpuid *result)
{
    *result = guest_counters_leaf(&query->vcpu->counters);
}

/* Level 0 is the thread and level 1 the core. */
static void adjust_topology(const struct query *query, struct cpuid *result)
{
    u32 level = query->subleaf & 0xff;

    *result = (struct cpuid){.ecx = level, .edx = query->vcpu->index};
    if (level <= 1) {
        result->eax = level ? cpuid_id_bits(query->cpus) : 0;
        result->ebx = level ? query->cpus : 1;
        result->ecx |= (level + 1) << 8;
    }
}

static u32 xsave_size(u64 components)
{
    u32 size = XSAVE_LEGACY_SIZE;
    unsigned component;

    for_each_bit (component, components & ~(XCR0_X87 | XCR0_SSE)) {
        struct cpuid area = host_common_cpuid(LEAF_XSAVE, component);

        size = MAX(size, area.ebx + area.eax);
    }
    return size;
}

static void adjust_xsave(const struct query *query, struct cpuid *result)
{
    u64 offered = guest_features.xcr0;

    if (query->subleaf >= 64 || !(offered & BIT(query->subleaf)))
        *result = (struct cpuid){0};
    else if (query->subleaf == 0)
        *result = (struct cpuid){offered, xsave_size(fpu_read_xcr0()), xsave_size(offered), 0};
    else if (query->subleaf == 1)
        *result = (struct cpuid){.eax = result->eax & XSAVE_INSTRUCTIONS};
}

/* Linux looks for the clock under the name of the hypervisor that defined it. */
static void adjust_signature(const struct query *query, struct cpuid *result)
{
    static const char own[12] = "Penumbra", clock[12] = "KVMKVMKVM";
    u32 name[3];

    memcpy(name, query->leaf == LEAF_PVCLOCK ? clock : own, sizeof(name));
    *result = (struct cpuid){result->eax, name[0], name[1], name[2]};
}

/* Each vCPU has a core to itself, unless the cores are another hypervisor's vCPUs. Linux keeps its
 * queued spinlocks only if it is also offered the unhalt call, and then expects the poll control.
 * With one vCPU no lock is contended, and the hint would only make it poll while idle. */
static void adjust_paravirtual(const struct query *query, struct cpuid *result)
{
    if (query->cpus == 1 || host_common_cpuid(LEAF_FEATURES, 0).ecx & ECX_HYPERVISOR)
        return;
    result->eax |= EAX_UNHALT | EAX_POLL_CONTROL;
    result->edx |= EDX_NEVER_PREEMPTED;
}

static void adjust_last_extended(const struct query *query, struct cpuid *result)
{
    bool needed = result->eax >= LEAF_EXT_FEATURES_2 || speculation_lacks_tsa();

    (void)query;
    result->eax = needed ? LEAF_EXT_FEATURES_2 : LEAF_EXT_SIZES;
}

/* Processors older than TSA do not deny it. Linux knows them on bare metal, but as a guest it
 * believes only these bits, and otherwise runs VERW at each return to user mode. */
static void adjust_immunities(const struct query *query, struct cpuid *result)
{
    (void)query;
    result->ecx |= speculation_lacks_tsa() ? ECX_TSA_NO : 0;
}

static void adjust_ext_features(const struct query *query, struct cpuid *result)
{
    if (!guest_features.tsc_aux)
        result->edx &= ~EDX_RDTSCP;
    if (guest_counters_are_extended(&query->vcpu->counters))
        result->ecx |= ECX_CORE_COUNTERS;
    hide_apic_if_disabled(query, result);
}

static void adjust_sizes(const struct query *query, struct cpuid *result)
{
    result->eax = LINEAR_BITS << 8 | guest_features.paging.address_bits;
    result->ecx = cpuid_id_bits(query->cpus) << 12 | (query->cpus - 1);
}

static const struct rule {
    u32 leaf;
    struct cpuid passed, added;
    void (*adjust)(const struct query *query, struct cpuid *result);
    u32 more; /* leaves that follow, with the same rule */
} rules[] = {
    {LEAF_VENDOR, {0, ALL, ALL, ALL}, .added.eax = LEAF_XSAVE},
    {LEAF_FEATURES,
     {ALL, 0xffff, FEATURES_ECX, FEATURES_EDX},
     .added.ecx = ECX_X2APIC | ECX_TSC_DEADLINE | ECX_HYPERVISOR,
     .adjust = adjust_features},
    {LEAF_DESCRIPTORS, {ALL, ALL, ALL, ALL}, .adjust = adjust_descriptors},
    {LEAF_CACHES, {BITS(13, 0), ALL, ALL, ALL}, .adjust = adjust_caches},
    {6, .added.eax = EAX_STEADY_APIC_TIMER},
    {LEAF_STRUCTURED, {ALL, ALL, ALL, ALL}, .adjust = adjust_structured},
    {LEAF_INTEL_PMU, .adjust = adjust_counters},
    {LEAF_TOPOLOGY, .adjust = adjust_topology},
    {LEAF_XSAVE, {ALL, ALL, ALL, 0}, .adjust = adjust_xsave},
    {LEAF_HYPERVISOR, .added.eax = LEAF_HYPERVISOR, .adjust = adjust_signature},
    {LEAF_PVCLOCK, .added.eax = LEAF_PVCLOCK + 1, .adjust = adjust_signature},
    {LEAF_PVCLOCK + 1, .added.eax = PVCLOCK_FEATURES, .adjust = adjust_paravirtual},
    {LEAF_EXTENDED, {ALL, ALL, ALL, ALL}, .adjust = adjust_last_extended},
    {LEAF_EXT_FEATURES,
     {ALL, ALL, EXT_FEATURES_ECX, EXT_FEATURES_EDX},
     .adjust = adjust_ext_features},
    {LEAF_BRAND, {ALL, ALL, ALL, ALL}, .more = 4}, /* and the caches */
    {0x80000007, .added.edx = EDX_INVARIANT_TSC},
    {LEAF_EXT_SIZES, {.ebx = EXT_SIZES_EBX}, .adjust = adjust_sizes},
    {LEAF_EXT_FEATURES_2, {EXT_FEATURES_2_EAX, 0, ECX_TSA_NO, 0}, .adjust = adjust_immunities},
};

struct cpuid cpuid_for_guest(struct vcpu *vcpu, u32 leaf, u32 subleaf)
{
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if (leaf - rule->leaf > rule->more)
            continue;

        struct cpuid host = masked(host_common_cpuid(leaf, subleaf), rule->passed);
        struct cpuid result = {host.eax | rule->added.eax, host.ebx | rule->added.ebx,
                               host.ecx | rule->added.ecx, host.edx | rule->added.edx};

        if (rule->adjust)
            rule->adjust(&(struct query){vcpu, vcpu->group->count, leaf, subleaf}, &result);
        return result;
    }
    return (struct cpuid){0};
}

static u64 offered_cr4(struct cpuid features, struct cpuid structured)
{
    const struct {
        u64 present, bits;
    } optional[] = {
        {features.edx & EDX_VME, CR4_VME | CR4_PVI}, {features.ecx & ECX_PCID, CR4_PCIDE},
        {features.ecx & ECX_XSAVE, CR4_OSXSAVE},     {structured.ebx & EBX_FSGSBASE, CR4_FSGSBASE},
        {structured.ebx & EBX_SMEP, CR4_SMEP},       {structured.ebx & EBX_SMAP, CR4_SMAP},
        {structured.ecx & ECX_UMIP, CR4_UMIP},
    };
    u64 cr4 = CR4_TSD | CR4_DE | CR4_PSE | CR4_PAE | CR4_MCE | CR4_PGE | CR4_PCE | CR4_OSFXSR |
              CR4_OSXMMEXCPT;

    for (unsigned i = 0; i < COUNT_OF(optional); i++)
        cr4 |= optional[i].present ? optional[i].bits : 0;
    return cr4;
}

void cpuid_init(void)
{
    struct cpuid features = host_common_cpuid(LEAF_FEATURES, 0),
                 structured = host_common_cpuid(LEAF_STRUCTURED, 0);
    struct cpuid extended = host_common_cpuid(LEAF_EXT_FEATURES, 0),
                 sizes = host_common_cpuid(LEAF_EXT_SIZES, 0);
    u64 components = features.ecx & ECX_XSAVE ? host_common_cpuid(LEAF_XSAVE, 0).eax : 0;

    guest_features = (struct guest_features){
        .signature = features.eax,
        .cr4 = offered_cr4(features, structured),
        .xcr0 = components & (XCR0_X87 | XCR0_SSE | XCR0_AVX | XCR0_AVX512),
        .paging = {sizes.eax & 0xff, extended.edx & EDX_HUGE_PAGES,
                   vendor_features.reserved_in_upper, vendor_features.marks_pdptes},
        .invpcid = structured.ebx & EBX_INVPCID && vendor_features.invpcid,
        .tsc_aux = extended.edx & EDX_RDTSCP && vendor_features.rdtscp,
    };
}
