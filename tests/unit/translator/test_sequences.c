/* Random programs, translated, against their runs on this machine's processor: registers, flags,
 * memory, faults and the count of instructions, wherever the translator stops.
 *
 *   test_sequences [SEED PROGRAMS]
 */
#include <stdlib.h>
#include <string.h>

#include "draft.h"
#include "emul/generate.h"
#include "emul/names.h"
#include "emul/native.h"
#include "program.h"
#include "rig.h"
#include "trace.h"

#define PASSES         3 /* the first finds no unit, and the later ones find them chained */
#define GUARDED_PAGE   4
#define INLINE_LEAST   200 /* times for each operation, in 1,000 programs */
#define STEPS_REPORTED 16

static u64 seed, programs = 500;
static unsigned width, program;

static unsigned position; /* in the trace, as translator_run begins */
static bool emulated[TRACE_STEPS];

static struct {
    u64 inlined[OPERATIONS], faults[32];
    u64 compared, emulated, left;
} tally;

/* The emulator, and it alone, may differ in the flags that the manuals leave undefined. */
static void note_emulation(enum emul_result result)
{
    unsigned at = position + translator.ran;

    if (at < trace.length) {
        const struct step *step = &trace.steps[at];

        emulated[at] = true;
        if (result == EMUL_DONE)
            guest.registers.rflags ^= (guest.registers.rflags ^ step[1].registers.rflags) &
                                      native_undefined_flags(&step->instruction, &step->registers);
    }
}

/* ---- Comparing ---- */

static void expect(const char *what, u64 ours, u64 theirs)
{
    if (ours == theirs)
        return;
    for (unsigned i = position - MIN(position, STEPS_REPORTED); i <= position; i++) {
        const struct step *step = &trace.steps[i];

        if (i < trace.length)
            print_error("%3u %#lx %-12s %s\n", i, step->registers.rip,
                        emul_operation_name(step->instruction.operation),
                        hex_of(guest_at(step->registers.rip), step->instruction.length));
    }
    fail_msg("seed %lu, program %u, step %u: %s is %#lx, and natively %#lx", seed, program,
             position, what, ours, theirs);
}

static void expect_state(const struct registers *registers, const u8 *data)
{
    static const char *const names[GPRS] = {"RAX", "RCX", "RDX", "RBX", "RSP", "RBP", "RSI", "RDI",
                                            "R8",  "R9",  "R10", "R11", "R12", "R13", "R14", "R15"};
    const u8 *ours = guest_at(DATA_START);

    expect("RIP", guest.registers.rip, registers->rip);
    for (unsigned i = 0; i < (width == 8 ? GPRS : R8); i++)
        expect(names[i], GPR(i), registers->gpr[i]);
    expect("RFLAGS", guest.registers.rflags & ~RFLAGS_RF, registers->rflags);
    if (memcmp(ours, data, DATA_SIZE) != 0)
        for (unsigned i = 0; i < DATA_SIZE; i++)
            expect("a byte of memory", ours[i], data[i]);
}

/* To the processor this is a program's access, and a page that it may not use is present. */
static void expect_fault(const struct step *step)
{
    const struct emul_fault *fault = &guest.emul.fault;

    expect("the failure", translator.failure, EMUL_FAULT);
    expect("the vector", fault->vector, step->outcome.vector);
    expect("the error code", fault->error_code & ~PF_PRESENT,
           step->outcome.error_code & ~(PF_PRESENT | PF_USER));
    if (fault->vector == VECTOR_PF)
        expect("CR2", fault->address, step->outcome.address);
    expect_state(&step->at_fault, step[1].data);
    tally.faults[fault->vector]++;
}

static void go_to(unsigned index)
{
    position = index;
    guest.registers = trace.steps[index].registers;
    memcpy(guest_at(DATA_START), trace.steps[index].data, DATA_SIZE);
}

static void pass_over(unsigned count)
{
    for (; count; count--, position++) {
        const struct step *step = &trace.steps[position];

        expect("the vector", VECTOR_DB, step->outcome.vector);
        tally.compared++;
        *(emulated[position] ? &tally.emulated : &tally.inlined[step->instruction.operation]) += 1;
    }
}

static bool is_within_repeat(const struct step *step)
{
    return step->instruction.repeat && step->instruction.operation >= OP_MOVS &&
           step->instruction.operation <= OP_LODS && guest.registers.rip == step->registers.rip;
}

/* A trace that ends in a loop does not say where the translator should stop. */
static void follow_trace(unsigned budget)
{
    memset(emulated, false, sizeof emulated);
    go_to(0);
    for (unsigned runs = 0; position < trace.length; runs++) {
        enum translator_stop stop = translator_run(&translator, (unsigned)random_below(budget));

        expect("whether it is stuck", stop == TRANSLATOR_UNFIT || runs > 30 * TRACE_STEPS, false);
        if (position + translator.ran > trace.length)
            return;
        pass_over(translator.ran);

        const struct step *step = &trace.steps[position];

        if (position < trace.length && stop == TRANSLATOR_FAULTED)
            expect_fault(step);
        else if (position == trace.length ? stop == TRANSLATOR_CALLS : !is_within_repeat(step))
            expect_state(&step->registers, step->data);
        if (position < trace.length && stop > TRANSLATOR_SAVED_EXIT) {
            tally.left += stop != TRANSLATOR_FAULTED;
            go_to(position + 1);
        }
    }
}

static void check_tally(void)
{
    u64 least = UINT64_MAX;

    for (unsigned operation = OP_ADD; operation <= OP_CLI; operation++) {
        if (operation == OP_MOV_FROM_SEGMENT || (operation >= OP_LODS && operation <= OP_OUTS))
            continue;
        if (tally.inlined[operation] < INLINE_LEAST * programs / 1000)
            fail_msg("%s was inline only %lu times", emul_operation_name(operation),
                     tally.inlined[operation]);
        least = MIN(least, tally.inlined[operation]);
    }
    print_message("%lu instructions alike, %lu of them emulated, and at least %lu of each inline; "
                  "%lu left to the processor; %lu #PF, %lu #GP, %lu #SS and %lu #DE\n",
                  tally.compared, tally.emulated, least, tally.left, tally.faults[VECTOR_PF],
                  tally.faults[VECTOR_GP], tally.faults[VECTOR_SS], tally.faults[VECTOR_DE]);
    assert_true(tally.emulated + tally.left < tally.compared / 5);
    assert_true(tally.faults[VECTOR_PF] && tally.faults[VECTOR_GP] && tally.faults[VECTOR_DE]);
    assert_true(width == 4 || tally.faults[VECTOR_SS]);
}

static void agrees_with_the_processor(void **state)
{
    width = (uintptr_t)*state;
    memset(&tally, 0, sizeof tally);
    random_seed(seed);
    rig_emulated = note_emulation;
    if (!trace_prepare(width))
        skip(); /* the kernel has no LDTs */
    draft_prepare(width);
    for (program = 0; program < programs; program++) {
        program_make(width);
        guest.pages[GUARDED_PAGE].guarded = !random_below(4);
        guest.cpu.new_guards = true;
        emul_hold_state(&guest.emul);
        for (unsigned pass = 0; pass < PASSES; pass++) {
            if (pass == 1 && random_below(2))
                hash_tlb_flush_all(&guest.hash_tlb);
            follow_trace(pass == PASSES - 1 ? 8 : TRACE_STEPS);
        }
        emul_release_state(&guest.emul);
    }
    check_tally();
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        {"in 64-bit code", agrees_with_the_processor, rig_start, NULL, (void *)8},
        {"in 32-bit code", agrees_with_the_processor, rig_start, NULL, (void *)4},
    };

    if (argc == 3) {
        seed = strtoull(argv[1], NULL, 0);
        programs = strtoull(argv[2], NULL, 0);
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
