/* DPMS, from Zhang, "Performance Improvement of Hypervisors for HPC Workload", 2018: each sample
 * casts five votes, and a clear majority of the last ten decides. */
#include "policy/rules.h"

#define RING     10
#define MAJORITY 6 /* it takes more votes than this */

static void cast_votes(struct policy *policy, const struct sample *sample)
{
    const struct policy_settings *settings = &policy->settings;
    u64 period = sample_count(sample, SAMPLE_PERIOD_NS);
    /* A fixed map leaves the hypervisor no faults to fix under nested paging. */
    enum sample_field fault_field =
        sample->mode == MODE_SHADOW ? SAMPLE_FIXED_FAULTS : SAMPLE_GUEST_FAULTS;
    u64 misses = decimal_rate(sample_count(sample, SAMPLE_WALKS), 1, sample_instructions(sample));
    u64 faults = decimal_rate(sample_count(sample, fault_field), NS_PER_SECOND, period);
    u64 exits = decimal_rate(sample_count(sample, SAMPLE_EXITS), NS_PER_SECOND, period);
    const bool votes[DPMS_VOTES] = {
        [VOTE_TMR] = misses > policy_threshold(settings, DPMS_TMR),
        [VOTE_PF_HIGH] = faults > policy_threshold(settings, DPMS_PF_UPPER),
        [VOTE_EXIT_HIGH] = exits > policy_threshold(settings, DPMS_EXIT_UPPER),
        [VOTE_PF_LOW] = (faults < policy_threshold(settings, DPMS_PF_LOWER)),
        [VOTE_EXIT_LOW] = (exits < policy_threshold(settings, DPMS_EXIT_LOWER)),
    };

    for (unsigned i = 0; i < DPMS_VOTES; i++)
        policy->dpms.ring[i] = (u16)((policy->dpms.ring[i] << 1 | votes[i]) & BITS(RING - 1, 0));
    policy->dpms.samples++;
}

static u64 tally(const struct dpms_state *state, enum dpms_vote vote)
{
    u64 count = 0;

    for (unsigned rest = state->ring[vote]; rest; rest &= rest - 1)
        count++;
    return count;
}

static struct verdict decide_in_nested(const struct dpms_state *state)
{
    u64 tmr = tally(state, VOTE_TMR), pf = tally(state, VOTE_PF_LOW);
    u64 exits = tally(state, VOTE_EXIT_LOW);

    return VERDICT(tmr > MAJORITY && pf > MAJORITY && exits > MAJORITY ? MODE_SHADOW : MODE_NESTED,
                   "dpms votes of {n}: many TLB misses {n}, few faults {n}, few exits {n}", RING,
                   tmr, pf, exits);
}

static struct verdict decide_in_shadow(const struct dpms_state *state)
{
    u64 pf = tally(state, VOTE_PF_HIGH), exits = tally(state, VOTE_EXIT_HIGH);

    return VERDICT(pf > MAJORITY && exits > MAJORITY ? MODE_NESTED : MODE_SHADOW,
                   "dpms votes of {n}: many faults {n}, many exits {n}", RING, pf, exits);
}

struct verdict dpms_decide(struct policy *policy, const struct sample *sample)
{
    const struct dpms_state *state = &policy->dpms;

    cast_votes(policy, sample);
    if (state->samples <= RING)
        return VERDICT(sample->mode, "dpms has {n} of the {n} samples that it needs",
                       state->samples, RING + 1);
    return sample->mode == MODE_NESTED ? decide_in_nested(state) : decide_in_shadow(state);
}
