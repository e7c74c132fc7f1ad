/* The default policy. It adds up the cycles that the other mode would have saved, and switches
 * once that sum exceeds the price of a switch. A mode that then saves less than the price gets a
 * penalty: it takes a larger sum to enter it the next time. Pages are copied for superpages out of
 * what shadow paging saves. */
#include "policy/cost_model.h"
#include "policy/rules.h"

#define NEGLIGIBLE_PART 200 /* a gain below one part in this many counts for nothing */
#define LOSING_PERIODS  2   /* one period is no trend */
#define PENALTY_GROWTH  4
#define PENALTY_MEMORY  256 /* periods in which a penalty fades to about a third */
#define CLEAR_PART      5   /* a gain of one part in this many is beyond doubt */
#define LASTING_PERIODS 32  /* a stay that ends at once costs about 1% of so many */
#define CLEAR_COPIES    4   /* allowed for a clear gain: the price may prove that much higher */
#define SEED_PART       100 /* of the time may go to copies that nothing has paid for */
#define SETBACK_PART    8   /* of a period: a sum this large that is wiped out is a setback */
#define SETBACK_MEMORY  64  /* periods */
#define LARGEST_SUM     (INT64_C(1) << 56)

struct adaptive_state {
    bool started, has_switched;
    enum paging_mode mode;
    struct cost_model model;
    u64 cycles_lost, most_lost;        /* that the other mode would have saved lately */
    u64 losing_periods;                /* that added to it */
    u64 gathering;                     /* the dearest in those: a sample may see another process */
    unsigned wary_periods;             /* for which the last setback is still remembered */
    s64 saved, most_saved;             /* by this mode, since the switch to it */
    u64 penalty[PAGING_MODES];         /* more lost cycles that it takes to enter the mode */
    bool last_stay_lost[PAGING_MODES]; /* it saved less than its two switches cost */
};
POLICY_STATE(struct adaptive_state);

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
    u64 *penalty = &state->penalty[state->mode];
    s64 loss = (s64)(state->model.refill + state->cycles_lost) - state->most_saved;

    state->last_stay_lost[state->mode] = loss > 0;
    if (loss > 0)
        *penalty = (u64)bounded((s64)*penalty * PENALTY_GROWTH + 2 * loss);
    else
        *penalty /= PENALTY_GROWTH;
}

static void begin_stay(struct adaptive_state *state, enum paging_mode mode)
{
    if (state->has_switched)
        judge_stay(state);
    state->has_switched = state->started;
    state->started = true;
    state->mode = mode;
    state->cycles_lost = state->most_lost = state->losing_periods = 0;
    state->saved = state->most_saved = 0;
    cost_model_switched(&state->model, mode);
}

static void watch_for_setback(struct adaptive_state *state, const struct costs *costs)
{
    state->wary_periods -= state->wary_periods != 0;
    if (state->mode == MODE_NESTED && !state->cycles_lost &&
        state->most_lost > costs->busy / SETBACK_PART)
        state->wary_periods = SETBACK_MEMORY;
    state->most_lost = state->cycles_lost ? MAX(state->most_lost, state->cycles_lost) : 0;
}

/* Returns whether the other mode would have been better in this period. */
static bool add_period(struct adaptive_state *state, const struct costs *costs)
{
    s64 saved = (s64)costs->of[other_mode(state->mode)] - (s64)costs->of[state->mode];
    s64 lost = -saved - (s64)(costs->busy / NEGLIGIBLE_PART);

    if (state->mode == MODE_SHADOW)
        saved -= 2 * (s64)costs->gathering; /* the pages must go home again */
    state->saved = bounded(state->saved + saved);
    state->most_saved = MAX(state->most_saved, state->saved);
    state->cycles_lost = (u64)MAX(bounded((s64)state->cycles_lost + lost), 0);
    state->gathering = MAX(state->losing_periods ? state->gathering : 0, costs->gathering);
    watch_for_setback(state, costs);
    state->losing_periods = state->cycles_lost ? state->losing_periods + (lost > 0) : 0;
    for (unsigned mode = 0; mode < PAGING_MODES; mode++)
        state->penalty[mode] -= state->penalty[mode] / PENALTY_MEMORY;
    return lost > 0;
}

/* A program that soon ends, forks or maps memory has been copied for nothing, and pays for exits
 * until that is noticed. So only a clear gain, with no setback of late, is copied for all at once.
 * Any other must last first, and then pay for its copies as it goes. */
static bool is_clear(const struct adaptive_state *state, const struct costs *costs)
{
    return costs->superpages > costs->of[MODE_SHADOW] + costs->busy / CLEAR_PART &&
           !state->wary_periods;
}

/* Once refilled, what shadow paging costs is measured and not predicted. So one bad period is
 * enough to leave it, unless the last stay in nested mode did not pay. */
static bool is_trend(const struct adaptive_state *state, const struct costs *costs)
{
    bool measured = state->mode == MODE_SHADOW && !(state->has_switched && state->model.refilling);
    bool must_last = state->mode == MODE_NESTED && state->gathering && !is_clear(state, costs);

    return state->losing_periods >= (must_last ? LASTING_PERIODS : LOSING_PERIODS) ||
           (measured && !state->last_stay_lost[MODE_NESTED]);
}

static u64 stake(const struct adaptive_state *state, const struct costs *costs)
{
    return costs->refill + costs->busy + (is_clear(state, costs) ? state->gathering : 0);
}

static u64 copying_funds(const struct adaptive_state *state, const struct costs *costs)
{
    u64 nested = costs->of[MODE_NESTED], saved = nested - MIN(nested, costs->of[MODE_SHADOW]);

    if (state->mode == MODE_NESTED)
        return is_clear(state, costs) ? CLEAR_COPIES * state->gathering : 0;
    return saved + costs->busy / SEED_PART;
}

static u64 percent(u64 part, u64 whole)
{
    return decimal_rate(part, 100, whole) / (DECIMAL_ONE / 100) * (DECIMAL_ONE / 100);
}

static u64 millions(u64 cycles)
{
    return decimal_rate(cycles / 1000, 1, 1000);
}

static struct verdict decide(struct policy *policy, const struct sample *sample)
{
    struct adaptive_state *state = (void *)policy->state;
    enum paging_mode mode = sample->mode, other = other_mode(mode);

    if (!state->started || mode != state->mode)
        begin_stay(state, mode);

    struct costs costs = cost_model_price(&state->model, sample);
    bool losing = add_period(state, &costs);
    u64 needed =
        state->penalty[other] + (mode == MODE_NESTED ? stake(state, &costs) : costs.refill);
    bool change = losing && is_trend(state, &costs) && state->cycles_lost > needed;
    const u64 causes[PAGING_MODES] = {
        [MODE_NESTED] = sample_count(sample, SAMPLE_WALKS),
        [MODE_SHADOW] = mode == MODE_SHADOW ? sample_count(sample, SAMPLE_PAGING_EXITS)
                                            : sample_count(sample, SAMPLE_GUEST_FAULTS) +
                                                  sample_count(sample, SAMPLE_CR3_LOADS) +
                                                  sample_count(sample, SAMPLE_INVALIDATIONS),
    };
    struct verdict verdict = VERDICT(change ? other : mode, reasons[mode], causes[mode],
                                     percent(costs.of[mode], costs.busy), causes[other],
                                     percent(costs.of[other], costs.busy),
                                     millions(state->cycles_lost), millions(needed));

    verdict.funds = verdict.mode == MODE_SHADOW ? copying_funds(state, &costs) : 0;
    return verdict;
}

const struct policy_type adaptive_policy = {"adaptive", decide, .weighs_costs = true,
                                            .heeds_outer_tables = true};
