/* The policies' names and parameters, as the configuration and the console set and show them. */
#include "lib/format.h"
#include "policy/rules.h"

#define EVERY_POLICY POLICY_KINDS

static const char *const policy_names[POLICY_KINDS + 1] = {
    [POLICY_ADAPTIVE] = "adaptive",
    [POLICY_DSP] = "dsp",
    [POLICY_DPMS] = "dpms",
};

enum cores {
    CORES_LEADER,
    CORES_ALL
};

static const char *const cores_names[] = {[CORES_LEADER] = "leader", [CORES_ALL] = "all", NULL};

static const struct {
    const char *key;
    u64 fallback;
    enum policy_kind policy;
    bool is_lower;
} parameters[PARAMETERS] = {
    [DSP_PF_UPPER] = {"pf_upper", 5000 * DECIMAL_ONE / 10000000, POLICY_DSP, false},
    [DSP_PF_LOWER] = {"pf_lower", 100 * DECIMAL_ONE / 10000000, POLICY_DSP, true},
    [DSP_TLB_UPPER] = {"tlb_upper", 10 * DECIMAL_ONE, POLICY_DSP, false},
    [DSP_TLB_LOWER] = {"tlb_lower", DECIMAL_ONE / 10, POLICY_DSP, true},
    [DSP_RATIO_UPPER] = {"ratio_upper", 200 * DECIMAL_ONE / 10000000, POLICY_DSP, false},
    [DSP_RATIO_LOWER] = {"ratio_lower", 150 * DECIMAL_ONE / 10000000, POLICY_DSP, true},
    [DPMS_TMR] = {"tmr", DECIMAL_ONE / 100000, POLICY_DPMS, false},
    [DPMS_PF_UPPER] = {"pf_upper", 10000 * DECIMAL_ONE, POLICY_DPMS, false},
    [DPMS_PF_LOWER] = {"pf_lower", 1000 * DECIMAL_ONE, POLICY_DPMS, true},
    [DPMS_EXIT_UPPER] = {"exit_upper", 30000 * DECIMAL_ONE, POLICY_DPMS, false},
    [DPMS_EXIT_LOWER] = {"exit_lower", 10000 * DECIMAL_ONE, POLICY_DPMS, true},
    [PARAMETER_CORES] = {"cores", 0, EVERY_POLICY, false},
};

static bool applies(const struct policy_settings *settings, unsigned parameter)
{
    return parameters[parameter].policy == settings->kind ||
           parameters[parameter].policy == EVERY_POLICY;
}

const char *policy_name(enum policy_kind kind)
{
    return policy_names[kind];
}

u64 policy_threshold(const struct policy_settings *settings, enum parameter parameter)
{
    return settings->given & BIT(parameter) ? settings->value[parameter]
                                            : parameters[parameter].fallback;
}

bool policy_samples_all_cores(const struct policy_settings *settings)
{
    if (settings->given & BIT(PARAMETER_CORES))
        return settings->value[PARAMETER_CORES] == CORES_ALL;
    return settings->kind != POLICY_DPMS;
}

bool policy_choose(struct policy_settings *settings, const char *name, struct error *error)
{
    unsigned kind;

    if (!parse_choice(name, policy_names, &kind, error))
        return false;
    settings->kind = kind;
    return true;
}

static bool set_value(struct policy_settings *settings, unsigned parameter, const char *text,
                      struct error *error)
{
    unsigned cores;

    if (parameter == PARAMETER_CORES) {
        if (!parse_choice(text, cores_names, &cores, error))
            return false;
        settings->value[parameter] = cores;
    } else if (!decimal_parse(text, &settings->value[parameter], error)) {
        return false;
    }
    settings->given |= 1U << parameter;
    return true;
}

bool policy_set(struct policy_settings *settings, const char *key, const char *value,
                struct error *error)
{
    struct nearest nearest = {.word = key};
    const char *owner = NULL;

    for (unsigned i = 0; i < PARAMETERS; i++) {
        bool match = same_word(key, parameters[i].key);

        if (applies(settings, i) && match)
            return set_value(settings, i, value, error);
        if (applies(settings, i))
            nearest_consider(&nearest, parameters[i].key);
        else if (match && !owner)
            owner = policy_name(parameters[i].policy);
    }
    if (owner)
        return fail(error, "unknown_key", "'%s' is a parameter of policy %s, not of %s", key, owner,
                    policy_name(settings->kind));
    return fail(error, "unknown_key", "policy %s has no parameter '%s'; the nearest is '%s'",
                policy_name(settings->kind), key, nearest.best);
}

bool policy_check(const struct policy_settings *settings, struct error *error)
{
    for (unsigned i = 1; i < PARAMETERS; i++) {
        u64 upper = policy_threshold(settings, i - 1), lower = policy_threshold(settings, i);

        if (applies(settings, i) && parameters[i].is_lower && lower > upper)
            return fail(error, "bad_value", "%s (%s) is above %s (%s)", parameters[i].key,
                        decimal_text(lower).text, parameters[i - 1].key, decimal_text(upper).text);
    }
    return true;
}

const char *policy_parameter(const struct policy_settings *settings, unsigned index,
                             char value[POLICY_VALUE_SIZE])
{
    for (unsigned i = 0; i < PARAMETERS; i++) {
        if (!applies(settings, i) || index--)
            continue;
        if (i == PARAMETER_CORES)
            format(value, POLICY_VALUE_SIZE, "%s", cores_names[policy_samples_all_cores(settings)]);
        else
            format(value, POLICY_VALUE_SIZE, "%s",
                   decimal_text(policy_threshold(settings, i)).text);
        return parameters[i].key;
    }
    return NULL;
}
