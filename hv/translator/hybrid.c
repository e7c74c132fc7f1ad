/* While its gaps run directly, a source earns what translating them would probably save. Once that
 * would repay the translation, they are translated, and it earns what they are seen to save against
 * their time before. When its credit runs out they run directly again, and the next try needs twice
 * the evidence. */
#include "translator/hybrid.h"

#include "emul/snapshot.h"
#include "host/clock.h"

/* In the times of instructions. */
#define CALL_OUT_COST      200
#define TRANSLATION_COST   1000 /* for each guest instruction */
#define LEAST_INSTRUCTIONS 32

/* In the prices of an exit. */
#define FIRST_CREDIT 8
#define MOST_CREDIT  32
#define MOST_LOSS    2

#define FAILURES_MAX 10
#define UNTIMED_MAX  32 /* where the verdict is clear */

u64 hybrid_time_instructions(void)
{
    u64 best = UINT64_MAX, sum = 1;

    for (unsigned i = 0; i < 4; i++) {
        u64 start = clock_tsc();

        __asm__ volatile("lfence; .rept 1000; add %0, %0; .endr; lfence" : "+r"(sum));

        u64 ticks = clock_tsc() - start;

        best = MIN(best, ticks);
    }
    return MAX(best, 1);
}

bool hybrid_can_gain(const struct hybrid *hybrid)
{
    return hybrid->exit_price > hybrid_ticks(hybrid, 2 * CALL_OUT_COST);
}

/* Of two sources that want one place, one with credit keeps it, and pays for that. */
static NOINLINE bool claim(struct hybrid *hybrid, struct hybrid_source *source, u64 key)
{
    source->credit -= (s64)hybrid->exit_price / 4;
    if (source->credit > 0)
        return false;
    *source = (struct hybrid_source){.key = key};
    return true;
}

bool hybrid_begin_gap(struct hybrid *hybrid, u64 key)
{
    struct hybrid_source *source = &hybrid->sources[code_hash(key, HYBRID_SOURCE_BITS)];

    if (unlikely(source->key != key) && !claim(hybrid, source, key))
        return false;
    if (likely(source->untimed)) {
        source->untimed--;
    } else {
        hybrid->timed = source;
        hybrid->since = clock_tsc();
    }
    hybrid->patience = source->patience;
    return source->translated;
}

/* Varies, so that the timed gaps do not keep step with a loop of the guest's. */
static u8 pause_timing(const struct hybrid *hybrid)
{
    return (u8)(UNTIMED_MAX / 2 + code_hash(hybrid->since, 16) % (UNTIMED_MAX / 2));
}

static u64 instructions_in(const struct hybrid *hybrid, u64 ticks)
{
    return ticks * 1000 / hybrid->thousand_price;
}

/* Translated code is taken to be half as fast, until it has been tried. */
static void end_direct_gap(struct hybrid *hybrid, struct hybrid_source *source, bool exited,
                           u64 ticks)
{
    s64 price = (s64)hybrid->exit_price, work = MAX((s64)ticks - price, 0);
    s64 gain = price - work - (s64)hybrid_ticks(hybrid, CALL_OUT_COST);

    if (!exited || gain <= 0) {
        source->credit = MAX(source->credit - price, 0);
        source->untimed = source->credit ? 0 : pause_timing(hybrid);
        return;
    }
    source->direct = (u32)(source->credit ? (7 * (u64)source->direct + ticks) / 8 : ticks);
    source->credit += gain;

    u64 length = instructions_in(hybrid, (u64)MAX(source->direct - price, 0));
    u64 stake = hybrid_ticks(hybrid, (length + LEAST_INSTRUCTIONS) * TRANSLATION_COST);

    if ((u64)source->credit < MAX(stake, (u64)price * FIRST_CREDIT) << source->failures)
        return;
    source->translated = true;
    source->credit = price * FIRST_CREDIT;
    source->patience = (u32)(3 * length + 4 * (u64)LEAST_INSTRUCTIONS);
}

static void settle(struct hybrid *hybrid, struct hybrid_source *source, s64 gain)
{
    s64 price = (s64)hybrid->exit_price;

    source->credit += MAX(gain, -price * MOST_LOSS);
    if (source->credit >= price * MOST_CREDIT) {
        source->credit = price * MOST_CREDIT;
        source->untimed = pause_timing(hybrid);
        source->failures = 0;
    } else if (source->credit < 0) {
        *source = (struct hybrid_source){source->key, .untimed = pause_timing(hybrid),
                                         .failures = (u8)MIN(source->failures + 1, FAILURES_MAX)};
    }
}

static void end_translated_gap(struct hybrid *hybrid, struct hybrid_source *source, bool exited,
                               u64 ticks, u64 ran)
{
    if (!exited) {
        settle(hybrid, source,
               MIN((s64)hybrid_ticks(hybrid, ran) - (s64)ticks, -(s64)hybrid->exit_price / 8));
        return;
    }
    source->patience =
        (u32)MAX(source->patience - source->patience / 32, ran + ran / 2 + LEAST_INSTRUCTIONS);
    settle(hybrid, source, (s64)source->direct - (s64)ticks);
}

void hybrid_end_gap(struct hybrid *hybrid, enum gap_end end, u64 ran, u64 translating)
{
    struct hybrid_source *source = hybrid->timed;
    u64 ticks = clock_tsc() - hybrid->since;

    hybrid->timed = NULL;
    if (end == GAP_INTERRUPTED)
        return;
    if (!source->translated)
        end_direct_gap(hybrid, source, end == GAP_EXITED, ticks);
    else if (translating) /* which the stake has paid for, unless it never ends */
        settle(hybrid, source, -(s64)hybrid->exit_price / 8);
    else
        end_translated_gap(hybrid, source, end == GAP_EXITED, ticks, ran);
}
