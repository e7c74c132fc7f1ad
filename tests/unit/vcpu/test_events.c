/* How exceptions combine, and when interrupts and NMIs get in. */
#include <string.h>

#include "host/panic.h"
#include "lib/format.h"
#include "rig.h"

#define TRIPLE (-2)

TEST(exceptions_combine_as_in_the_manual)
{
    static const struct {
        int first, second, result;
    } cases[] = {
        {VECTOR_UD, VECTOR_GP, VECTOR_GP}, {VECTOR_UD, VECTOR_PF, VECTOR_PF},
        {VECTOR_GP, VECTOR_PF, VECTOR_PF}, {VECTOR_GP, VECTOR_NP, VECTOR_DF},
        {VECTOR_DE, VECTOR_SS, VECTOR_DF}, {VECTOR_PF, VECTOR_GP, VECTOR_DF},
        {VECTOR_PF, VECTOR_PF, VECTOR_DF}, {VECTOR_PF, VECTOR_AC, VECTOR_AC},
        {VECTOR_DF, VECTOR_PF, TRIPLE},    {VECTOR_DF, VECTOR_TS, TRIPLE},
        {VECTOR_DF, VECTOR_DB, VECTOR_DB},
    };

    for (unsigned i = 0; i < COUNT_OF(cases); i++) {
        struct vcpu *vcpu = rig_start(MODE_NESTED);

        event_raise(vcpu, cases[i].first, 0);
        event_raise(vcpu, cases[i].second, 5);
        assert_int_equal(rig.group.ending.claimed ? TRIPLE : rig_exception(), cases[i].result);
        if (cases[i].result == VECTOR_DF)
            assert_int_equal(vcpu->cpu.event.error_code, 0);
    }
}

TEST(an_interrupt_with_an_exceptions_vector_is_benign)
{
    struct vcpu *vcpu = rig_start(MODE_NESTED);

    vcpu->cpu.event = event_interrupted(EVENT_VALID | EVENT_INTERRUPT | VECTOR_DF, 0);
    event_raise_page_fault(vcpu, GVA(0x1234), PF_WRITE);
    assert_int_equal(vcpu->cpu.event.info,
                     EVENT_VALID | EVENT_EXCEPTION | EVENT_ERROR_CODE | VECTOR_PF);
    assert_int_equal(vcpu->cpu.event.error_code, PF_WRITE);
    assert_int_equal(rig.fields[FIELD_CR2], 0x1234);
    assert_true(vcpu->cpu.registers.rflags & RFLAGS_RF);
}

TEST(real_mode_has_no_error_codes)
{
    struct vcpu *vcpu = rig_start(MODE_SHADOW);

    assert_true(cr_write_cr0(vcpu, 0));
    event_raise(vcpu, VECTOR_GP, 0);
    assert_int_equal(vcpu->cpu.event.info, EVENT_VALID | EVENT_EXCEPTION | VECTOR_GP);
}

TEST(software_events_run_again_instead)
{
    assert_int_equal(event_interrupted(EVENT_VALID | EVENT_SOFTWARE | 0x80, 0).info, 0);
    assert_int_equal(event_interrupted(EVENT_VALID | EVENT_EXCEPTION | VECTOR_BP, 0).info, 0);
    assert_int_equal(event_interrupted(EVENT_EXCEPTION | VECTOR_GP, 0).info, 0);
    assert_int_equal(event_interrupted(EVENT_VALID | BIT(12) | EVENT_NMI | VECTOR_NMI, 0).info,
                     EVENT_VALID | EVENT_NMI | VECTOR_NMI);
}

/* By the x2APIC: turns it on, enables it in software, and writes the self-IPI register. */
static void interrupt_self(struct vcpu *vcpu, u8 vector)
{
    assert_true(msr_write(vcpu, 0x1b, 0xfee00d00));
    assert_true(msr_write(vcpu, 0x80f, 0x1ff));
    assert_true(msr_write(vcpu, 0x83f, vector));
}

TEST(what_cannot_be_taken_gets_a_window)
{
    static const struct {
        unsigned signals, blocking;
        u64 rflags;
        u32 vector;
        unsigned windows;
    } cases[] = {
        {BOARD_INTERRUPT, 0, RFLAGS_IF, 0x30, 0},
        {BOARD_INTERRUPT, 0, 0, 0, WINDOW_INTERRUPT},
        {BOARD_INTERRUPT, BLOCKED_BY_STI, RFLAGS_IF, 0, WINDOW_INTERRUPT},
        {BOARD_NMI, 0, 0, VECTOR_NMI, 0},
        {BOARD_NMI, BLOCKED_BY_MOV_SS, 0, 0, WINDOW_NMI},
        {BOARD_NMI | BOARD_INTERRUPT, 0, RFLAGS_IF, VECTOR_NMI, WINDOW_INTERRUPT},
        {BOARD_NMI | BOARD_INTERRUPT, BLOCKED_BY_NMI, RFLAGS_IF, 0x30, WINDOW_NMI},
    };

    for (unsigned i = 0; i < COUNT_OF(cases); i++) {
        struct vcpu *vcpu = rig_start(MODE_NESTED);

        if (cases[i].signals & BOARD_INTERRUPT)
            interrupt_self(vcpu, 0x30);
        if (cases[i].signals & BOARD_NMI)
            board_send_nmi(rig.group.board, 0);
        assert_int_equal(board_pending(vcpu->board), cases[i].signals);
        vcpu->cpu.blocking = cases[i].blocking;
        vcpu->cpu.registers.rflags = cases[i].rflags;
        assert_int_equal(event_wakes(vcpu, cases[i].signals), cases[i].vector != 0);
        event_offer(vcpu, cases[i].signals);
        assert_int_equal(vcpu->cpu.event.info & EVENT_VECTOR, cases[i].vector);
        assert_int_equal(vcpu->cpu.windows, cases[i].windows);
    }
}

TEST(an_emulated_instruction_ends_the_shadow_and_single_steps)
{
    struct vcpu *vcpu = rig_start(MODE_NESTED);

    vcpu->cpu.blocking = BLOCKED_BY_STI | BLOCKED_BY_NMI;
    vcpu->cpu.registers.rflags |= RFLAGS_TF | RFLAGS_RF;
    rig_exit(handle_cpuid, "\x66\x2e\x0f\xa2");
    assert_int_equal(vcpu->cpu.registers.rip, RIG_CODE + 4);
    assert_int_equal(vcpu->cpu.blocking, BLOCKED_BY_NMI);
    assert_false(vcpu->cpu.registers.rflags & RFLAGS_RF);
    assert_int_equal(rig_exception(), VECTOR_DB);
    assert_true(rig.fields[FIELD_DR6] & DR6_SINGLE_STEP);
}

TEST(an_instruction_rewritten_since_its_exit_just_runs_again)
{
    struct vcpu *vcpu = rig_start(MODE_NESTED);

    rig_exit(handle_hlt, "\x90");
    assert_int_equal(vcpu->cpu.registers.rip, RIG_CODE);
    assert_int_equal(vcpu->shared.requests, 0);
    rig_exit(handle_hlt, "\xf4");
    assert_int_equal(vcpu->shared.requests, VCPU_HALTED);
}

static enum exit_reason fault_in_every_delivery(struct guest_cpu *cpu, unsigned duties)
{
    struct vcpu *vcpu = container_of(cpu, struct vcpu, cpu);

    (void)duties;
    assert_in_range(vcpu->counts.exits, 0, 1000);
    vcpu->cpu.exit.number = VECTOR_AC;
    return EXIT_EXCEPTION;
}

static void dismiss(struct work *work)
{
    (void)work;
    vcpu_request(&rig.vcpu, VCPU_LEAVE);
}

static void run_until_the_core_polls(struct vcpu *vcpu)
{
    static struct work work = {.run = dismiss};

    vendor.run = fault_in_every_delivery;
    core_post(0, &work);
    vcpu_run(vcpu);
}

TEST(an_endless_delivery_does_not_keep_the_core_from_its_own_work)
{
    struct vcpu *vcpu = rig_start(MODE_NESTED);

    run_until_the_core_polls(vcpu);
    assert_int_equal(rig_exception(), VECTOR_AC);
}

static jmp_buf panicked;
static char last_words[128];

void panic(const char *text, ...)
{
    va_list arguments;

    va_start(arguments, text);
    vformat(last_words, sizeof(last_words), text, arguments);
    va_end(arguments);
    longjmp(panicked, 1);
}

TEST(a_machine_check_in_a_guest_is_a_panic)
{
    rig_start(MODE_NESTED)->core = 3;
    if (!setjmp(panicked))
        rig_exit(handle_machine_check, "");
    assert_non_null(strstr(last_words, "machine check on core 3"));
}

TEST(the_unhalt_call_wakes_a_vcpu_with_interrupts_off)
{
    struct vcpu *vcpu = rig_start(MODE_NESTED);
    u64 *gpr = vcpu->cpu.registers.gpr;

    gpr[RAX] = 5;
    gpr[RCX] = 1; /* no such vCPU */
    rig_exit(handle_hypercall, "\x0f\x01\xc1");
    assert_int_equal(gpr[RAX], UINT32_MAX);
    assert_false(event_wakes(vcpu, board_pending(vcpu->board)));
    gpr[RAX] = 5;
    gpr[RCX] = 0;
    rig_exit(handle_hypercall, "\x0f\x01\xc1");
    assert_int_equal(gpr[RAX], 0);
    vcpu_request(vcpu, VCPU_HALTED);
    run_until_the_core_polls(vcpu);
    assert_true(vcpu->counts.exits > 2);
    assert_int_equal(board_pending(vcpu->board), 0);
}

static void offer(struct vcpu *vcpu)
{
    event_offer(vcpu, board_pending(vcpu->board));
}

/* The stores to `task_priority` are the processor's, at a write of CR8 that does not exit. */
TEST(an_interrupt_that_cr8_holds_back_gets_a_window)
{
    struct vcpu *vcpu = rig_start(MODE_NESTED);

    interrupt_self(vcpu, 0x30);
    offer(vcpu);
    assert_true(vcpu->cpu.windows == WINDOW_INTERRUPT && !vcpu->cpu.cr8_window);

    vcpu->board->task_priority = 0x70;
    vcpu->cpu.registers.rflags |= RFLAGS_IF;
    assert_false(event_wakes(vcpu, board_pending(vcpu->board)));
    offer(vcpu);
    assert_true(!vcpu->cpu.event.info && !vcpu->cpu.windows && vcpu->cpu.cr8_window == 3);

    handle_window(vcpu); /* early, as for a step */
    assert_true(!vcpu->cpu.cr8_window && vcpu->board->signals);
    offer(vcpu);
    assert_int_equal(vcpu->cpu.cr8_window, 3);

    vcpu->board->task_priority = 0x20;
    offer(vcpu);
    assert_int_equal(vcpu->cpu.event.info & EVENT_VECTOR, 0x30);
    assert_true(!vcpu->cpu.cr8_window && !vcpu->board->signals);
}

TEST(a_new_task_priority_is_signalled_until_events_are_offered)
{
    struct vcpu *vcpu = rig_start(MODE_NESTED);

    offer(vcpu);
    board_set_cr8(vcpu->board, 4);
    assert_true(!board_pending(vcpu->board) && vcpu->board->signals);
    offer(vcpu);
    assert_int_equal(vcpu->board->signals, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exceptions_combine_as_in_the_manual),
        cmocka_unit_test(an_interrupt_with_an_exceptions_vector_is_benign),
        cmocka_unit_test(real_mode_has_no_error_codes),
        cmocka_unit_test(software_events_run_again_instead),
        cmocka_unit_test(what_cannot_be_taken_gets_a_window),
        cmocka_unit_test(an_emulated_instruction_ends_the_shadow_and_single_steps),
        cmocka_unit_test(an_instruction_rewritten_since_its_exit_just_runs_again),
        cmocka_unit_test(an_endless_delivery_does_not_keep_the_core_from_its_own_work),
        cmocka_unit_test(a_machine_check_in_a_guest_is_a_panic),
        cmocka_unit_test(the_unhalt_call_wakes_a_vcpu_with_interrupts_off),
        cmocka_unit_test(an_interrupt_that_cr8_holds_back_gets_a_window),
        cmocka_unit_test(a_new_task_priority_is_signalled_until_events_are_offered),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
