/* While its gaps run directly, a source earns what translating them might save. Once that would
 * repay the translation, they are translated, and it earns what they are seen to save against their
 * time before. When its credit runs out they run directly again, and the next try needs twice the
 * evidence.
 *
 * A gap's time says little about how many instructions it has, and translating a long one in vain
 * is the dearest mistake. So the first try gives up early, and one that goes further must wait
 * until its translation would be a small part of the source's time. */
#include "translator/hybrid.h"

#include "emul/snapshot.h"
#include "host/clock.h"

/* In the times of instructions. */
#define CALL_OUT_COST    200
#define TRANSLATION_COST 1000 /* for each guest instruction */
#define LEAST_PATIENCE   96

/* In the prices of an exit. */
#define FIRST_CREDIT 8
#define MOST_CREDIT  32
#define MOST_LOSS    2

/* How many times over the credit must cover a try's translation. */
#define CAUTION 4

#define WATCH_COST    64 /* of one exit, in the times of instructions */
#define WATCHED_EXITS 48
#define NEAR_GAPS     1024 /* a try that is further off is not worth watching for */
#define NAP_EXITS     256  /* and up to as many again */

#define FIRST_REACH_PART 10 /* of the instructions that would take as long as an exit */
#define FAILURES_MAX     10
#define UNTIMED_MAX      32 /* where the verdict is clear */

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

void hybrid_start(struct hybrid *hybrid, u64 exit_price, u64 thousand_price)
{
    hybrid->exit_price = exit_price;
    hybrid->thousand_price = thousand_price;
    hybrid->attention = WATCHED_EXITS;
    hybrid->exits_per_gain =
        (u32)MIN(exit_price * 1000 / thousand_price / 2 / WATCH_COST, WATCHED_EXITS);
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
    if (!source->translated)
        return false;
    hybrid->patience = source->patience;
    hybrid->attention = MIN(hybrid->attention + hybrid->exits_per_gain, WATCHED_EXITS);
    return true;
}

unsigned hybrid_nap(struct hybrid *hybrid)
{
    if (likely(hybrid->attention--))
        return 0;
    hybrid->attention = WATCHED_EXITS;
    hybrid->timed = NULL;
    return NAP_EXITS + code_hash(hybrid->since, 16) % NAP_EXITS;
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

static void consider_a_try(struct hybrid *hybrid, struct hybrid_source *source, u64 gain)
{
    u64 price = hybrid->exit_price, tried = source->patience;
    u64 work = instructions_in(hybrid, source->direct - MIN(source->direct, price));
    u64 reach =
        tried ? tried << source->ran_out : instructions_in(hybrid, price) / FIRST_REACH_PART;
    u64 patience = MAX(MIN(reach, 3 * work + LEAST_PATIENCE), MAX(tried, LEAST_PATIENCE));
    u64 needed = hybrid_ticks(hybrid, (patience - tried) * TRANSLATION_COST) * CAUTION +
                 (price * FIRST_CREDIT << source->failures);

    if ((u64)source->credit >= needed) {
        source->translated = true;
        source->failures = (u8)MIN(source->failures + 1, FAILURES_MAX);
        source->credit = (s64)price * FIRST_CREDIT;
        source->patience = (u32)patience;
        source->direct_at_try = source->direct;
    } else if ((tried && patience > tried) || needed - (u64)source->credit > NEAR_GAPS * gain) {
        source->untimed = pause_timing(hybrid);
    } else {
        hybrid->attention = MIN(hybrid->attention + hybrid->exits_per_gain / 2, WATCHED_EXITS);
    }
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
    /* One instruction may serve several callers. Shorter gaps than at the last try are news. */
    if (source->direct + price / 8 < source->direct_at_try) {
        source->ran_out = false;
        source->failures = 0;
    } else if ((s64)ticks + price / 8 < source->direct_at_try) {
        hybrid->attention = WATCHED_EXITS;
        return;
    }
    consider_a_try(hybrid, source, (u64)gain);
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
        source->translated = false;
        source->credit = 0;
        source->untimed = pause_timing(hybrid);
    }
}

static void end_translated_gap(struct hybrid *hybrid, struct hybrid_source *source, bool exited,
                               u64 ticks, u64 ran)
{
    source->ran_out = !exited && ran >= source->patience && source->failures;
    if (!exited) {
        settle(hybrid, source,
               MIN((s64)hybrid_ticks(hybrid, ran) - (s64)ticks, -(s64)hybrid->exit_price / 8));
        return;
    }
    source->patience =
        (u32)MAX(source->patience - source->patience / 32, MAX(ran + ran / 2, LEAST_PATIENCE));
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
