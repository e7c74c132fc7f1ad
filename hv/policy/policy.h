/* The policies: samples in, verdicts out. Pure integer code, which `penumbra replay` also runs. */
#pragma once

#include "lib/error.h"
#include "policy/sample.h"

/* Room, which the compiler checks. */
#define POLICIES_MAX      8
#define POLICY_THRESHOLDS 11
#define POLICY_STATE_SIZE 512

#define POLICY_PARAMETERS (POLICY_THRESHOLDS + 1) /* with `cores` */
#define POLICY_VALUE_SIZE 32

/* All zeros is the first policy, with every parameter of every policy at its default. Parameters
 * outlast a change of policy. */
struct policy_settings {
    unsigned kind; /* the policy's place in the table */
    bool cores_given;
    unsigned all_cores;
    u64 above_default[POLICIES_MAX][POLICY_THRESHOLDS]; /* modulo 2^64 */
};

/* NULL for the kind after the last. */
const char *policy_name(unsigned kind);

/* Names and keys are taken in any letter case; values as 10, 0.1 or 5000e-7. On failure these two
 * change nothing. Choose the policy first: a key of another policy is an error. */
bool policy_choose(struct policy_settings *settings, const char *name, struct error *error);
bool policy_set(struct policy_settings *settings, const char *key, const char *value,
                struct error *error);
/* Call after the last policy_set: a lower threshold may not be above its upper one. */
bool policy_check(const struct policy_settings *settings, struct error *error);

/* The chosen policy's parameter number `index`: returns its key, or NULL after the last. */
const char *policy_parameter(const struct policy_settings *settings, unsigned index,
                             char value[POLICY_VALUE_SIZE]);

/* Whether the policy wants the counts of all vCPUs, or only of vCPU 0 (parameter `cores`). */
bool policy_samples_all_cores(const struct policy_settings *settings);

/* Whether the policy prices each sample, so that it can judge one vCPU or a part of a period. */
bool policy_weighs_costs(const struct policy_settings *settings);

/* Whether the policy chooses nested paging under another hypervisor, whatever the guest does. */
bool policy_heeds_outer_tables(const struct policy_settings *settings);

#define POLICY_OUTER_TABLES_REASON                                                                 \
    "another hypervisor keeps its nested tables on, so shadow paging cannot shorten a walk"

#define VERDICT_FIGURES     6
#define VERDICT_REASON_SIZE 192

/* The reason is kept as figures, because most verdicts are never printed. */
struct verdict {
    bool change;
    enum paging_mode mode; /* to be in from now on */
    const char *reason;    /* see verdict_reason */
    u64 figure[VERDICT_FIGURES];
    u64 funds; /* more cycles for gathering superpages, from a policy that judges vCPUs */
};

/* "stay", "nested" or "shadow". */
const char *verdict_name(const struct verdict *verdict);
void verdict_reason(const struct verdict *verdict, char text[VERDICT_REASON_SIZE]);

struct policy {
    struct policy_settings settings;
    enum paging_mode wanted;                /* by the last verdict */
    u8 state[POLICY_STATE_SIZE] ALIGNED(8); /* its own; all zeros at the start */
};

/* Forgets all history. */
void policy_start(struct policy *policy, const struct policy_settings *settings);
/* The verdict need not be obeyed: the next sample says which mode the VM is really in. */
void policy_decide(struct policy *policy, const struct sample *sample, struct verdict *verdict);
