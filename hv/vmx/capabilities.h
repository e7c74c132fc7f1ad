/* What this processor's VT-x can do (SDM vol. 3, appendix A), and the controls that follow. */
#pragma once

#include "lib/error.h"
#include "pmu/models.h"
#include "vmx/vmcs.h"

enum control_word {
    PIN,
    PRIMARY,
    SECONDARY,
    ON_EXIT,
    ON_ENTRY,
    CONTROL_WORDS
};

extern const struct control_rule {
    const char *name;
    enum vmcs_field field;
    u32 msr, true_msr;
    u32 always;   /* needed, and always set */
    u32 toggled;  /* needed both set and clear */
    u32 optional; /* set where the processor has them */
} vmx_controls[CONTROL_WORDS];

#define EPT_FOUR_LEVELS    BIT(6)
#define EPT_WRITE_BACK     BIT(14)
#define EPT_LARGE_PAGES    BIT(16)
#define EPT_HUGE_PAGES     BIT(17)
#define EPT_HAS_INVEPT     BIT(20)
#define EPT_ACCESSED_DIRTY BIT(21)
#define EPT_HAS_INVVPID    BIT(32)
#define HAS_INVEPT(type)   BIT(24 + (type))
#define HAS_INVVPID(type)  BIT(40 + (type))

enum invept_type {
    INVEPT_CONTEXT = 1,
    INVEPT_ALL
};
enum invvpid_type {
    INVVPID_ADDRESS,
    INVVPID_CONTEXT,
    INVVPID_ALL,
    INVVPID_NON_GLOBAL
};

struct vmx_capabilities {
    u32 revision;
    u32 base[CONTROL_WORDS]; /* set for every guest at all times */
    u32 allowed[CONTROL_WORDS];
    u64 ept;                      /* IA32_VMX_EPT_VPID_CAP */
    u64 cr0_set, cr4_set;         /* bits that VMX operation needs set, */
    u64 cr0_allowed, cr4_allowed; /* and those that it lets be set */
};

extern struct vmx_capabilities vmx_capabilities;

/* Reads only MSRs that exist on a processor whose CPUID names VMX. */
bool vmx_read_capabilities(struct vmx_capabilities *capabilities, u64 (*read_msr)(u32 msr),
                           struct error *error);

/* Withdraws the controls that this processor offers but gets wrong. */
void vmx_avoid_errata(struct vmx_capabilities *capabilities, const struct pmu_identity *identity);

/* The value that IA32_FEATURE_CONTROL must be given, if it differs from `value`. */
bool vmx_check_feature_control(u64 *value, struct error *error);
