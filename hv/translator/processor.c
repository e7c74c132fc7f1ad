/* What the translator needs of this processor. */
#include "host/host.h"
#include "mmu/nested/errata.h"
#include "translator/translator.h"

/* The code window splits pages that other cores are using, which AMD's family 10h cannot bear. */
struct translator_features translator_probe(void)
{
    struct cpuid basic = host_common_cpuid(LEAF_FEATURES, 0);
    struct cpuid more = host_common_cpuid(LEAF_EXT_FEATURES, 0);

    return (struct translator_features){
        .usable = more.ecx & ECX_LAHF && more.edx & EDX_NX &&
                  !(more.ecx & ECX_SVM && errata_tlb_multimatch(basic.eax)),
        .popcnt = basic.ecx & ECX_POPCNT,
        .cmpxchg16b = basic.ecx & ECX_CMPXCHG16B,
    };
}

bool translator_allows(enum execution_mode mode, struct error *error)
{
    return mode != EXECUTION_TRANSLATED || translator_probe().usable ||
           fail(error, "unsupported",
                "the translator needs LAHF and no-execute pages, and cannot run on AMD's family "
                "10h; use `execution = direct`");
}
