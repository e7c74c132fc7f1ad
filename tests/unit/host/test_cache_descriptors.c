/* Leaf 2 of CPUID, completed from leaf 4. */
#include "lib/cache_descriptors.h"
#include "test.h"

/* A Core i7-4770's. */
static const struct cpuid haswell = {0x76036301, 0x00f0b5ff, 0, 0x00c10000};
static struct cpuid caches[5] = {
    {0x1c004121, 0x01c0003f, 0x3f, 0},
    {0x1c004122, 0x01c0003f, 0x3f, 0},
    {0x1c004143, 0x01c0003f, 0x1ff, 0},
    {0x1c03c163, 0x03c0003f, 0x1fff, 6},
};

static struct cpuid ask(u32 leaf, u32 subleaf)
{
    assert_int_equal(leaf, 4);
    return caches[subleaf];
}

static void expect(struct cpuid given, struct cpuid expected)
{
    struct cpuid result = cache_descriptors_complete(given, ask);

    assert_memory_equal(&result, &expected, sizeof(result));
}

TEST(exact_descriptors_replace_the_reference)
{
    expect(haswell, (struct cpuid){0x76036301, 0x2cc1f0b5, 0x004b2130, 0});
}

TEST(the_reference_stays_for_a_cache_that_has_no_descriptor)
{
    caches[3].ecx = 0x2fff;
    expect(haswell, (struct cpuid){0x76036301, 0x2cc1f0b5, 0x00ff2130, 0});
    caches[3].ecx = 0x1fff;
}

TEST(no_descriptor_makes_its_register_look_reserved)
{
    expect((struct cpuid){0x00b5f001, 0xc1ff, 0x80000063, 0},
           (struct cpuid){0x00b5f001, 0x21302cc1, 0x4b, 0});
}

TEST(a_leaf_without_the_reference_or_without_room_is_left_alone)
{
    const struct cpuid old = {0x55035a01, 0x00f0b2e4, 0, 0x09ca212c};
    const struct cpuid full = {0x03030301, 0x03030303, 0x03030303, 0x030303ff};

    expect(old, old);
    expect(full, full);
    expect((struct cpuid){0}, (struct cpuid){0});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exact_descriptors_replace_the_reference),
        cmocka_unit_test(the_reference_stays_for_a_cache_that_has_no_descriptor),
        cmocka_unit_test(no_descriptor_makes_its_register_look_reserved),
        cmocka_unit_test(a_leaf_without_the_reference_or_without_room_is_left_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
