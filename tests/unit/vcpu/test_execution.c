/* The turns of a vCPU that translates: what the processor is given when it has to take over. */
#include <string.h>

#include "host/isolation.h"
#include "rig.h"

#define XORPS "\x0f\x57\xc0"

static struct vcpu *const vcpu = &rig.vcpu;

/* The last entry, and the exit that each makes. */
static struct {
    unsigned entries, duties;
    u64 rflags, efer;
    enum exit_reason reason;
} seen;

static enum exit_reason run(struct guest_cpu *cpu, unsigned duties)
{
    seen.entries++;
    seen.duties = duties;
    seen.rflags = cpu->registers.rflags;
    seen.efer = cpu->controls.efer;
    cpu->exit = (struct guest_exit){.number = VECTOR_UD};
    return seen.reason;
}

static void configure(enum execution_mode mode)
{
    rig.group.execution = mode;
    vcpu_attach_sampler(vcpu);
}

static void start(const char *code)
{
    rig_start(MODE_NESTED);
    rig_enter_long_mode();
    assert_true(cr_write_efer(vcpu, EFER_LME | EFER_SCE));
    vendor.run = run;
    vcpu->execution.translator = (struct translator){&vcpu->emul, .features.usable = true};
    configure(EXECUTION_TRANSLATED);
    memcpy(rig_memory(RIG_CODE), code, strlen(code) + 1);
    vcpu->cpu.registers.rip = RIG_CODE;
    seen.reason = EXIT_WINDOW;
}

static void run_until_an_entry(void)
{
    for (unsigned turns = 0, before = seen.entries; seen.entries == before; turns++) {
        assert_true(turns < 4);
        execution_turn(vcpu);
    }
}

TEST(an_unknown_instruction_is_stepped)
{
    start("\x48\xff\xc3" XORPS); /* inc rbx */
    run_until_an_entry();
    assert_int_equal(vcpu->cpu.registers.gpr[RBX], 1);
    assert_true(seen.rflags & RFLAGS_TF);
    assert_false(vcpu->cpu.registers.rflags & RFLAGS_TF);
}

TEST(one_that_has_become_int3_is_not)
{
    start(XORPS);
    execution_turn(vcpu);
    *(u8 *)rig_memory(RIG_CODE) = 0xcc;
    run_until_an_entry();
    assert_false(seen.rflags & RFLAGS_TF);
    assert_true(vcpu->execution.steps.recall.armed);
    timer_cancel(&vcpu->execution.steps.recall);
}

TEST(a_long_row_of_steps_is_left_to_the_processor)
{
    unsigned steps = 0;

    start(XORPS);
    for (run_until_an_entry(); seen.rflags & RFLAGS_TF; run_until_an_entry())
        assert_true(++steps < 100);
    assert_true(steps > 8);
    assert_true(vcpu->execution.steps.recall.armed);
    timer_cancel(&vcpu->execution.steps.recall);
}

TEST(a_syscall_that_is_declined_gets_its_entry_across_a_switch)
{
    start("\x0f\x05");
    vcpu->cpu.registers.rflags |= RFLAGS_TF;
    seen.reason = EXIT_EXCEPTION;
    run_until_an_entry();
    assert_false(seen.efer & EFER_SCE);
    assert_int_equal(rig_exception(), -1);

    vcpu_attach(vcpu, *vcpu_paging(vcpu));
    seen.reason = EXIT_WINDOW;
    run_until_an_entry();
    assert_true(seen.efer & EFER_SCE);
    run_until_an_entry();
    assert_false(seen.efer & EFER_SCE);
}

TEST(a_page_fault_in_translated_code_reaches_the_tlb)
{
    start("\x8b\x03"); /* mov eax, [rbx] */
    mmu_enter_guest(&vcpu->mmu);
    mmu_leave_guest(&vcpu->mmu);
    vcpu->cpu.registers.gpr[RBX] = GIB;
    run_until_an_entry();
    assert_int_equal(rig_exception(), VECTOR_PF);
    assert_int_equal(rig.fields[FIELD_CR2], GIB);
    assert_int_equal(seen.duties, MMU_FLUSH_PAGES);
}

TEST(the_hybrid_is_direct_where_it_cannot_gain_or_must_not_run)
{
    start(XORPS);
    hybrid_start(&vcpu->execution.hybrid, 100, 1000);
    configure(EXECUTION_HYBRID);
    assert_int_equal(vcpu->execution.mode, EXECUTION_DIRECT);

    hybrid_start(&vcpu->execution.hybrid, 2000, 1000);
    configure(EXECUTION_HYBRID);
    assert_int_equal(vcpu->execution.mode, EXECUTION_HYBRID);

    isolation.on = true;
    configure(EXECUTION_HYBRID);
    isolation.on = false;
    assert_int_equal(vcpu->execution.mode, EXECUTION_DIRECT);

    rig.mmu.settings.options.disabled = 1U << MMU_CLUSTERS;
    configure(EXECUTION_HYBRID);
    assert_int_equal(vcpu->execution.mode, EXECUTION_DIRECT);
}

TEST(the_hybrid_keeps_no_account_for_the_exits_of_a_program)
{
    for (unsigned cpl = 0; cpl <= 3; cpl += 3) {
        start("\x0f\xa2"); /* cpuid */
        hybrid_start(&vcpu->execution.hybrid, 2000, 1000);
        configure(EXECUTION_HYBRID);
        rig.segments[SEG_SS].attributes |= cpl << SEGMENT_DPL_SHIFT;
        seen.reason = EXIT_CPUID;
        run_until_an_entry();
        assert_int_equal(vcpu->execution.hybrid.timed != NULL, cpl == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unknown_instruction_is_stepped),
        cmocka_unit_test(one_that_has_become_int3_is_not),
        cmocka_unit_test(a_long_row_of_steps_is_left_to_the_processor),
        cmocka_unit_test(a_syscall_that_is_declined_gets_its_entry_across_a_switch),
        cmocka_unit_test(a_page_fault_in_translated_code_reaches_the_tlb),
        cmocka_unit_test(the_hybrid_is_direct_where_it_cannot_gain_or_must_not_run),
        cmocka_unit_test(the_hybrid_keeps_no_account_for_the_exits_of_a_program),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
