/* Every clock that a guest has: the APIC timer, the PIT, the PM timer and the RTC. */
#include <time.h>

#include "lib/calendar.h"
#include "rig.h"
#include "unit.h"

#define PERIODIC     0x20000
#define DEADLINE     0x40000
#define MSR_DEADLINE 0x6e0
#define UNDIVIDED    0xb

/* The interrupt comes after exactly this long. */
static void expect_interrupt_in(u64 nanoseconds, int vector)
{
    rig_run(nanoseconds - 1);
    assert_int_equal(take_interrupt(), -1);
    rig_run(1);
    assert_int_equal(serve_interrupt(), vector);
}

static unsigned interrupts_in(u64 milliseconds, void (*acknowledge)(void))
{
    unsigned count = 0;

    for (u64 step = 0; step < milliseconds * 10; step++) {
        rig_run(NS_PER_MS / 10);
        if (serve_interrupt() >= 0) {
            count++;
            if (acknowledge)
                acknowledge();
        }
    }
    return count;
}

static void start_apic_timer(u32 lvt, u32 divide, u32 count)
{
    apic_write(APIC_LVT_TIMER, lvt);
    apic_write(APIC_DIVIDE, divide);
    apic_write(APIC_INITIAL, count);
}

static void a_one_shot_counts_down_once(void **state)
{
    (void)state;
    start_apic_timer(0x30, 0x3, 1000); /* by 16 */
    rig_run(1600);
    assert_int_equal(apic_read(APIC_CURRENT), 900);
    apic_write(APIC_DIVIDE, 0xa); /* by 128 */
    expect_interrupt_in(900 * 128, 0x30);
    assert_int_equal(apic_read(APIC_CURRENT), 0);
    assert_int_equal(rig_timers(), 0);
}

static void a_periodic_timer_does_not_drift(void **state)
{
    (void)state;
    start_apic_timer(PERIODIC | 0x31, UNDIVIDED, 333333);
    assert_int_equal(interrupts_in(100, NULL), 300);
    assert_int_equal(apic_read(APIC_CURRENT), 333333 - 100);
    apic_write(APIC_INITIAL, 0);
    assert_int_equal(rig_timers(), 0);
}

static void tiny_periods_cannot_starve_the_host(void **state)
{
    (void)state;
    start_apic_timer(PERIODIC | 0x31, UNDIVIDED, 1);
    route_pin(2, 0x32);
    out(0x43, 0x14);
    out(0x40, 1);
    rig_run(10 * NS_PER_MS);
    assert_in_range(rig.expiries, 190, 202);
}

static void a_tsc_deadline_follows_the_guests_tsc(void **state)
{
    struct board_cpu *cpu = on_cpu(0);
    u64 value;

    (void)state;
    assert_true(board_msr_write(cpu, MSR_DEADLINE, 3000));
    assert_int_equal(rig_timers(), 0); /* ignored in the other modes */
    apic_write(APIC_LVT_TIMER, DEADLINE | 0x33);
    board_msr_write(cpu, MSR_DEADLINE, 3001);
    assert_true(board_msr_read(cpu, MSR_DEADLINE, &value));
    assert_int_equal(value, 3001);
    expect_interrupt_in(1001, 0x33);
    board_msr_read(cpu, MSR_DEADLINE, &value);
    assert_int_equal(value, 0);

    board_msr_write(cpu, MSR_DEADLINE, UINT64_MAX);
    rig_run(NS_PER_SECOND);
    assert_int_equal(take_interrupt(), -1);
    rig.tsc_offset = UINT64_MAX - rig_guest_tsc() - 299;
    board_tsc_changed(cpu);
    rig.tsc_offset--; /* so that the count stops short of wrapping */
    expect_interrupt_in(100, 0x33);
}

static void start_pit(u8 control, u16 count)
{
    out(0x43, control);
    out(0x40 + (control >> 6), count);
    out(0x40 + (control >> 6), count >> 8);
}

static u16 read_pit(u16 port)
{
    u8 low = in(port);

    return in(port) << 8 | low;
}

static void the_pit_interrupts_at_its_rate(void **state)
{
    (void)state;
    start_pit(0x34, 1193);
    rig_run(NS_PER_SECOND);
    assert_int_equal(rig.expiries, 0); /* masked, so it costs nothing */
    route_pin(2, 0x34);
    assert_int_equal(take_interrupt(), -1);
    assert_int_equal(interrupts_in(500, NULL), 500);
    start_pit(0x38, 11932);
    assert_int_equal(interrupts_in(9, NULL), 0);
    assert_int_equal(interrupts_in(100, NULL), 1);
}

static void any_cpu_can_set_the_pit(void **state)
{
    (void)state;
    on_cpu(2);
    route_pin(2, 0x34);
    start_pit(0x30, 1193);
    on_cpu(0);
    assert_int_equal(interrupts_in(2, NULL), 1);
}

static void channel_2_is_gated_and_seen_at_port_61(void **state)
{
    (void)state;
    start_pit(0xb0, 11932);
    rig_run(NS_PER_SECOND);
    assert_int_equal(read_pit(0x42), 11932);
    out(0x61, 1);
    rig_run(5 * NS_PER_MS);
    out(0x43, 0x80);
    rig_run(4 * NS_PER_MS);
    assert_in_range(read_pit(0x42), 5966, 5967);
    assert_int_equal(in(0x61) & 0x21, 0x01);
    rig_run(2 * NS_PER_MS);
    assert_int_equal(in(0x61) & 0x21, 0x21);
    out(0x43, 0xe8);
    assert_int_equal(in(0x42), 0xb0);
}

static u8 cmos_read(u8 index)
{
    out(0x70, index);
    return in(0x71);
}

static void cmos_write(u8 index, u8 value)
{
    out(0x70, index);
    out(0x71, value);
}

static const u8 date_registers[] = {0x32, 9, 8, 7, 4, 2, 0};

/* In BCD this reads as 0xYYYYMMDDhhmmss. */
static u64 rtc_date(void)
{
    u64 date = 0;

    for (size_t i = 0; i < sizeof(date_registers); i++)
        date = date << 8 | cmos_read(date_registers[i]);
    return date;
}

static void the_rtc_keeps_the_date_and_can_be_set(void **state)
{
    (void)state;
    assert_int_equal(rtc_date(), 0x20240229235958);
    rig_run(2 * NS_PER_SECOND - 1000);
    assert_int_equal(cmos_read(0xa), 0xa6);
    rig_run(1000);
    assert_int_equal(cmos_read(0xa), 0x26);
    assert_int_equal(rtc_date(), 0x20240301000000);
    assert_int_equal(cmos_read(6), 6); /* Friday */

    cmos_write(0xb, 0x82);
    for (size_t i = 0; i < sizeof(date_registers); i++)
        cmos_write(date_registers[i], UINT64_C(0x19991231125959) >> (6 - i) * 8);
    rig_run(5 * NS_PER_SECOND);
    cmos_write(0xb, 0x02);
    rig_run(NS_PER_SECOND);
    assert_int_equal(rtc_date(), 0x19991231130000);
    cmos_write(0xb, 0x04); /* binary, 12 hours */
    assert_int_equal(cmos_read(4), 0x81);
    assert_int_equal(cmos_read(7), 31);
}

static void acknowledge_rtc(void)
{
    assert_true(cmos_read(0xc) & 0x80);
}

static void the_rtc_interrupts_periodically_and_at_its_alarm(void **state)
{
    (void)state;
    route_pin(8, 0x38);
    cmos_write(0xb, 0x42);
    assert_int_equal(interrupts_in(501, acknowledge_rtc), 513); /* 1024 Hz */
    cmos_write(1, 0x01);
    cmos_write(3, 0xff);
    cmos_write(5, 0x00);
    cmos_write(0xb, 0x22);
    assert_int_equal(interrupts_in(2400, acknowledge_rtc), 0);
    assert_int_equal(interrupts_in(3000, acknowledge_rtc), 1);
}

static void a_pause_stops_every_clock_but_the_rtc(void **state)
{
    (void)state;
    start_apic_timer(0x30, UNDIVIDED, 1500 * NS_PER_MS);
    route_pin(2, 0x34);
    rig_run(NS_PER_SECOND);
    assert_int_equal(serve_interrupt(), 0x34);
    assert_int_equal(board_port_read(rig.cpus[0], 0x608, 4), 3579545);
    board_pause(rig.board);
    rig_run(60 * NS_PER_SECOND);
    assert_int_equal(take_interrupt(), -1);
    board_resume(rig.board);
    assert_int_equal(board_port_read(rig.cpus[0], 0x608, 4), 3579545);
    assert_int_equal(rtc_date(), 0x20240301000059);
    assert_int_equal(interrupts_in(490, NULL), 9);
    expect_interrupt_in(10 * NS_PER_MS, 0x30);
}

static void the_calendar_agrees_with_the_c_library(void **state)
{
    (void)state;
    for (time_t seconds = 0; seconds < 16000000000; seconds += 86400 - 17) {
        struct date date = calendar_date(seconds);
        struct tm expected;

        gmtime_r(&seconds, &expected);
        assert_int_equal(date.year, expected.tm_year + 1900);
        assert_int_equal(date.month, expected.tm_mon + 1);
        assert_int_equal(date.day, expected.tm_mday);
        assert_int_equal(date.weekday, expected.tm_wday);
        assert_int_equal(calendar_seconds(&date), seconds);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_one_shot_counts_down_once),
        RIG_TEST(a_periodic_timer_does_not_drift),
        RIG_TEST(tiny_periods_cannot_starve_the_host),
        RIG_TEST(a_tsc_deadline_follows_the_guests_tsc),
        RIG_TEST(the_pit_interrupts_at_its_rate),
        RIG_TEST(any_cpu_can_set_the_pit),
        RIG_TEST(channel_2_is_gated_and_seen_at_port_61),
        RIG_TEST(the_rtc_keeps_the_date_and_can_be_set),
        RIG_TEST(the_rtc_interrupts_periodically_and_at_its_alarm),
        RIG_TEST(a_pause_stops_every_clock_but_the_rtc),
        cmocka_unit_test(the_calendar_agrees_with_the_c_library),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
