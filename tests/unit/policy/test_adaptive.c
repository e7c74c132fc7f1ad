/* `adaptive` in a closed loop with a made-up machine, whose true costs it is not told. */
#include "feed.h"

#include <string.h>

#define PERIOD 1e7 /* cycles */

/* Per instruction. */
struct program {
    double cycles, walks, faults;
};

struct machine {
    double exit, walk; /* true costs: an exit with its handling, and what nesting adds to a walk */
    double refill;
    bool counters;
};

struct load {
    const struct program *phase[2];
    double phase_length; /* in instructions */
    unsigned phases;
};

struct outcome {
    double cycles;
    unsigned switches;
};

static const struct program scattered = {8, 0.06, 1e-7}, forking = {1, 0.001, 2e-4};
static const struct program boundary = {2, 0.01, 1e-4}, computing = {1, 0, 0};

static double cycles_per_instruction(const struct machine *machine, const struct program *program,
                                     enum paging_mode mode)
{
    return program->cycles + (mode == MODE_NESTED ? program->walks * machine->walk
                                                  : program->faults * 2 * machine->exit);
}

/* Runs for a period, or to the end, and returns the cycles that took. */
static double run_period(const struct machine *machine, const struct load *load, double *done,
                         double refill, struct sample *sample)
{
    double cycles = refill, paging = refill, start_at = *done, walks = 0, faults = 0;

    while (cycles < PERIOD && *done < load->phases * load->phase_length) {
        const struct program *program = load->phase[(unsigned)(*done / load->phase_length) % 2];
        double step = 10000;

        cycles += step * cycles_per_instruction(machine, program, sample->mode);
        walks += step * program->walks;
        faults += step * program->faults;
        *done += step;
    }
    if (sample->mode == MODE_SHADOW)
        paging += faults * 2 * machine->exit;
    sample->value[SAMPLE_INSTRUCTIONS] =
        machine->counters ? (u64)(*done - start_at) : SAMPLE_UNKNOWN;
    sample->value[SAMPLE_CYCLES] = (u64)(cycles - paging);
    sample->value[SAMPLE_WALKS] = (u64)walks;
    sample->value[SAMPLE_GUEST_FAULTS] = (u64)faults;
    sample->value[SAMPLE_PAGING_CYCLES] = (u64)paging;
    sample->value[SAMPLE_PAGING_EXITS] = (u64)(paging / machine->exit);
    sample->value[SAMPLE_EXIT_PRICE] = 1000;
    sample->value[SAMPLE_WALK_PRICE] = 60; /* of which a program is expected to wait for half */
    return cycles;
}

static struct outcome run(const struct machine *machine, const struct load *load,
                          enum paging_mode mode, bool deciding)
{
    struct outcome outcome = {0};
    double done = 0, refill = 0;

    start("adaptive", NULL, NULL);
    while (done < load->phases * load->phase_length) {
        struct sample sample = {.mode = mode};

        outcome.cycles += run_period(machine, load, &done, refill * 0.75, &sample);
        refill *= 0.25;
        if (strcmp(feed(&sample), "stay") != 0 && deciding) {
            mode = mode == MODE_NESTED ? MODE_SHADOW : MODE_NESTED;
            refill = mode == MODE_SHADOW ? machine->refill : 0;
            outcome.switches++;
        }
    }
    return outcome;
}

/* From both starting modes, against the better fixed mode. */
static void assert_within(const struct machine *machine, const struct load *load, double ratio,
                          unsigned most_switches)
{
    double nested = run(machine, load, MODE_NESTED, false).cycles;
    double shadow = run(machine, load, MODE_SHADOW, false).cycles;

    for (unsigned mode = 0; mode < PAGING_MODES; mode++) {
        struct outcome outcome = run(machine, load, mode, true);

        if (outcome.cycles > ratio * MIN(nested, shadow) || outcome.switches > most_switches)
            fail_msg("exit %g, walk %g, from %s: %g cycles and %u switches; nested %g, shadow %g",
                     machine->exit, machine->walk, paging_mode_name(mode), outcome.cycles,
                     outcome.switches, nested, shadow);
    }
}

static struct load steady(const struct program *program)
{
    return (struct load){{program, program}, 250 * PERIOD / program->cycles, 1};
}

static void steady_programs_end_in_the_better_mode_whatever_the_costs(void **state)
{
    const struct program *programs[] = {&scattered, &forking, &boundary};

    (void)state;
    for (unsigned exit = 1000; exit <= 4000; exit *= 2)
        for (unsigned walk = 20; walk <= 80; walk *= 2)
            for (unsigned i = 0; i < COUNT_OF(programs); i++) {
                struct load load = steady(programs[i]);

                assert_within(&(struct machine){exit, walk, 4e6, true}, &load, 1.035, 4);
            }
}

static void clear_cases_need_no_counters(void **state)
{
    const struct machine soft = {2000, 40, 4e6, false};
    struct load load = steady(&scattered);

    (void)state;
    assert_within(&soft, &load, 1.01, 1);
    load = steady(&forking);
    assert_within(&soft, &load, 1.01, 1);
    load = steady(&computing);
    assert_within(&soft, &load, 1, 0);
}

static void long_phases_beat_both_fixed_modes(void **state)
{
    const struct program fork_heavy = {8, 0.001, 2e-3};
    const struct load load = {{&scattered, &fork_heavy}, 50 * PERIOD / 8, 4};

    (void)state;
    assert_within(&(struct machine){2000, 60, 4e6, true}, &load, 0.87, 4);
    assert_within(&(struct machine){2000, 60, 4e6, false}, &load, 0.87, 4);
}

static void short_phases_do_not_make_it_oscillate(void **state)
{
    const struct program fork_heavy = {8, 0.001, 2e-3};

    (void)state;
    for (unsigned periods = 1; periods <= 4; periods++) {
        struct load load = {{&scattered, &fork_heavy}, periods * PERIOD / 8, 240 / periods};

        assert_within(&(struct machine){2000, 40, 4e6, true}, &load, 1.03, 8);
    }
}

static void a_refill_of_many_periods_is_waited_for(void **state)
{
    struct load load = steady(&scattered);

    (void)state;
    assert_within(&(struct machine){2000, 40, 1.2e7, false}, &load, 1.02, 1);
}

static void a_stalled_exit_is_not_blamed_on_shadow_paging(void **state)
{
    const struct sample stalled = {.mode = MODE_SHADOW,
                                   .value = {[SAMPLE_PAGING_EXITS] = 1,
                                             [SAMPLE_PAGING_CYCLES] = 900000000,
                                             [SAMPLE_CYCLES] = 10000000,
                                             [SAMPLE_EXIT_PRICE] = 1000}};

    (void)state;
    start("adaptive", NULL, NULL);
    for (unsigned i = 0; i < 4; i++)
        assert_string_equal(feed(&stalled), "stay");
}

static void shadow_paging_is_left_at_once_until_that_has_proved_hasty(void **state)
{
    struct sample burst = {.mode = MODE_SHADOW,
                           .value = {[SAMPLE_CYCLES] = 2000000,
                                     [SAMPLE_GUEST_FAULTS] = 2000,
                                     [SAMPLE_PAGING_EXITS] = 4000,
                                     [SAMPLE_PAGING_CYCLES] = 8000000,
                                     [SAMPLE_EXIT_PRICE] = 1000,
                                     [SAMPLE_WALK_PRICE] = 60}};
    struct sample calm = {.mode = MODE_NESTED,
                          .value = {[SAMPLE_CYCLES] = 10000000,
                                    [SAMPLE_WALKS] = 80000,
                                    [SAMPLE_EXIT_PRICE] = 1000,
                                    [SAMPLE_WALK_PRICE] = 60}};

    (void)state;
    start("adaptive", NULL, NULL);
    assert_string_equal(feed(&burst), "nested");
    for (unsigned period = 0; period < 4; period++)
        assert_string_equal(feed(&calm), "stay");
    assert_string_equal(feed(&calm), "shadow");
    calm.mode = MODE_SHADOW;
    assert_string_equal(feed(&calm), "stay");
    burst.value[SAMPLE_PAGING_CYCLES] *= 2; /* more than the failed stay has added to the sum */
    assert_string_equal(feed(&burst), "stay");
    assert_string_equal(feed(&burst), "nested");
}

static void one_programs_dear_faults_do_not_keep_the_next_from_shadow_paging(void **state)
{
    struct sample sample = {.mode = MODE_SHADOW,
                            .value = {[SAMPLE_CYCLES] = 270000000,
                                      [SAMPLE_GUEST_FAULTS] = 100,
                                      [SAMPLE_PAGING_EXITS] = 10000,
                                      [SAMPLE_PAGING_CYCLES] = 24000000,
                                      [SAMPLE_EXIT_PRICE] = 1200,
                                      [SAMPLE_WALK_PRICE] = 60}};
    unsigned periods = 0;

    (void)state;
    start("adaptive", NULL, NULL);
    while (strcmp(feed(&sample), "nested") != 0)
        assert_in_range(++periods, 1, 5);

    sample.mode = MODE_NESTED;
    sample.value[SAMPLE_PAGING_EXITS] = sample.value[SAMPLE_PAGING_CYCLES] = 0;
    sample.value[SAMPLE_GUEST_FAULTS] = 2500;
    sample.value[SAMPLE_WALKS] = 1300000;
    while (strcmp(feed(&sample), "shadow") != 0)
        assert_in_range(++periods, 1, 50);
}

/* Its faults would cost 10% in shadow mode, and the nested tables cost it 9%. */
static struct sample growing_heap(enum paging_mode mode, u64 promotable_bytes)
{
    bool shadow = mode == MODE_SHADOW;

    return (struct sample){.mode = mode,
                           .value = {[SAMPLE_CYCLES] = 10000000,
                                     [SAMPLE_WALKS] = shadow ? 0 : 30000,
                                     [SAMPLE_GUEST_FAULTS] = 250,
                                     [SAMPLE_PAGING_EXITS] = shadow ? 500 : 0,
                                     [SAMPLE_PAGING_CYCLES] = shadow ? 1000000 : 0,
                                     [SAMPLE_EXIT_PRICE] = 1000,
                                     [SAMPLE_WALK_PRICE] = 60,
                                     [SAMPLE_PROMOTION_PRICE] = 300000,
                                     [SAMPLE_SMALL_BYTES] = 64 * MIB,
                                     [SAMPLE_PROMOTABLE_BYTES] = promotable_bytes,
                                     [SAMPLE_SCATTERED_BYTES] = promotable_bytes}};
}

/* Up to 100. */
static unsigned periods_to_leave(const struct sample *sample)
{
    unsigned periods = 1;

    while (periods < 100 && strcmp(feed(sample), "stay") == 0)
        periods++;
    return periods;
}

static void superpages_are_entered_once_their_gain_has_covered_the_stake(void **state)
{
    const struct {
        u64 promotable, scattered, faults, instructions;
        unsigned fewest, most;
    } cases[] = {
        {0, 0, 250, 0, 100, 100},              /* shorter walks are not worth the exits */
        {64 * MIB, 64 * MIB, 0, 0, 32, 32},    /* a gain of 13% must last */
        {64 * MIB, 0, 0, 0, 9, 11},            /* the same with no copy */
        {64 * MIB, 64 * MIB, 0, 200000, 5, 6}, /* a chain of walks: 36%, and once */
    };

    (void)state;
    for (unsigned i = 0; i < COUNT_OF(cases); i++) {
        struct sample sample = growing_heap(MODE_NESTED, cases[i].promotable);

        sample.value[SAMPLE_SCATTERED_BYTES] = cases[i].scattered;
        sample.value[SAMPLE_GUEST_FAULTS] = cases[i].faults;
        sample.value[SAMPLE_INSTRUCTIONS] = cases[i].instructions;
        start("adaptive", NULL, NULL);
        assert_in_range(periods_to_leave(&sample), cases[i].fewest, cases[i].most);
    }
}

static void a_clear_gain_is_doubted_for_a_while_after_a_setback(void **state)
{
    struct sample chain = growing_heap(MODE_NESTED, 64 * MIB), storm = chain, idle = {0};
    const struct {
        unsigned idle_periods, fewest, most;
    } cases[] = {{0, 32, 32}, {64, 2, 4}};

    (void)state;
    chain.value[SAMPLE_GUEST_FAULTS] = 0;
    chain.value[SAMPLE_INSTRUCTIONS] = 200000;
    storm.value[SAMPLE_GUEST_FAULTS] = 5000;
    idle.mode = MODE_NESTED;
    for (unsigned i = 0; i < COUNT_OF(cases); i++) {
        start("adaptive", NULL, NULL);
        assert_string_equal(feed(&chain), "stay");
        assert_string_equal(feed(&storm), "stay");
        for (unsigned period = 0; period < cases[i].idle_periods; period++)
            assert_string_equal(feed(&idle), "stay");
        assert_in_range(periods_to_leave(&chain), cases[i].fewest, cases[i].most);
    }
}

static void only_a_clear_gain_is_copied_for_in_advance(void **state)
{
    const u64 copying = 32 * 300000;
    struct sample slight = growing_heap(MODE_NESTED, 64 * MIB), chain;

    (void)state;
    slight.value[SAMPLE_GUEST_FAULTS] = 0;
    chain = slight;
    chain.value[SAMPLE_INSTRUCTIONS] = 200000;
    start("adaptive", NULL, NULL);
    periods_to_leave(&chain);
    assert_in_range(funds, copying, 8 * copying);
    start("adaptive", NULL, NULL);
    periods_to_leave(&slight);
    assert_int_equal(funds, 0);
}

static void copies_are_funded_by_what_shadow_paging_saves(void **state)
{
    struct sample sample = growing_heap(MODE_SHADOW, 0);

    (void)state;
    sample.value[SAMPLE_WALKS] = 30000; /* which would cost 9% more if nested */
    sample.value[SAMPLE_PAGING_CYCLES] = 400000;
    start("adaptive", NULL, NULL);
    feed(&sample);
    assert_in_range(funds, 600000, 610000);
    sample.value[SAMPLE_WALKS] = 0;
    feed(&sample);
    assert_in_range(funds, 100000, 110000);
}

static void a_sample_of_a_small_process_does_not_lower_the_stake(void **state)
{
    struct sample large = growing_heap(MODE_NESTED, 64 * MIB), small = growing_heap(MODE_NESTED, 0);

    (void)state;
    large.value[SAMPLE_GUEST_FAULTS] = small.value[SAMPLE_GUEST_FAULTS] = 0;
    start("adaptive", NULL, NULL);
    for (unsigned period = 0; period < 20; period++)
        assert_string_equal(feed(&large), "stay");
    assert_string_equal(feed(&small), "stay");
}

static void the_walks_that_superpages_spare_are_believed_for_a_while(void **state)
{
    struct sample nested = growing_heap(MODE_NESTED, 64 * MIB);
    struct sample shadow = growing_heap(MODE_SHADOW, 0);
    const struct {
        u64 superpage_bytes, paging_cycles;
        unsigned fewest, most;
    } cases[] = {{0, 1200000, 2, 6}, {64 * MIB, 1000000, 11, 30}, {64 * MIB, 80000, 100, 100}};

    (void)state;
    for (unsigned i = 0; i < COUNT_OF(cases); i++) {
        start("adaptive", NULL, NULL);
        periods_to_leave(&nested);
        shadow.value[SAMPLE_WALKS] = cases[i].superpage_bytes ? 0 : nested.value[SAMPLE_WALKS];
        shadow.value[SAMPLE_SUPERPAGE_BYTES] = cases[i].superpage_bytes;
        shadow.value[SAMPLE_PAGING_CYCLES] = cases[i].paging_cycles;
        assert_in_range(periods_to_leave(&shadow), cases[i].fewest, cases[i].most);
    }
}

static void superpages_that_come_late_are_still_credited(void **state)
{
    struct sample nested = growing_heap(MODE_NESTED, 64 * MIB);
    struct sample shadow = growing_heap(MODE_SHADOW, 0);

    (void)state;
    start("adaptive", NULL, NULL);
    periods_to_leave(&nested);
    shadow.value[SAMPLE_PAGING_CYCLES] = 0;
    for (unsigned period = 0; period < 10; period++)
        assert_string_equal(feed(&shadow), "stay");
    shadow.value[SAMPLE_WALKS] = shadow.value[SAMPLE_GUEST_FAULTS] = 0;
    shadow.value[SAMPLE_SUPERPAGE_BYTES] = 64 * MIB;
    shadow.value[SAMPLE_PAGING_CYCLES] = 95000;
    for (unsigned round = 0; round < 10; round++)
        assert_int_equal(periods_to_leave(&shadow), 100);
}

static struct sample many_walks(enum paging_mode mode, u64 outer_tables)
{
    return (struct sample){.mode = mode,
                           .value = {[SAMPLE_PERIOD_NS] = 3000000,
                                     [SAMPLE_INSTRUCTIONS] = 2000000,
                                     [SAMPLE_CYCLES] = 10000000,
                                     [SAMPLE_WALKS] = 100000,
                                     [SAMPLE_EXIT_PRICE] = 1000,
                                     [SAMPLE_WALK_PRICE] = 60,
                                     [SAMPLE_OUTER_TABLES] = outer_tables}};
}

static bool enters_shadow(const char *name, u64 outer_tables)
{
    struct sample sample = many_walks(MODE_NESTED, outer_tables);

    start(name, NULL, NULL);
    for (unsigned i = 0; i < 100; i++)
        if (strcmp(feed(&sample), "shadow") == 0)
            return true;
    return false;
}

static void under_another_hypervisor_only_the_published_policies_try_shadow_paging(void **state)
{
    struct sample shadowed = many_walks(MODE_SHADOW, 1);

    (void)state;
    assert_true(enters_shadow("dsp", 1));
    assert_true(enters_shadow("dpms", 1));
    assert_true(enters_shadow("adaptive", 0));
    assert_true(enters_shadow("adaptive", SAMPLE_UNKNOWN)); /* a trace without the field */
    assert_false(enters_shadow("adaptive", 1));
    shadowed.value[SAMPLE_WALKS] = SAMPLE_UNKNOWN;
    assert_string_equal(feed(&shadowed), "nested");
    assert_non_null(strstr(reason, "another hypervisor"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steady_programs_end_in_the_better_mode_whatever_the_costs),
        cmocka_unit_test(clear_cases_need_no_counters),
        cmocka_unit_test(long_phases_beat_both_fixed_modes),
        cmocka_unit_test(short_phases_do_not_make_it_oscillate),
        cmocka_unit_test(a_refill_of_many_periods_is_waited_for),
        cmocka_unit_test(a_stalled_exit_is_not_blamed_on_shadow_paging),
        cmocka_unit_test(shadow_paging_is_left_at_once_until_that_has_proved_hasty),
        cmocka_unit_test(one_programs_dear_faults_do_not_keep_the_next_from_shadow_paging),
        cmocka_unit_test(superpages_are_entered_once_their_gain_has_covered_the_stake),
        cmocka_unit_test(a_clear_gain_is_doubted_for_a_while_after_a_setback),
        cmocka_unit_test(only_a_clear_gain_is_copied_for_in_advance),
        cmocka_unit_test(copies_are_funded_by_what_shadow_paging_saves),
        cmocka_unit_test(a_sample_of_a_small_process_does_not_lower_the_stake),
        cmocka_unit_test(the_walks_that_superpages_spare_are_believed_for_a_while),
        cmocka_unit_test(superpages_that_come_late_are_still_credited),
        cmocka_unit_test(under_another_hypervisor_only_the_published_policies_try_shadow_paging),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
