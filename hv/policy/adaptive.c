/* The default policy. It adds up the cycles that the other mode would have saved, and switches
 * once that regret exceeds the price of a switch. A mode that then fails to repay the price must
 * be regretted for longer the next time. */
#include "policy/cost_model.h"
#include "policy/rules.h"

#define INDIFFERENCE   200 /* a gain below one part in this many counts for nothing */
#define LOSING_PERIODS 2   /* one period is no trend */
#define STAKE_GROWTH   4
#define STAKE_MEMORY   256 /* periods in which a stake fades to about a third */
#define LARGEST_SUM    (INT64_C(1) << 56)

static const char *const reasons[PAGING_MODES] = {
    [MODE_NESTED] = "{n} walks cost {d}% of the time; {n} faults, CR3 loads and invalidations "
                    "would cost {d}% in shadow; {d}M cycles lost, a switch needs {d}M",
    [MODE_SHADOW] = "{n} paging exits cost {d}% of the time; {n} walks would cost {d}% more if "
                    "nested; {d}M cycles lost, a switch needs {d}M",
};

static s64 bounded(s64 sum)
{
    return MAX(MIN(sum, LARGEST_SUM), -LARGEST_SUM);
}

/* Did the stay that has just ended save more than it cost to begin and to end? */
static void judge_stay(struct adaptive_state *state)
{
    u64 *stake = &state->stake[state->mode];
    s64 loss = (s64)(state->model.refill + state->regret) - state->most_saved;

    state->disappointed[state->mode] = loss > 0;
    if (loss > 0)
        *stake = (u64)bounded((s64)*stake * STAKE_GROWTH + 2 * loss);
    else
        *stake /= STAKE_GROWTH;
}

static void arrive(struct adaptive_state *state, enum paging_mode mode)
{
    if (state->has_switched)
        judge_stay(state);
    state->has_switched = state->started;
    state->started = true;
    state->mode = mode;
    state->regret = state->losing_periods = 0;
    state->saved = state->most_saved = 0;
    cost_model_switched(&state->model, mode);
}

/* Returns whether the other mode would have been better in this period. */
static bool keep_accounts(struct adaptive_state *state, const struct costs *costs)
{
    s64 saved = (s64)costs->of[other_mode(state->mode)] - (s64)costs->of[state->mode];
    s64 lost = -saved - (s64)(costs->busy / INDIFFERENCE);

    state->saved = bounded(state->saved + saved);
    state->most_saved = MAX(state->most_saved, state->saved);
    state->regret = (u64)MAX(bounded((s64)state->regret + lost), 0);
    state->losing_periods = state->regret ? state->losing_periods + (lost > 0) : 0;
    for (unsigned mode = 0; mode < PAGING_MODES; mode++)
        state->stake[mode] -= state->stake[mode] / STAKE_MEMORY;
    return lost > 0;
}

/* Once refilled, what shadow paging costs is measured and not predicted. So one bad period is
 * enough to leave it, unless the last stay in nested mode did not pay. */
static bool is_trend(const struct adaptive_state *state)
{
    bool measured = state->mode == MODE_SHADOW && !(state->has_switched && state->model.refilling);

    return state->losing_periods >= LOSING_PERIODS ||
           (measured && !state->disappointed[MODE_NESTED]);
}

static u64 percent(u64 part, u64 whole)
{
    return decimal_rate(part, 100, whole) / (DECIMAL_ONE / 100) * (DECIMAL_ONE / 100);
}

static u64 millions(u64 cycles)
{
    return decimal_rate(cycles / 1000, 1, 1000);
}

struct verdict adaptive_decide(struct policy *policy, const struct sample *sample)
{
    struct adaptive_state *state = &policy->adaptive;
    enum paging_mode mode = sample->mode, other = other_mode(mode);

    if (!state->started || mode != state->mode)
        arrive(state, mode);

    struct costs costs = cost_model_price(&state->model, sample);
    bool losing = keep_accounts(state, &costs);
    u64 needed = costs.refill + state->stake[other];
    bool change = losing && is_trend(state) && state->regret > needed;
    const u64 causes[PAGING_MODES] = {
        [MODE_NESTED] = sample_count(sample, SAMPLE_WALKS),
        [MODE_SHADOW] = mode == MODE_SHADOW ? sample_count(sample, SAMPLE_PAGING_EXITS)
                                            : sample_count(sample, SAMPLE_GUEST_FAULTS) +
                                                  sample_count(sample, SAMPLE_CR3_LOADS) +
                                                  sample_count(sample, SAMPLE_INVALIDATIONS),
    };

    return VERDICT(change ? other : mode, reasons[mode], causes[mode],
                   percent(costs.of[mode], costs.busy), causes[other],
                   percent(costs.of[other], costs.busy), millions(state->regret), millions(needed));
}
