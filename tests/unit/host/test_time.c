/* Timers against a fake APIC, and calibration on a core that keeps losing time. */
#include <stdlib.h>
#include <string.h>

#include "host/apic.h"
#include "host/calibrate.h"
#include "host/clock.h"
#include "host/timer.h"
#include "unit.h"

#define PIT_HZ 1193182

static u64 now, alarm_time;
static unsigned alarms_set, stall_odds, seed;
static struct timer timers[3];
static char fired[16];

unsigned core_current(void)
{
    return 1;
}

u64 clock_now(void)
{
    return now;
}

void apic_set_timer(u64 deadline)
{
    alarm_time = deadline;
    alarms_set++;
}

static void note(struct timer *timer)
{
    fired[strlen(fired)] = (char)('a' + (timer - timers));
}

static void note_and_restart(struct timer *timer)
{
    note(timer);
    timer_start(timer, 0);
}

static void note_and_cancel_next(struct timer *timer)
{
    note(timer);
    timer_cancel(timer + 1);
}

static void interrupt_at(u64 time)
{
    now = time;
    timer_run_expired();
}

static int reset(void **state)
{
    (void)state;
    for (unsigned i = 0; i < COUNT_OF(timers); i++) {
        timer_cancel(&timers[i]);
        timers[i].expire = note;
    }
    interrupt_at(0);
    memset(fired, 0, sizeof fired);
    alarms_set = 0;
    return 0;
}

static void timers_fire_in_order_and_not_early(void **state)
{
    (void)state;
    timer_start(&timers[0], 300);
    timer_start(&timers[1], 100);
    timer_start(&timers[2], 200);
    assert_int_equal(alarm_time, 100);
    interrupt_at(99);
    assert_string_equal(fired, "");
    assert_int_equal(alarms_set, 3);
    interrupt_at(200);
    assert_string_equal(fired, "bc");
    assert_int_equal(alarm_time, 300);
}

static void postponing_does_not_touch_the_apic(void **state)
{
    (void)state;
    for (u64 deadline = 100; deadline <= 200; deadline++)
        timer_start(&timers[0], deadline);
    assert_int_equal(alarms_set, 1);
    interrupt_at(100);
    assert_string_equal(fired, "");
    assert_int_equal(alarm_time, 200);
}

static void a_timer_in_the_past_cannot_hold_the_core(void **state)
{
    (void)state;
    timers[0].expire = note_and_restart;
    timer_start(&timers[0], 10);
    interrupt_at(10);
    assert_string_equal(fired, "a");
    assert_int_equal(alarm_time, 0);
}

static void a_timer_in_the_past_starves_no_other(void **state)
{
    (void)state;
    timers[0].expire = note_and_restart;
    timer_start(&timers[0], 10);
    timer_start(&timers[1], 20);
    interrupt_at(20);
    interrupt_at(21);
    assert_non_null(strchr(fired, 'b'));
}

static void a_timer_may_cancel_one_that_is_due(void **state)
{
    (void)state;
    timers[0].expire = note_and_cancel_next;
    for (unsigned i = 0; i < COUNT_OF(timers); i++)
        timer_start(&timers[i], 10);
    interrupt_at(10);
    assert_string_equal(fired, "ac");
}

/* At 1 GHz. Now and then the core is away for longer than the PIT takes to wrap. */
static u64 unsteady_tsc(void)
{
    now += 500;
    if (stall_odds && rand_r(&seed) % 20 == 0)
        now += rand_r(&seed) % (50 * NS_PER_US);
    if (stall_odds && rand_r(&seed) % stall_odds == 0)
        now += rand_r(&seed) % (100 * NS_PER_MS);
    return now;
}

static u32 read_pit(void)
{
    return (u16)mul_div(unsteady_tsc(), PIT_HZ, NS_PER_SECOND);
}

static u32 read_stuck(void)
{
    return 7;
}

static void calibration_survives_stalls(void **state)
{
    (void)state;
    stall_odds = 20000;
    for (unsigned round = 0; round < 10; round++) {
        struct rate rate =
            calibrate(&(struct counter){read_pit, UINT16_MAX, unsteady_tsc}, PIT_HZ / 100, 0);

        assert_in_range(mul_div(rate.cycles, PIT_HZ, rate.ticks), NS_PER_SECOND - 100000,
                        NS_PER_SECOND + 100000);
    }
}

static void a_dead_counter_is_noticed(void **state)
{
    (void)state;
    assert_int_equal(calibrate(&(struct counter){read_stuck, 0xff, unsteady_tsc}, 9, 0).ticks, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(timers_fire_in_order_and_not_early, reset),
        cmocka_unit_test_setup(postponing_does_not_touch_the_apic, reset),
        cmocka_unit_test_setup(a_timer_in_the_past_cannot_hold_the_core, reset),
        cmocka_unit_test_setup(a_timer_in_the_past_starves_no_other, reset),
        cmocka_unit_test_setup(a_timer_may_cancel_one_that_is_due, reset),
        cmocka_unit_test(calibration_survives_stalls),
        cmocka_unit_test(a_dead_counter_is_noticed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
