/* DSP and DPMS decide as their papers say. */
#include "feed.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INSTRUCTIONS UINT64_C(10000000000) /* so that one fault is 1e-7 per thousand */

static const char *dsp(enum paging_mode mode, u64 faults, double tlb)
{
    struct sample sample = {.mode = mode};

    sample.value[SAMPLE_INSTRUCTIONS] = INSTRUCTIONS;
    sample.value[SAMPLE_GUEST_FAULTS] = faults;
    sample.value[SAMPLE_WALKS] = (u64)(tlb * 1e7);
    return feed(&sample);
}

static void assert_rule(const char *verdict, const char *expected, long rule)
{
    assert_string_equal(verdict, expected);
    assert_int_equal(strtol(reason + strlen("dsp rule "), NULL, 10), rule);
}

static void dsp_follows_the_papers_table(void **state)
{
    FILE *table = fopen("tests/unit/policy/dsp-table1.csv", "r");
    char line[256];
    unsigned rows = 0;

    (void)state;
    assert_non_null(table);
    while (fgets(line, sizeof line, table)) {
        if (line[0] < '0' || line[0] > '9')
            continue;
        u64 faults = strtoul(strtok(line, ","), NULL, 10);
        double tlb = strtod(strtok(NULL, ","), NULL);
        strtok(NULL, ",");
        long rule = strtol(strtok(NULL, ","), NULL, 10);
        const char *decision = strtok(NULL, "\r\n");

        for (unsigned mode = 0; mode < PAGING_MODES; mode++) {
            start("dsp", NULL, NULL);
            assert_rule(dsp(mode, faults, tlb),
                        strcmp(decision, paging_mode_name(mode)) ? decision : "stay", rule);
        }
        rows++;
    }
    assert_int_equal(fclose(table), 0);
    assert_int_equal(rows, 10);
}

static void dsp_reaches_the_rules_that_the_table_does_not(void **state)
{
    (void)state;
    start("dsp", NULL, NULL);
    assert_rule(dsp(MODE_SHADOW, 200, 0), "nested", 4);
    assert_rule(dsp(MODE_SHADOW, 175, 1), "stay", 7);

    start("dsp", NULL, NULL);
    assert_rule(dsp(MODE_NESTED, 900, 1), "stay", 5);
    assert_rule(dsp(MODE_NESTED, 10, 1), "stay", 8);
    assert_rule(dsp(MODE_NESTED, 10, 1), "stay", 8);
    assert_rule(dsp(MODE_NESTED, 10, 1), "shadow", 6);
}

static void dsp_compares_strictly_with_settable_thresholds(void **state)
{
    (void)state;
    start("dsp", NULL, NULL);
    assert_rule(dsp(MODE_NESTED, 3999, 11), "shadow", 1);
    start("dsp", NULL, NULL);
    assert_rule(dsp(MODE_NESTED, 4000, 11), "stay", 5);
    start("dsp", NULL, NULL);
    assert_rule(dsp(MODE_NESTED, 3000, 10), "stay", 5);
    start("dsp", "tlb_upper", "5");
    assert_rule(dsp(MODE_NESTED, 3000, 10), "shadow", 1);
}

static void dsp_counts_cycles_when_instructions_are_unknown(void **state)
{
    struct sample sample = {.value = {[SAMPLE_INSTRUCTIONS] = SAMPLE_UNKNOWN,
                                      [SAMPLE_CYCLES] = 1000000,
                                      [SAMPLE_WALKS] = 12345}};

    (void)state;
    start("dsp", NULL, NULL);
    assert_string_equal(feed(&sample), "shadow");
    assert_string_equal(reason, "dsp rule 1, many misses: 12.3 TLB misses and 0 faults per 1000 "
                                "instructions, ratio 0, historic 0");
    sample.value[SAMPLE_WALKS] = SAMPLE_UNKNOWN;
    assert_string_equal(feed(&sample), "stay");
}

/* Per second. Returns the number of the first of `limit` samples that switches, or 0. */
static unsigned dpms(unsigned limit, enum paging_mode mode, u64 walks, u64 faults, u64 exits)
{
    struct sample sample = {.mode = mode};

    sample.value[SAMPLE_PERIOD_NS] = NS_PER_SECOND / 10;
    sample.value[SAMPLE_INSTRUCTIONS] = 100000000;
    sample.value[SAMPLE_WALKS] = walks / 10;
    sample.value[mode == MODE_SHADOW ? SAMPLE_FIXED_FAULTS : SAMPLE_GUEST_FAULTS] = faults / 10;
    sample.value[SAMPLE_EXITS] = exits / 10;
    for (unsigned i = 1; i <= limit; i++)
        if (strcmp(feed(&sample), "stay") != 0)
            return i;
    return 0;
}

static void dpms_waits_for_eleven_samples_and_seven_votes(void **state)
{
    (void)state;
    start("dpms", NULL, NULL);
    assert_int_equal(dpms(20, MODE_NESTED, 1000000, 50, 1000), 11);
    assert_int_equal(dpms(20, MODE_SHADOW, 1000000, 1000, 4000), 0);
    assert_int_equal(dpms(20, MODE_SHADOW, 1000000, 100000, 200000), 7);
    assert_string_equal(reason, "dpms votes of 10: many faults 7, many exits 7");
}

static void dpms_needs_every_one_of_its_votes(void **state)
{
    (void)state;
    start("dpms", NULL, NULL);
    assert_int_equal(dpms(20, MODE_NESTED, 10000, 50, 1000), 0);
    assert_int_equal(dpms(20, MODE_NESTED, 1000000, 5000, 1000), 0);
    assert_int_equal(dpms(20, MODE_NESTED, 1000000, 50, 20000), 0);
    assert_int_equal(dpms(20, MODE_SHADOW, 0, 100000, 20000), 0);
    assert_int_equal(dpms(20, MODE_SHADOW, 0, 5000, 200000), 0);
    start("dpms", "pf_upper", "4e3");
    assert_int_equal(dpms(20, MODE_SHADOW, 0, 5000, 200000), 11);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dsp_follows_the_papers_table),
        cmocka_unit_test(dsp_reaches_the_rules_that_the_table_does_not),
        cmocka_unit_test(dsp_compares_strictly_with_settable_thresholds),
        cmocka_unit_test(dsp_counts_cycles_when_instructions_are_unknown),
        cmocka_unit_test(dpms_waits_for_eleven_samples_and_seven_votes),
        cmocka_unit_test(dpms_needs_every_one_of_its_votes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
