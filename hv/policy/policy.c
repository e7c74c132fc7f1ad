/* Hands a sample to the chosen policy, and puts its verdict into words. */
#include "lib/format.h"
#include "lib/string.h"
#include "policy/rules.h"

void policy_start(struct policy *policy, const struct policy_settings *settings)
{
    policy->settings = *settings;
    memset(policy->state, 0, sizeof policy->state);
}

bool policy_weighs_costs(const struct policy_settings *settings)
{
    return policy_types[settings->kind]->weighs_costs;
}

bool policy_heeds_outer_tables(const struct policy_settings *settings)
{
    return policy_types[settings->kind]->heeds_outer_tables;
}

void policy_decide(struct policy *policy, const struct sample *sample, struct verdict *verdict)
{
    /* A vCPU that was moved for the others' sake must not count that stay as its own mistake. */
    if (sample->of_one_vcpu && sample->mode != policy->wanted)
        *policy = (struct policy){.settings = policy->settings};
    if (sample_count(sample, SAMPLE_OUTER_TABLES) && policy_heeds_outer_tables(&policy->settings))
        *verdict = VERDICT(MODE_NESTED, "{n} paging exits; " POLICY_OUTER_TABLES_REASON,
                           sample_count(sample, SAMPLE_PAGING_EXITS));
    else if (sample->value[SAMPLE_WALKS] == SAMPLE_UNKNOWN)
        *verdict = VERDICT(sample->mode, "no count of page walks in {n} guest cycles",
                           sample_count(sample, SAMPLE_CYCLES));
    else
        *verdict = policy_types[policy->settings.kind]->decide(policy, sample);
    verdict->change = verdict->mode != sample->mode;
    policy->wanted = verdict->mode;
}

const char *verdict_name(const struct verdict *verdict)
{
    return verdict->change ? paging_mode_name(verdict->mode) : "stay";
}

void verdict_reason(const struct verdict *verdict, char text[VERDICT_REASON_SIZE])
{
    const u64 *figure = verdict->figure;
    size_t length = 0;

    text[0] = '\0';
    for (const char *next = verdict->reason; next && *next; next++) {
        char *end = text + length;
        size_t room = VERDICT_REASON_SIZE - length;

        if (*next != '{') {
            length += format(end, room, "%c", *next);
            continue;
        }
        length += next[1] == 'n'
                      ? format(end, room, "%lu", *figure)
                      : format(end, room, "%s", decimal_text(decimal_shorten(*figure)).text);
        figure++;
        next += 2;
    }
}
