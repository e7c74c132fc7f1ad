/* What a policy's file needs: the way to describe itself, and the way to give a verdict. */
#pragma once

#include "policy/decimal.h"
#include "policy/policy.h"

/* A parameter of one policy. */
struct threshold {
    const char *key;
    u64 fallback;  /* a decimal */
    bool is_lower; /* it may not be above the one before it */
};

struct policy_type {
    const char *name;
    /* Called only for samples in which walks were counted. */
    struct verdict (*decide)(struct policy *policy, const struct sample *sample);
    struct threshold thresholds[POLICY_THRESHOLDS];
    bool leader_only;        /* `cores` is `leader` by default */
    bool weighs_costs;       /* see policy_weighs_costs */
    bool heeds_outer_tables; /* see policy_heeds_outer_tables */
};

/* By kind; ends with NULL (table.c). */
extern const struct policy_type *const policy_types[POLICIES_MAX + 1];

/* The chosen policy's threshold number `index`, as a decimal: the given value, or the default. */
u64 policy_threshold(const struct policy_settings *settings, unsigned index);

/* Names the type that a policy keeps in `policy->state`. */
#define POLICY_STATE(type) _Static_assert(sizeof(type) <= POLICY_STATE_SIZE, "the state fits")

/* In `reason`, each {n} stands for the next figure as a whole number, and {d} as a decimal. */
#define VERDICT(wanted, text, ...)                                                                 \
    ((struct verdict){.mode = (wanted), .reason = (text), .figure = {__VA_ARGS__}})

/* Without hardware counters, guest cycles stand in for instructions. */
static inline u64 sample_instructions(const struct sample *sample)
{
    bool counted = sample->value[SAMPLE_INSTRUCTIONS] != SAMPLE_UNKNOWN;

    return sample_count(sample, counted ? SAMPLE_INSTRUCTIONS : SAMPLE_CYCLES);
}
