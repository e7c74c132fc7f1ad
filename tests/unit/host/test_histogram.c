/* The median of a histogram. */
#include <string.h>

#include "lib/histogram.h"
#include "unit.h"

static void the_median_is_within_two_percent(void **state)
{
    static struct histogram histogram;

    (void)state;
    assert_int_equal(histogram_median(&histogram), 0);
    for (u64 value = 1; value < BIT(62); value += value / 7 + 1) {
        memset(&histogram, 0, sizeof(histogram));
        histogram_add(&histogram, 0);
        histogram_add(&histogram, UINT64_MAX);
        histogram_add(&histogram, value);
        assert_in_range(histogram_median(&histogram), value - value / 50, value + value / 50);
        assert_int_equal(histogram.largest, UINT64_MAX);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_median_is_within_two_percent),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
