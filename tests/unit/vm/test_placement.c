/* Placing VMs on a machine of four cores with two threads each, or on one that a test describes. */
#include <string.h>

#include "host/host.h"
#include "host/isolation.h"
#include "host/placement.h"
#include "unit.h"

#define CORES 8

#define ASSERT_CORES(vm, ...)                                                                      \
    assert_memory_equal(machines[vm].cores, ((unsigned[]){__VA_ARGS__}),                           \
                        sizeof((unsigned[]){__VA_ARGS__}))

#define ON_CORE(core) .cpus = 1, .names_cores = true, .cores = named_core(core)

struct isolation isolation;

static struct core_topology topology[CORES];
static struct placement machines[3];
static struct error error;

unsigned core_count(void)
{
    return CORES;
}

const struct core_topology *host_topology(unsigned core)
{
    return &topology[core];
}

static unsigned *named_core(unsigned core)
{
    static unsigned numbers[CORES + 1];

    numbers[core] = core;
    return &numbers[core];
}

static int set_up(void **state)
{
    (void)state;
    isolation = (struct isolation){0};
    for (unsigned core = 0; core < CORES; core++)
        topology[core] = (struct core_topology){.physical_core = core / 2, .thread = core % 2};
    for (unsigned i = 0; i < COUNT_OF(machines); i++)
        placement_release(&machines[i]);
    return 0;
}

static bool assign(unsigned count)
{
    static unsigned chosen[COUNT_OF(machines)][MAX_VCPUS];
    struct placement *placements[COUNT_OF(machines)];

    for (unsigned i = 0; i < count; i++) {
        if (!machines[i].names_cores)
            machines[i].cores = chosen[i];
        placements[i] = &machines[i];
    }
    return placement_assign(placements, count, &error);
}

static void named_cores_come_first_and_siblings_last(void **state)
{
    (void)state;
    machines[0] = (struct placement){"a", .cpus = 4, .autostart = true};
    machines[1] = (struct placement){"b", ON_CORE(2), .autostart = true};
    assert_true(assign(2));
    assert_memory_equal(machines[0].cores, ((unsigned[]){0, 4, 6, 1}), 4 * sizeof(unsigned));
    assert_int_equal(machines[1].cores[0], 2);
}

static void too_few_cores_is_an_error(void **state)
{
    (void)state;
    machines[0] = (struct placement){"a", .cpus = CORES + 1};
    assert_false(assign(1));
    assert_non_null(strstr(error.message, "vm a has 9 vCPUs, but this machine has only 8 cores"));
    machines[0] = (struct placement){"a", ON_CORE(CORES)};
    assert_false(assign(1));
    machines[0] = (struct placement){"a", .cpus = 5, .autostart = true};
    machines[1] = (struct placement){"b", .cpus = 4, .autostart = true};
    assert_false(assign(2));
    assert_non_null(strstr(error.message, "which vm a has"));
}

static void vms_that_share_cores_take_turns(void **state)
{
    (void)state;
    machines[0] = (struct placement){"a", .cpus = 5, .autostart = true};
    machines[1] = (struct placement){"b", .cpus = 4};
    machines[2] = (struct placement){"c", ON_CORE(7)};
    assert_true(assign(3));
    assert_true(placement_claim(&machines[0], &error));
    assert_false(placement_claim(&machines[1], &error));
    assert_non_null(strstr(error.message, "in use by vm a"));
    placement_release(&machines[0]);
    assert_true(placement_claim(&machines[1], &error));
}

static void use_two_sockets(void)
{
    for (unsigned core = 0; core < CORES; core++) { /* numbered in turn, as some firmware does */
        u64 socket = core % 2;

        topology[core] = (struct core_topology){.physical_core = core, .package = socket};
        topology[core].node = (struct memory_span){socket * 8 * GIB, (socket + 1) * 8 * GIB};
    }
}

static void a_vm_keeps_to_one_node_where_it_fits(void **state)
{
    (void)state;
    use_two_sockets();
    machines[0] = (struct placement){"a", .cpus = 2, .autostart = true};
    machines[1] = (struct placement){"b", .cpus = 3, .autostart = true};
    machines[2] = (struct placement){"c", .cpus = 3, .autostart = true};
    assert_true(assign(3));
    ASSERT_CORES(0, 0, 2);
    ASSERT_CORES(1, 1, 3, 5);
    ASSERT_CORES(2, 4, 6, 7);
}

static void a_vm_goes_where_its_memory_fits(void **state)
{
    (void)state;
    use_two_sockets();
    machines[0] = (struct placement){"a", .cpus = 1, .memory = 5 * GIB, .autostart = true};
    machines[1] = (struct placement){"b", .cpus = 2, .memory = 5 * GIB, .autostart = true};
    assert_true(assign(2));
    ASSERT_CORES(1, 1, 3);
}

static void sockets_count_without_an_srat(void **state)
{
    (void)state;
    use_two_sockets();
    for (unsigned core = 0; core < CORES; core++)
        topology[core].node = (struct memory_span){0};
    machines[0] = (struct placement){"a", .cpus = 3, .autostart = true};
    assert_true(assign(1));
    ASSERT_CORES(0, 0, 2, 4);
}

static void a_vm_keeps_to_one_kind_of_core(void **state)
{
    (void)state;
    for (unsigned core = 0; core < CORES; core++)
        topology[core] =
            (struct core_topology){.physical_core = core, .hybrid_type = core < 5 ? 0x20 : 0x40};
    machines[0] = (struct placement){"a", .cpus = 2, .autostart = true};
    machines[1] = (struct placement){"b", .cpus = 2, .autostart = true};
    assert_true(assign(2));
    ASSERT_CORES(0, 5, 6);
    ASSERT_CORES(1, 0, 1);
}

static void isolated_vms_get_whole_physical_cores(void **state)
{
    (void)state;
    isolation.on = true;
    machines[0] = (struct placement){"a", .cpus = 4, .autostart = true};
    machines[1] = (struct placement){"b", .cpus = 3};
    assert_true(assign(2));
    ASSERT_CORES(0, 0, 1, 2, 3);
    ASSERT_CORES(1, 4, 5, 6);
    machines[2] = (struct placement){"c", .cpus = 1, .autostart = true};
    machines[1].autostart = true;
    assert_false(assign(3));
    assert_non_null(strstr(error.message, "isolate"));
}

static void isolated_vms_on_siblings_take_turns(void **state)
{
    unsigned free_cores[CORES];

    (void)state;
    isolation.on = true;
    machines[0] = (struct placement){"a", ON_CORE(2)};
    machines[1] = (struct placement){"b", ON_CORE(3)};
    assert_true(assign(2));
    assert_true(placement_claim(&machines[0], &error));
    assert_int_equal(placement_free_cores(free_cores, CORES), CORES - 2);
    assert_false(placement_claim(&machines[1], &error));
    assert_non_null(strstr(error.message, "an SMT sibling of core 3 is in use by vm a"));
    machines[0].autostart = machines[1].autostart = true;
    assert_false(assign(2));
    assert_non_null(strstr(error.message, "whose SMT sibling vm a has"));
}

static void siblings_that_leak_stay_idle(void **state)
{
    (void)state;
    isolation.on = isolation.one_thread = true;
    machines[0] = (struct placement){"a", .cpus = 4, .autostart = true};
    assert_true(assign(1));
    ASSERT_CORES(0, 0, 2, 4, 6);
    machines[0].cpus = 5;
    assert_false(assign(1));
    assert_non_null(strstr(error.message, "only 4 cores here"));
    machines[0] = (struct placement){"a", ON_CORE(1)};
    assert_false(assign(1));
    assert_non_null(strstr(error.message, "core 1, an SMT sibling of core 0"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(named_cores_come_first_and_siblings_last, set_up),
        cmocka_unit_test_setup(too_few_cores_is_an_error, set_up),
        cmocka_unit_test_setup(vms_that_share_cores_take_turns, set_up),
        cmocka_unit_test_setup(a_vm_keeps_to_one_node_where_it_fits, set_up),
        cmocka_unit_test_setup(a_vm_goes_where_its_memory_fits, set_up),
        cmocka_unit_test_setup(sockets_count_without_an_srat, set_up),
        cmocka_unit_test_setup(a_vm_keeps_to_one_kind_of_core, set_up),
        cmocka_unit_test_setup(isolated_vms_get_whole_physical_cores, set_up),
        cmocka_unit_test_setup(isolated_vms_on_siblings_take_turns, set_up),
        cmocka_unit_test_setup(siblings_that_leak_stay_idle, set_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
