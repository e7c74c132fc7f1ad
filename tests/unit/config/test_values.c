/* Numbers, sizes, times and spelling advice (lib/parse.h). */
#include "unit.h"

#include "lib/parse.h"

static struct error error;

static void sizes_and_times_have_exact_values(void **state)
{
    static const struct {
        bool (*parse)(const char *, u64, u64, u64 *, struct error *);
        const char *text;
        u64 value;
    } cases[] = {
        {parse_size, "512M", 536870912},
        {parse_size, "512 mb", 536870912},
        {parse_size, "512MiB", 536870912},
        {parse_size, "0.5G", 536870912},
        {parse_size, ".5 GB", 536870912},
        {parse_size, "0.50000000000000000000000000g", 536870912},
        {parse_size, "1.25T", 1374389534720},
        {parse_size, "4096 bytes", 4096},
        {parse_duration, "0.1s", 100000000},
        {parse_duration, "100 MS", 100000000},
        {parse_duration, "3.333333ms", 3333333},
        {parse_duration, "50\xc2\xb5s", 50000},
        {parse_duration, "2min", 120000000000},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        u64 value = 0;

        assert_true(cases[i].parse(cases[i].text, 0, UINT64_MAX, &value, &error));
        assert_int_equal(value, cases[i].value);
    }
}

static void doubtful_sizes_are_refused(void **state)
{
    static const char *const texts[] = {
        "",
        "M",
        "512",
        "-1M",
        "1,5G",
        "1 024M",
        "1.2.3G",
        "1.G",
        "1e3M",
        "16777216T",
        "18446744073709551617K",
    };
    u64 value;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_false(parse_size(texts[i], 0, UINT64_MAX, &value, &error));
}

static void integers_use_all_64_bits_and_no_more(void **state)
{
    u64 value = 0;

    (void)state;
    assert_true(parse_u64("010", &value, &error) && value == 10);
    assert_true(parse_u64("0X1f", &value, &error) && value == 31);
    assert_true(parse_u64("18446744073709551615", &value, &error) && value == UINT64_MAX);
    assert_true(parse_hex("FFFFffffffffffff", &value, &error) && value == UINT64_MAX);
    assert_false(parse_u64("18446744073709551616", &value, &error));
    assert_false(parse_hex("10000000000000000", &value, &error));
    assert_false(parse_u64("1f", &value, &error));
    assert_false(parse_u64("0x", &value, &error));
}

static void values_print_in_their_largest_exact_unit(void **state)
{
    (void)state;
    assert_string_equal(size_text(1536 * MIB).text, "1536M");
    assert_string_equal(size_text(2 * GIB).text, "2G");
    assert_string_equal(duration_text(1500000).text, "1500us");
    assert_string_equal(duration_text(0).text, "0ns");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_and_times_have_exact_values),
        cmocka_unit_test(doubtful_sizes_are_refused),
        cmocka_unit_test(integers_use_all_64_bits_and_no_more),
        cmocka_unit_test(values_print_in_their_largest_exact_unit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
