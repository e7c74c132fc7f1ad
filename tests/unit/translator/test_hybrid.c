/* The hybrid's choice, against a clock that the test keeps. The cases are far from any threshold.
 */
#include "test.h"
#include "translator/hybrid.h"

#define EXIT_PRICE 7000 /* and an instruction takes one tick */
#define GAPS       20000

/* What the guest does after one source. */
struct habit {
    u64 key, instructions;
    enum gap_end end;
    unsigned slowdown; /* of translated code */
};

static const struct habit dense = {0x1000, 100, GAP_EXITED, 2};
static const struct habit sparse = {0x2000, 100000, GAP_EXITED, 2};

static struct hybrid hybrid;
static u64 now;

u64 fake_cores_tsc(void);

u64 fake_cores_tsc(void)
{
    return now;
}

static int start(void **state)
{
    (void)state;
    hybrid = (struct hybrid){0};
    hybrid_start(&hybrid, EXIT_PRICE, 1000);
    return 0;
}

/* Returns whether it was translated. Where patience ends, so does the gap, as in the run loop. */
static bool run_gap(struct habit habit)
{
    bool translated = hybrid_begin_gap(&hybrid, habit.key);
    u64 ran = translated ? MIN(habit.instructions, hybrid.patience) : 0;

    now += translated ? ran * habit.slowdown : habit.instructions + EXIT_PRICE;
    if (hybrid.timed)
        hybrid_end_gap(&hybrid, translated && ran < habit.instructions ? GAP_LOST : habit.end, ran,
                       0);
    return translated;
}

static unsigned count_translated(struct habit habit)
{
    unsigned count = 0;

    for (unsigned i = 0; i < GAPS; i++)
        count += run_gap(habit);
    return count;
}

TEST(dense_exits_are_translated_but_not_at_first_sight)
{
    assert_false(run_gap(dense));
    assert_true(count_translated(dense) > GAPS * 9 / 10);
    assert_int_equal(count_translated(dense), GAPS);
}

TEST(sparse_exits_never_are_nor_those_that_cannot_be_saved)
{
    assert_int_equal(count_translated(sparse), 0);
    assert_int_equal(count_translated((struct habit){0x3000, 100, GAP_LOST, 2}), 0);
}

TEST(each_source_is_judged_alone)
{
    unsigned translated = 0;

    for (unsigned i = 0; i < GAPS; i++) {
        translated += run_gap(dense);
        assert_false(run_gap(sparse));
    }
    assert_true(translated > GAPS * 9 / 10);
}

TEST(a_source_that_stops_paying_goes_back_and_can_return)
{
    struct habit changed = sparse;

    changed.key = dense.key;
    count_translated(dense);
    assert_in_range(count_translated(changed), 1, GAPS / 4);
    assert_int_equal(count_translated(changed), 0);
    assert_true(count_translated(dense) > GAPS / 2);
}

TEST(a_source_whose_translation_is_slow_is_seldom_tried)
{
    struct habit slow = dense;

    slow.slowdown = 200;
    assert_int_not_equal(count_translated(slow), 0);
    assert_true(count_translated(slow) < GAPS / 20);
}

TEST(an_exit_that_costs_almost_nothing_is_not_worth_saving)
{
    assert_true(hybrid_can_gain(&hybrid));
    hybrid.exit_price = 20;
    assert_false(hybrid_can_gain(&hybrid));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(dense_exits_are_translated_but_not_at_first_sight, start),
        cmocka_unit_test_setup(sparse_exits_never_are_nor_those_that_cannot_be_saved, start),
        cmocka_unit_test_setup(each_source_is_judged_alone, start),
        cmocka_unit_test_setup(a_source_that_stops_paying_goes_back_and_can_return, start),
        cmocka_unit_test_setup(a_source_whose_translation_is_slow_is_seldom_tried, start),
        cmocka_unit_test_setup(an_exit_that_costs_almost_nothing_is_not_worth_saving, start),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
