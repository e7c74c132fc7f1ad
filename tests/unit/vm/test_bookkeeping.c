/* Placing VMs on a machine of four cores with two threads each, and the median of pauses. */
#include <string.h>

#include "host/host.h"
#include "unit.h"
#include "vm.h"

#define CORES 8

static struct vm_config configs[3];
static struct vm machines[3];
static struct error error;

unsigned core_count(void)
{
    return CORES;
}

const struct core_topology *host_topology(unsigned core)
{
    static const struct core_topology threads[] = {{.thread = 0}, {.thread = 1}};

    return &threads[core % 2];
}

static bool assign(unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        machines[i].config = &configs[i];
    return placement_assign(machines, count, &error);
}

static void named_cores_come_first_and_siblings_last(void **state)
{
    (void)state;
    configs[0] = (struct vm_config){"a", .cpus = 4, .autostart = true};
    configs[1] =
        (struct vm_config){"b", .cpus = 1, .core_count = 1, .cores = {2}, .autostart = true};
    assert_true(assign(2));
    assert_memory_equal(machines[0].cores, ((unsigned[]){0, 4, 6, 1}), 4 * sizeof(unsigned));
    assert_int_equal(machines[1].cores[0], 2);
}

static void too_few_cores_is_an_error(void **state)
{
    (void)state;
    configs[0] = (struct vm_config){"a", .cpus = CORES + 1};
    assert_false(assign(1));
    assert_non_null(strstr(error.message, "vm a has 9 vCPUs, but this machine has only 8 cores"));
    configs[0] = (struct vm_config){"a", .cpus = 1, .core_count = 1, .cores = {CORES}};
    assert_false(assign(1));
    configs[0] = (struct vm_config){"a", .cpus = 5, .autostart = true};
    configs[1] = (struct vm_config){"b", .cpus = 4, .autostart = true};
    assert_false(assign(2));
    assert_non_null(strstr(error.message, "which vm a has"));
}

static void vms_that_share_cores_take_turns(void **state)
{
    (void)state;
    configs[0] = (struct vm_config){"a", .cpus = 5, .autostart = true};
    configs[1] = (struct vm_config){"b", .cpus = 4};
    configs[2] = (struct vm_config){"c", .cpus = 1, .core_count = 1, .cores = {7}};
    assert_true(assign(3));
    assert_true(placement_claim(&machines[0], &error));
    assert_false(placement_claim(&machines[1], &error));
    assert_non_null(strstr(error.message, "in use by vm a"));
    placement_release(&machines[0]);
    assert_true(placement_claim(&machines[1], &error));
}

static void the_median_is_within_two_percent(void **state)
{
    static struct pauses pauses;

    (void)state;
    assert_int_equal(pauses_median(&pauses), 0);
    for (u64 ns = 1; ns < BIT(62); ns += ns / 7 + 1) {
        memset(&pauses, 0, sizeof(pauses));
        pauses_add(&pauses, 0);
        pauses_add(&pauses, UINT64_MAX);
        pauses_add(&pauses, ns);
        assert_in_range(pauses_median(&pauses), ns - ns / 50, ns + ns / 50);
        assert_int_equal(pauses.longest, UINT64_MAX);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(named_cores_come_first_and_siblings_last),
        cmocka_unit_test(too_few_cores_is_an_error),
        cmocka_unit_test(vms_that_share_cores_take_turns),
        cmocka_unit_test(the_median_is_within_two_percent),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
