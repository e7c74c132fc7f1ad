/* Derives the VMCS controls from the capability MSRs, and says what is missing. */
#include "vmx/capabilities.h"

#define MSR_VMX_BASIC      0x480U
#define MSR_VMX_CR0_FIXED0 0x486U
#define MSR_VMX_CR0_FIXED1 0x487U
#define MSR_VMX_CR4_FIXED0 0x488U
#define MSR_VMX_CR4_FIXED1 0x489U
#define MSR_VMX_EPT        0x48cU

#define BASIC_REVISION      BITS(30, 0)
#define BASIC_TRUE_CONTROLS BIT(55)

#define FEATURE_LOCKED BIT(0)
#define FEATURE_VMX    BIT(2) /* outside SMX */

#define TOO_OLD "; Penumbra needs EPT and unrestricted guest (processors from 2010 on)"

struct vmx_capabilities vmx_capabilities;

const struct control_rule vmx_controls[CONTROL_WORDS] = {
    [PIN] = {"pin-based", VMCS_PIN_CONTROLS, 0x481, 0x48d,
             PIN_INTERRUPT_EXITS | PIN_NMI_EXITS | PIN_VIRTUAL_NMIS, 0, 0},
    [PRIMARY] = {"primary", VMCS_PRIMARY_CONTROLS, 0x482, 0x48e,
                 PRIMARY_TSC_OFFSET | PRIMARY_HLT_EXITS | PRIMARY_MWAIT_EXITS |
                     PRIMARY_RDPMC_EXITS | PRIMARY_CR8_LOAD_EXITS | PRIMARY_CR8_STORE_EXITS |
                     PRIMARY_IO_BITMAPS | PRIMARY_MSR_BITMAP | PRIMARY_MONITOR_EXITS |
                     PRIMARY_HAS_SECONDARY,
                 PRIMARY_INTERRUPT_WINDOW | PRIMARY_NMI_WINDOW | PRIMARY_INVLPG_EXITS |
                     PRIMARY_CR3_LOAD_EXITS | PRIMARY_CR3_STORE_EXITS,
                 PRIMARY_TPR_SHADOW},
    [SECONDARY] = {"secondary", VMCS_SECONDARY_CONTROLS, 0x48b, 0x48b, SECONDARY_WBINVD_EXITS,
                   SECONDARY_EPT | SECONDARY_UNRESTRICTED,
                   SECONDARY_RDTSCP | SECONDARY_VPID | SECONDARY_INVPCID},
    [ON_EXIT] = {"exit", VMCS_EXIT_CONTROLS, 0x483, 0x48f,
                 ON_EXIT_SAVE_DEBUG | ON_EXIT_64_BIT_HOST | ON_EXIT_LOAD_EFER, 0, 0},
    [ON_ENTRY] = {"entry", VMCS_ENTRY_CONTROLS, 0x484, 0x490,
                  ON_ENTRY_LOAD_DEBUG | ON_ENTRY_LOAD_EFER, ON_ENTRY_LONG_MODE, 0},
};

static bool check_ept(struct vmx_capabilities *capabilities, u64 (*read_msr)(u32),
                      struct error *error)
{
    u64 needed = EPT_FOUR_LEVELS | EPT_WRITE_BACK | EPT_HAS_INVEPT;
    bool has_secondary = read_msr(vmx_controls[PRIMARY].msr) >> 32 & PRIMARY_HAS_SECONDARY;
    u64 secondary = has_secondary ? read_msr(vmx_controls[SECONDARY].msr) >> 32 : 0;

    if (!(secondary & SECONDARY_EPT))
        return fail(error, "no_virtualization", "this processor's VT-x has no EPT" TOO_OLD);
    if (!(secondary & SECONDARY_UNRESTRICTED))
        return fail(error, "no_virtualization",
                    "this processor's VT-x has no unrestricted guest" TOO_OLD);
    capabilities->ept = read_msr(MSR_VMX_EPT);
    if ((capabilities->ept & needed) != needed ||
        !(capabilities->ept & (HAS_INVEPT(INVEPT_CONTEXT) | HAS_INVEPT(INVEPT_ALL))))
        return fail(error, "no_virtualization",
                    "this processor's EPT lacks four-level walks, write-back tables or INVEPT "
                    "(capabilities 0x%lx)",
                    capabilities->ept);
    return true;
}

bool vmx_read_capabilities(struct vmx_capabilities *capabilities, u64 (*read_msr)(u32 msr),
                           struct error *error)
{
    u64 basic = read_msr(MSR_VMX_BASIC);

    *capabilities = (struct vmx_capabilities){
        .revision = basic & BASIC_REVISION,
        .cr0_set = read_msr(MSR_VMX_CR0_FIXED0),
        .cr0_allowed = read_msr(MSR_VMX_CR0_FIXED1),
        .cr4_set = read_msr(MSR_VMX_CR4_FIXED0),
        .cr4_allowed = read_msr(MSR_VMX_CR4_FIXED1),
    };
    if (!check_ept(capabilities, read_msr, error))
        return false;
    for (unsigned word = 0; word < CONTROL_WORDS; word++) {
        const struct control_rule *rule = &vmx_controls[word];
        u64 msr = read_msr(basic & BASIC_TRUE_CONTROLS ? rule->true_msr : rule->msr);
        u32 forced = (u32)msr, allowed = (u32)(msr >> 32);
        u32 missing = ((rule->always | rule->toggled) & ~allowed) | (rule->toggled & forced);

        if (missing)
            return fail(error, "no_virtualization",
                        "this processor's VT-x does not let Penumbra choose the %s controls 0x%x",
                        rule->name, missing);
        capabilities->allowed[word] = allowed;
        capabilities->base[word] = forced | rule->always | (rule->optional & allowed);
    }
    if (capabilities->base[PRIMARY] & PRIMARY_TPR_SHADOW)
        capabilities->base[PRIMARY] &= ~(PRIMARY_CR8_LOAD_EXITS | PRIMARY_CR8_STORE_EXITS);
    /* A VPID that cannot be flushed is of no use. Without one, every entry and exit flushes. */
    if (!(capabilities->ept & EPT_HAS_INVVPID) ||
        !(capabilities->ept & (HAS_INVVPID(INVVPID_CONTEXT) | HAS_INVVPID(INVVPID_ALL))))
        capabilities->base[SECONDARY] &= ~SECONDARY_VPID;
    return true;
}

void vmx_avoid_errata(struct vmx_capabilities *capabilities, const struct pmu_identity *identity)
{
    if (pmu_has_exit_load_erratum(identity))
        capabilities->allowed[ON_EXIT] &= ~ON_EXIT_LOAD_PERF;
}

bool vmx_check_feature_control(u64 *value, struct error *error)
{
    if ((*value & (FEATURE_LOCKED | FEATURE_VMX)) == FEATURE_LOCKED)
        return fail(error, "no_virtualization",
                    "the firmware has locked VT-x off; enable Intel Virtualization Technology in "
                    "its setup, then power the machine off and on");
    *value |= FEATURE_LOCKED | FEATURE_VMX;
    return true;
}
