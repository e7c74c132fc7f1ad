/* The records that VMs cause: their fields, their order, and what happens under overload. */
#include "user.h"

#include "console/held.h"

static void guest_text_cannot_forge_a_record(void **state)
{
    (void)state;
    guest_prints(WEB, "\"}\r{\"type\":\"panic\"}\\\xff\x1b");
    console_guest_output(WEB, 0);
    guest_prints(WEB, "\r\n\n");
    machine_run();
    expect("'type':'guest','vm':'web',"
           "'line':'\\'}\\r{\\'type\\':\\'panic\\'}\\\\\\u00ff\\u001b\\u0000'");
    assert_null(json_object_get(expect("'line':''"), "partial"));
    expect_nothing();
}

static void a_line_tells_the_exits_at_its_end(void **state)
{
    (void)state;
    guest_prints(WEB, "BEGIN");
    machine.exits[WEB] = 41;
    guest_prints(WEB, "\n");
    machine.exits[WEB] = 99;
    machine_run();
    expect("'line':'BEGIN','exits':41");
}

static void an_unfinished_line_waits_a_second_and_then_all_is_quiet(void **state)
{
    (void)state;
    assert_false(machine_timer_armed());
    guest_prints(WEB, "log");
    machine_wait(NS_PER_SECOND / 2);
    guest_prints(WEB, "in: ");
    machine_wait(NS_PER_SECOND - 1);
    expect_nothing();
    machine_wait(1);
    expect("'line':'login: ','partial':true");
    guest_prints(WEB, "root\n");
    machine_run();
    expect("'line':'root'");
    assert_false(machine_timer_armed());
    machine.polls = 0;
    machine_wait(1000 * NS_PER_SECOND);
    assert_int_equal(machine.polls, 0);
}

static void a_long_line_comes_in_pieces(void **state)
{
    (void)state;
    for (int i = 0; i <= GUEST_LINE_MAX; i++)
        guest_prints(WEB, "x");
    guest_prints(WEB, "\n");
    machine_run();
    assert_int_equal(strlen(member(expect("'partial':true"), "line")), GUEST_LINE_MAX);
    expect("'line':'x'");
}

static void sample_one(unsigned vm)
{
    struct sample sample = {.estimated = 1U << SAMPLE_WALKS};

    sample.value[SAMPLE_INSTRUCTIONS] = SAMPLE_UNKNOWN;
    sample.value[SAMPLE_WALKS] = 12;
    console_sample(vm, &sample, &(struct verdict){.reason = "calm"});
}

static void a_vm_s_records_keep_their_order(void **state)
{
    (void)state;
    guest_prints(WEB, "one\n");
    sample_one(WEB);
    console_switch(WEB,
                   &(struct switch_record){.to = MODE_SHADOW, .reason = "why", .pause_ns = 70});
    console_notice(WEB, "note %d", 1);
    guest_prints(WEB, "last");
    console_stopped(WEB, STOP_CRASH, 3, "triple\nfault");
    machine_run();
    expect("'line':'one'");
    expect("'type':'sample','mode':'nested','instructions':null,'walks':12,'exits':0,"
           "'estimated':['walks'],'verdict':'stay','reason':'calm','counter_source':'soft'");
    expect("'type':'switch','vm':'web','to':'shadow','reason':'why','pause_ns':70");
    expect("'type':'notice','message':'note 1'");
    expect("'line':'last','partial':true");
    expect("'type':'stopped','reason':'crash','code':3,'detail':'triple\\nfault'");
}

static void records_name_the_vcpus_that_they_are_about(void **state)
{
    (void)state;
    console_sample(WEB, &(struct sample){MODE_NESTED, .of_one_vcpu = true, .vcpu = 1},
                   &(struct verdict){0});
    console_switch(
        WEB, &(struct switch_record){.vcpus = 5, .to = MODE_NESTED, .prevailing = MODE_SHADOW});
    machine_run();
    expect("'type':'sample','vcpu':1,'mode':'nested'");
    expect("'type':'switch','to':'nested','vcpus':[0,2],'mode':'shadow'");
    machine.status[WEB].shadowed = BIT(1);
    type("paging_scope web vm\npaging_scope web core\nflip web 1ms vcpus\n");
    expect("'ok':true,'paging_scope':'vm','shadow_vcpus':[1]");
    expect("'ok':false,'error_code':'bad_value'");
    assert_true(machine.request->kind == REQUEST_FLIP && machine.request->by_vcpu);
}

static void execution_is_shown_and_set(void **state)
{
    (void)state;
    type("execution web\nexecution web translated\nexecution web quickly\n");
    expect("'execution':'hybrid'");
    expect("'execution':'translated'");
    expect("'ok':false,'error_code':'bad_value'");
}

static void held_samples_come_out_when_the_trace_ends(void **state)
{
    (void)state;
    type("trace web hold\r");
    expect("'ok':true");
    for (int i = 0; i < HELD_SAMPLES; i++)
        sample_one(WEB);
    type("trace big hold\r");
    expect("'error_code':'busy'");
    expect_nothing();

    sample_one(WEB); /* there is no room for it */
    machine_run();
    expect("'type':'sample'");
    expect_nothing();

    int samples = 0;

    type("trace web off\r");
    for (const json_t *record; (record = next_record());)
        samples += !strcmp(member(record, "type"), "sample");
    assert_int_equal(samples, HELD_SAMPLES);
}

static void replies_stand_between_a_vm_s_runs(void **state)
{
    (void)state;
    guest_prints(WEB, "a\nb\nc\n");
    machine.slow_requests = true;
    type("@stop stop web\n@start start web\n");
    machine_complete();
    guest_prints(WEB, "new\n");
    machine_run();
    machine_complete();
    for (int i = 0; i < 3; i++)
        expect("'type':'guest'");
    expect("'type':'stopped','reason':'command'");
    expect("'id':'stop','state':'stopped'");
    expect("'id':'start','state':'running'");
    expect("'line':'new'");
}

static void an_overtaken_record_tells_its_real_time(void **state)
{
    (void)state;
    machine.now = 100;
    guest_prints(WEB, "early\n");
    machine.now = 130;
    type("info\n");
    expect("'type':'reply','time':130");
    expect("'line':'early','time':130,'late_ns':30");
}

static void a_guest_that_heeds_its_uart_loses_nothing(void **state)
{
    unsigned lines = 0;

    (void)state;
    for (unsigned round = 1; round <= 20; round++) {
        for (; console_guest_has_room(WEB); lines++)
            guest_prints(WEB, "a line of some length\n");
        machine_run();
        assert_true(console_guest_has_room(WEB));
    }
    while (lines--)
        expect("'line':'a line of some length'");
    expect_nothing();
}

static void a_flood_is_counted_and_holds_up_nobody(void **state)
{
    enum {
        FLOOD = 5000
    };
    json_int_t lines = 0, samples = 0;
    size_t others = 0, before_others = 0;
    json_t *record;

    (void)state;
    machine.stalled = true;
    for (int i = 0; i < FLOOD; i++) {
        guest_prints(WEB, "flood\n");
        sample_one(WEB);
        machine_run();
    }
    console_stopped(WEB, STOP_EXIT, 7, NULL);
    guest_prints(BIG, "hello\n");
    type("info\n");
    machine.stalled = false;
    machine_run();
    while (record = expect(""), strcmp(member(record, "type"), "stopped") != 0) {
        bool dropped = strcmp(member(record, "type"), "dropped") == 0;
        bool sample = strcmp(member(record, dropped ? "what" : "type"), "sample") == 0;

        if (strcmp(member(record, "vm"), "web") != 0) {
            others++;
            continue;
        }
        *(sample ? &samples : &lines) +=
            dropped ? json_integer_value(json_object_get(record, "count")) : 1;
        before_others += others < 2 ? json_dumpb(record, NULL, 0, JSON_COMPACT) : 0;
    }
    assert_int_equal(lines, FLOOD);
    assert_int_equal(samples, FLOOD);
    assert_int_equal(others, 2);
    assert_in_range(before_others, 1, MACHINE_UART_QUEUE + KIB);
    expect_nothing();
}

static void a_panic_finishes_the_record_that_it_interrupts(void **state)
{
    (void)state;
    machine.stalled = true;
    type("dump web\n");
    console_panic("core 1 is \"stuck\"", (const char *const[]){"f+0x1", "g+0x2"}, 2);
    expect("'type':'reply'");
    expect("'type':'panic','message':'core 1 is \\'stuck\\'','backtrace':['f+0x1','g+0x2']");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JSON_TEST(guest_text_cannot_forge_a_record),
        JSON_TEST(a_line_tells_the_exits_at_its_end),
        JSON_TEST(an_unfinished_line_waits_a_second_and_then_all_is_quiet),
        JSON_TEST(a_long_line_comes_in_pieces),
        JSON_TEST(a_vm_s_records_keep_their_order),
        JSON_TEST(records_name_the_vcpus_that_they_are_about),
        JSON_TEST(execution_is_shown_and_set),
        JSON_TEST(held_samples_come_out_when_the_trace_ends),
        JSON_TEST(replies_stand_between_a_vm_s_runs),
        JSON_TEST(an_overtaken_record_tells_its_real_time),
        JSON_TEST(a_guest_that_heeds_its_uart_loses_nothing),
        JSON_TEST(a_flood_is_counted_and_holds_up_nobody),
        JSON_TEST(a_panic_finishes_the_record_that_it_interrupts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
