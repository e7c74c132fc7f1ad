/* Asks CPUID what this core is, and what counters it has. */
#include "host/cpu.h"
#include "pmu/counters.h"

#define LEAF_VERSION     0x01U
#define LEAF_INTEL_PMU   0x0aU
#define LEAF_HYBRID      0x1aU
#define LEAF_EXTENDED    0x80000000U
#define LEAF_AMD_PERFMON 0x80000022U

#define VENDOR_INTEL_EBX 0x756e6547U /* "Genu" */
#define VENDOR_AMD_EBX   0x68747541U /* "Auth" */
#define EXTENDED_FAMILY  0xf
#define CORE_TYPE_ATOM   0x20

#define AMD_COUNTERS 4 /* those that every model has */
#define AMD_WIDTH    48

static unsigned field(u32 value, unsigned high, unsigned low)
{
    return (unsigned)((value & BITS(high, low)) >> low);
}

/* Zeros for a leaf beyond the last. */
static struct cpuid leaf(u32 number)
{
    bool exists = cpu_cpuid(number & LEAF_EXTENDED, 0).eax >= number;

    return exists ? cpu_cpuid(number, 0) : (struct cpuid){0};
}

struct pmu_identity pmu_identify(void)
{
    u32 vendor = cpu_cpuid(0, 0).ebx, version = leaf(LEAF_VERSION).eax;
    unsigned family = field(version, 11, 8);
    struct pmu_identity identity = {
        .family = family == EXTENDED_FAMILY ? family + field(version, 27, 20) : family,
        .model = field(version, 19, 16) << 4 | field(version, 7, 4),
    };

    if (vendor == VENDOR_INTEL_EBX) {
        struct cpuid pmu = leaf(LEAF_INTEL_PMU);

        identity.vendor = PMU_INTEL;
        identity.efficiency_core = field(leaf(LEAF_HYBRID).eax, 31, 24) == CORE_TYPE_ATOM;
        identity.version = field(pmu.eax, 7, 0);
        identity.counters = field(pmu.eax, 15, 8);
        identity.width = field(pmu.eax, 23, 16);
        identity.fixed_counters = field(pmu.edx, 4, 0);
        identity.fixed_width = field(pmu.edx, 12, 5);
    } else if (vendor == VENDOR_AMD_EBX) {
        identity.vendor = PMU_AMD;
        identity.version = 1 + field(leaf(LEAF_AMD_PERFMON).eax, 0, 0);
        identity.counters = AMD_COUNTERS;
        identity.width = AMD_WIDTH;
    }
    return identity;
}
