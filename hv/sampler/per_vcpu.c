/* A verdict for each vCPU, from its own sample and its own policy's state.
 *
 * No policy sees what its vCPU's mode costs the others. One nested vCPU makes those in shadow mode
 * compare their tables at each flush, and one in shadow mode keeps superpages and guards alive. So
 * a vCPU that has nothing to lose is made to follow those that have. */
#include "sampler/meter.h"

#define IDLE_PART       64  /* of a period: an idle vCPU runs for less */
#define QUIET_PART      200 /* and a quiet one would spend less on shadow paging's exits */
#define EXITS_PER_EVENT 8   /* the price of a paging event, in bare exits, on the dear side */

/* The periods for which it must have had nothing to lose. They grow when it proves that wrong. */
#define FIRST_PATIENCE  2
#define PATIENCE_GROWTH 4
#define MOST_PATIENCE   512

struct tally {
    u64 shadowed; /* by the verdicts */
    u64 busy, willing;
};

static void complete_sample(const struct meter *meter, const struct sample *sum,
                            struct sample *sample)
{
    *sample = meter->judge.taken;
    sample->mode = meter->mmu_cpu->mode;
    sample->source = sum->source;
    sample->of_one_vcpu = true;
    sample->vcpu = meter->mmu_cpu->index;
    sample->value[SAMPLE_PERIOD_NS] = sum->value[SAMPLE_PERIOD_NS];
    for (unsigned field = SAMPLE_EXIT_PRICE; field < SAMPLE_SMALL_BYTES; field++)
        sample->value[field] = sum->value[field];
}

static bool takes_under(const struct sample *sample, u64 cycles, u64 part)
{
    return cycles_to_ns(cycles) < sample->value[SAMPLE_PERIOD_NS] / part;
}

static bool is_idle(const struct sample *sample)
{
    return takes_under(
        sample, sample_count(sample, SAMPLE_CYCLES) + sample_count(sample, SAMPLE_PAGING_CYCLES),
        IDLE_PART);
}

static bool has_nothing_to_lose(const struct sample *sample)
{
    u64 events = sample_count(sample, SAMPLE_GUEST_FAULTS) +
                 sample_count(sample, SAMPLE_CR3_LOADS) +
                 sample_count(sample, SAMPLE_INVALIDATIONS);
    u64 price = EXITS_PER_EVENT * sample_count(sample, SAMPLE_EXIT_PRICE);

    return sample->mode == MODE_SHADOW ? is_idle(sample)
                                       : takes_under(sample, events * price, QUIET_PART);
}

static void judge_vcpu(struct sampler *sampler, struct meter *meter, const struct sample *sum,
                       struct tally *tally)
{
    struct judge *judge = &meter->judge;
    u64 bit = BIT(meter->mmu_cpu->index);
    struct sample sample;

    complete_sample(meter, sum, &sample);
    policy_decide(&judge->policy, &sample, &judge->verdict);
    sampler->ops->sampled(sampler, &sample, &judge->verdict);
    sampler->funds += (s64)judge->verdict.funds;
    judge->calm_periods =
        !judge->verdict.change && has_nothing_to_lose(&sample) ? judge->calm_periods + 1 : 0;
    if (judge->verdict.change && judge->follows)
        judge->patience = MIN(judge->patience * PATIENCE_GROWTH, MOST_PATIENCE);
    judge->follows &= !judge->verdict.change;
    tally->shadowed |= judge->verdict.mode == MODE_SHADOW ? bit : 0;
    tally->busy |= is_idle(&sample) ? 0 : bit;
    tally->willing |= judge->calm_periods >= judge->patience ? bit : 0;
}

/* Those that are to go against their verdicts. It is worth it only if the VM ends up in one mode.
 */
static u64 followers(const struct tally *tally, u64 all)
{
    u64 others = tally->busy & tally->shadowed ? all & ~tally->shadowed : tally->shadowed;

    return tally->busy && !(others & ~tally->willing) ? others : 0;
}

/* The first verdict of their own among `cpus` gives the reason. */
static void move(struct sampler *sampler, u64 cpus, enum paging_mode to)
{
    struct verdict why = {true, to, .reason = "it has nothing to lose by following the others"};
    unsigned i;

    for_each_bit (i, cpus) {
        if (sampler->meters->meter[i].judge.verdict.change) {
            why = sampler->meters->meter[i].judge.verdict;
            break;
        }
    }
    if (cpus)
        sampler->ops->move(sampler, cpus, &why);
}

void per_vcpu_decide(struct sampler *sampler, const struct sample *sum)
{
    struct meter *meters = sampler->meters->meter;
    u64 all = mmu_all_cpus(sampler->mmu), before = sampler->mmu->shadowed;
    struct tally tally = {0};
    unsigned i;

    sampler->ops->sampled(sampler, sum,
                          &(struct verdict){.mode = sum->mode, .reason = "each vCPU has its own"});
    for_each_bit (i, all)
        judge_vcpu(sampler, &meters[i], sum, &tally);

    u64 following = followers(&tally, all), after = tally.shadowed ^ following;

    for_each_bit (i, following) {
        meters[i].judge.follows = true;
        meters[i].judge.calm_periods = 0;
    }
    move(sampler, after & ~before, MODE_SHADOW);
    move(sampler, before & ~after, MODE_NESTED);
}

void per_vcpu_start(struct sampler *sampler, const struct policy_settings *settings)
{
    for (unsigned i = 0; i < sampler->mmu->settings.vcpus; i++) {
        struct judge *judge = &sampler->meters->meter[i].judge;

        *judge = (struct judge){.patience = FIRST_PATIENCE};
        policy_start(&judge->policy, settings);
    }
}
