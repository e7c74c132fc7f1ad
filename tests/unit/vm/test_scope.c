/* vCPUs in different modes. At every entry and exit the fake vendor checks that each is in its own.
 */
#include "rig.h"

#define ALL_VCPUS BITS(RIG_CPUS - 1, 0)
#define AUTO      "paging = auto\npaging_start = shadow\nperiod = 1ms\n"
#define SLOW      "paging = auto\npaging_start = shadow\nperiod = 60ms\n"

/* vCPU 0 takes page faults without end, vCPU 1 spins, and vCPU 2 has never run. */
static void start_uneven_guest(const char *lines)
{
    fake_nested_format.accessed = BIT(8);
    rig_start(lines);
    guest_starts(1, 1);
    guest_enters_long_mode(0);
}

static void fault_for_a_while(void)
{
    guest_repeats(0, 20 * NS_PER_MS / FAKE_TURN_NS,
                  (struct fake_exit){EXIT_PAGE_FAULT, .exit.address = MIB});
}

TEST(only_the_vcpu_that_faults_leaves_shadow_mode)
{
    start_uneven_guest(AUTO);
    fault_for_a_while();
    assert_int_equal(vm->shadowed, ALL_VCPUS & ~BIT(0));
    assert_true(heard.switches == 1 && heard.vcpus == BIT(0) && heard.to == MODE_NESTED);
    assert_true(guest(0)->controls.nested && !guest(1)->controls.nested);
}

TEST(a_storm_of_faults_does_not_wait_for_the_end_of_the_period)
{
    static const char *const settings[] = {SLOW, SLOW "policy.cores = leader"};

    for (unsigned i = 0; i < COUNT_OF(settings); i++) {
        start_uneven_guest(settings[i]);
        MUST(REQUEST_TRACE, .on = true);
        heard.samples = 0;
        fault_for_a_while();
        assert_int_equal(heard.samples, 1);
        assert_int_equal(heard.sample.value[SAMPLE_PERIOD_NS] / NS_PER_MS, 15);
        MUST(REQUEST_STOP);
    }
}

/* The request comes with no kick, as if while the exit was being handled. */
TEST(a_wait_that_follows_a_paging_exit_is_no_cost_of_paging)
{
    start_uneven_guest(SLOW);
    guest(1)->next = (struct fake_exit){EXIT_INVLPG, .exit.length = 3};
    guest(1)->repeats = 1000;
    core_kick(vm->cores[1]);
    fake_cores_run(10 * FAKE_TURN_NS);
    atomic_fetch_or(&vcpu(1)->shared.requests, VCPU_HALTED);
    fake_cores_run(10 * FAKE_TURN_NS);
    assert_in_range(guest(1)->repeats, 985, 999);
    assert_true(vcpu(1)->sampler.spent[EXIT_KIND_PAGING].exits);
    assert_int_equal(vcpu(1)->sampler.kind, EXIT_KIND_ORDINARY);
}

TEST(a_vcpu_that_has_fallen_quiet_follows_the_others)
{
    start_uneven_guest(AUTO);
    fault_for_a_while();
    fake_cores_run(100 * NS_PER_MS);
    assert_true(vm->shadowed == ALL_VCPUS && heard.switches == 2);
}

TEST(idle_vcpus_follow_the_busy_ones)
{
    fake_nested_format.accessed = BIT(8);
    rig_start(AUTO);
    guest_enters_long_mode(0);
    fault_for_a_while();
    assert_int_equal(vm->shadowed, 0);
}

TEST(the_scope_and_the_other_policies_switch_the_whole_vm)
{
    static const char *const settings[] = {AUTO "paging_scope = vm", AUTO "policy = dpms"};

    for (unsigned i = 0; i < COUNT_OF(settings); i++) {
        start_uneven_guest(settings[i]);
        fault_for_a_while();
        assert_true(heard.switches && !heard.vcpus && !vm->shadowed);
        MUST(REQUEST_STOP);
    }
}

TEST(a_command_or_a_narrower_scope_ends_a_mixture)
{
    start_uneven_guest(AUTO);
    fault_for_a_while();
    MUST(REQUEST_PAGING, .choice = CHOICE_SHADOW);
    assert_true(vm->shadowed == ALL_VCPUS && !heard.vcpus);
    MUST(REQUEST_PAGING, .choice = CHOICE_AUTO);
    fault_for_a_while(); /* which the policy puts down to the refill that follows a switch */
    fault_for_a_while();
    assert_int_equal(vm->shadowed, ALL_VCPUS & ~BIT(0));
    MUST(REQUEST_SCOPE, .scope = SCOPE_VM);
    assert_int_equal(vm->shadowed, 0);
}

TEST(a_trace_has_the_sum_or_each_vcpus_own_sample)
{
    start_uneven_guest(AUTO);
    MUST(REQUEST_TRACE, .on = true);
    fake_cores_run(10 * NS_PER_MS);
    assert_in_range(heard.samples, 9, 11);
    assert_false(heard.sample.of_one_vcpu);
    MUST(REQUEST_TRACE, .on = true, .by_vcpu = true);
    heard.samples = 0;
    fake_cores_run(10 * NS_PER_MS);
    assert_in_range(heard.samples, 9 * RIG_CPUS, 11 * RIG_CPUS);
    assert_true(heard.sample.of_one_vcpu && heard.sample.vcpu == RIG_CPUS - 1);
    assert_int_equal(heard.sample.value[SAMPLE_CYCLES], 0);
}

TEST(flipping_vcpus_reaches_every_mixture_and_shares_the_time)
{
    u64 seen = 0;

    start_uneven_guest("paging = nested");
    MUST(REQUEST_FLIP, .period_ns = NS_PER_MS, .by_vcpu = true);
    for (unsigned i = 0; i < 100; i++) {
        u64 before = vm->shadowed;

        fake_cores_run(NS_PER_MS / 2);
        assert_in_range(__builtin_popcountll(before ^ vm->shadowed), 0, 1);
        seen |= BIT(vm->shadowed);
    }
    assert_int_equal(seen, BITS(ALL_VCPUS, 0));

    const u64 *time = ASK(REQUEST_STATS)->stats.time_ns;

    assert_in_range(time[MODE_SHADOW], time[MODE_NESTED] / 3, time[MODE_NESTED] * 2);
    MUST(REQUEST_FLIP, .period_ns = 0);
    assert_int_equal(vm->shadowed, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(only_the_vcpu_that_faults_leaves_shadow_mode),
        RIG_TEST(a_storm_of_faults_does_not_wait_for_the_end_of_the_period),
        RIG_TEST(a_wait_that_follows_a_paging_exit_is_no_cost_of_paging),
        RIG_TEST(a_vcpu_that_has_fallen_quiet_follows_the_others),
        RIG_TEST(idle_vcpus_follow_the_busy_ones),
        RIG_TEST(the_scope_and_the_other_policies_switch_the_whole_vm),
        RIG_TEST(a_command_or_a_narrower_scope_ends_a_mixture),
        RIG_TEST(a_trace_has_the_sum_or_each_vcpus_own_sample),
        RIG_TEST(flipping_vcpus_reaches_every_mixture_and_shares_the_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
