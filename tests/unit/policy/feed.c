/* Feeds samples to a policy. */
#include "feed.h"

struct policy policy;
char reason[VERDICT_REASON_SIZE];
u64 funds;

void start(const char *name, const char *key, const char *value)
{
    struct policy_settings settings = {0};
    struct error error;

    assert_true(policy_choose(&settings, name, &error));
    assert_true(!key || policy_set(&settings, key, value, &error));
    policy_start(&policy, &settings);
}

const char *feed(const struct sample *sample)
{
    struct verdict verdict;

    policy_decide(&policy, sample, &verdict);
    verdict_reason(&verdict, reason);
    funds = verdict.funds;
    return verdict_name(&verdict);
}
