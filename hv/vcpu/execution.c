/* The turns of a vCPU that may translate: a slice of translated code, or an entry into the guest.
 * Between two turns the run loop serves requests and offers events, as it does between exits. */
#include "host/isolation.h"
#include "vcpu/handlers.h"
#include "vcpu/instruction.h"
#include "vcpu/step.h"

/* In guest instructions. Interrupts, switches and other vCPUs' guards wait for a slice at most. */
#define SLICE       2048
#define CALL_WEIGHT 32

#define PRICE_TRIALS 8

#define SHADOW_EXITS                                                                               \
    (BIT(EXIT_PAGE_FAULT) | BIT(EXIT_CR3_WRITE) | BIT(EXIT_CR3_READ) | BIT(EXIT_INVLPG) |          \
     BIT(EXIT_INVPCID))
#define OTHER_SAVED_EXITS                                                                          \
    (BIT(EXIT_NESTED_FAULT) | BIT(EXIT_CR_WRITE) | BIT(EXIT_IO) | BIT(EXIT_MSR_READ) |             \
     BIT(EXIT_MSR_WRITE) | BIT(EXIT_CPUID))

/* An open interrupt window ends an entry before the guest's first instruction. */
void execution_measure(struct vcpu *vcpu)
{
    u64 price = UINT32_MAX;
    enum exit_reason reason = EXIT_WINDOW;

    vcpu->execution.translator = (struct translator){&vcpu->emul, .features = translator_probe()};
    vcpu->cpu.registers.rflags |= RFLAGS_IF;
    vcpu->cpu.windows = WINDOW_INTERRUPT;
    vendor.load_windows(&vcpu->cpu);
    for (unsigned i = 0; i < PRICE_TRIALS && reason >= EXIT_INTERRUPT && reason <= EXIT_WINDOW;
         i++) {
        unsigned duties = mmu_enter_guest(&vcpu->mmu);
        u64 start = clock_tsc();

        reason = vendor.run(&vcpu->cpu, duties);

        u64 ticks = clock_tsc() - start;

        mmu_leave_guest(&vcpu->mmu);
        price = MIN(price, ticks);
    }
    hybrid_start(&vcpu->execution.hybrid, price, hybrid_time_instructions());
    if (reason == EXIT_ENTRY_FAILED || reason == EXIT_MACHINE_CHECK)
        vcpu_handle_exit(vcpu, reason);
    vcpu->cpu.registers.rflags &= ~RFLAGS_IF;
    handle_window(vcpu);
    execution_configure(vcpu);
    vcpu_load_controls(vcpu);
}

/* Between isolated VMs, code that a guest has shaped runs in the hypervisor only on request. */
void execution_configure(struct vcpu *vcpu)
{
    struct execution *execution = &vcpu->execution;
    bool hybrid_serves = hybrid_can_gain(&execution->hybrid) && !isolation.on &&
                         mmu_uses(&vcpu->mmu.mmu->settings.options, MMU_CLUSTERS);
    enum execution_mode mode = vcpu->group->execution;

    if (!execution->translator.features.usable || (mode == EXECUTION_HYBRID && !hybrid_serves))
        mode = EXECUTION_DIRECT;
    if (mode != execution->mode) { /* a switch must not undo a turn that is half done */
        execution->hides_syscall = mode == EXECUTION_TRANSLATED;
        execution->next = execution->hides_syscall ? TURN_TRANSLATE : TURN_ENTER;
    }
    execution->mode = mode;
    execution->direct_until = mode == EXECUTION_DIRECT ? UINT64_MAX : 0;
    execution->translator.lacks_memory = false;
    execution->hybrid.timed = NULL;
}

/* To run all of a kernel, the translator must see each way into it. */
void execution_add_controls(const struct execution *execution, struct controls *controls)
{
    if (execution->mode == EXECUTION_TRANSLATED)
        controls->exceptions |= ALL_EXITING;
    if (execution->hides_syscall)
        controls->efer &= ~EFER_SCE;
}

/* ---- Gaps ---- */

static bool can_be_saved(const struct vcpu *vcpu, enum exit_reason reason)
{
    return (OTHER_SAVED_EXITS | (mmu_traps_paging(&vcpu->mmu) ? SHADOW_EXITS : 0)) & BIT(reason);
}

static bool takes_page_fault(const struct vcpu *vcpu)
{
    return (vcpu->cpu.event.info & (EVENT_TYPE | EVENT_VECTOR)) == (EVENT_EXCEPTION | VECTOR_PF);
}

static void end_gap(struct execution *execution, enum gap_end end)
{
    if (unlikely(execution->hybrid.timed))
        hybrid_end_gap(&execution->hybrid, end, execution->gap,
                       execution->translator.translating_ticks - execution->translating_before);
}

/* After the instruction at `rip` has exited, or would have. What follows a page fault depends on
 * its kind, not its place. The guest's counters see no cycle or miss of translated code. */
static enum turn begin_gap(struct vcpu *vcpu, u64 rip)
{
    struct execution *execution = &vcpu->execution;
    u64 source = takes_page_fault(vcpu) ? ~(u64)vcpu->cpu.event.error_code : rip;

    if (execution->mode != EXECUTION_HYBRID)
        return TURN_TRANSLATE;
    execution->gap = 0;
    execution->translating_before = execution->translator.translating_ticks;
    return !vcpu->counters.needs_guest && hybrid_begin_gap(&execution->hybrid, source)
               ? TURN_TRANSLATE
               : TURN_ENTER;
}

static void note_saved_exit(struct vcpu *vcpu)
{
    vcpu->emul.counters.exits_saved++;
    end_gap(&vcpu->execution, GAP_EXITED);
}

/* ---- Translated code ---- */

static bool deliver_event(struct vcpu *vcpu)
{
    struct event event = vcpu->cpu.event;
    bool is_plain = (event.info & EVENT_TYPE) == EVENT_INTERRUPT ||
                    ((event.info & EVENT_TYPE) == EVENT_EXCEPTION && (u8)event.info != VECTOR_DB);

    if (vcpu->execution.mode == EXECUTION_HYBRID ? !takes_page_fault(vcpu) : !is_plain) {
        end_gap(&vcpu->execution, GAP_INTERRUPTED);
        return false;
    }
    if (!emul_deliver(&vcpu->emul, (u8)event.info,
                      event.info & EVENT_ERROR_CODE ? &event.error_code : NULL))
        return false;
    vcpu->cpu.event = (struct event){0};
    return true;
}

/* The program's next touch of the page that it faulted on would be a hidden fault. */
static enum turn return_from_kernel(struct vcpu *vcpu)
{
    struct execution *execution = &vcpu->execution;

    if (execution->has_fault && mmu_prefill(&vcpu->mmu, execution->fault))
        note_saved_exit(vcpu);
    execution->has_fault = false;
    return TURN_ENTER;
}

static void read_tsc(struct vcpu *vcpu, bool with_number)
{
    u64 *gpr = vcpu->cpu.registers.gpr;

    if (with_number) /* RDTSCP waits for what came before */
        __asm__ volatile("rdtscp" : "=c"(gpr[RCX]) : : "rax", "rdx");

    u64 tsc = vcpu_tsc(vcpu);

    gpr[RAX] = (u32)tsc;
    gpr[RDX] = tsc >> 32;
    emul_skip(&vcpu->emul);
}

/* One that never exits. False: the processor must. */
static bool execute_privileged(struct vcpu *vcpu)
{
    enum operation operation = vcpu->emul.instruction->operation;
    bool opens = operation == OP_STI && !(vcpu->cpu.registers.rflags & RFLAGS_IF);

    if (operation == OP_RDTSC || (operation == OP_RDTSCP && guest_features.tsc_aux))
        read_tsc(vcpu, operation == OP_RDTSCP);
    else if (!emul_execute_system(&vcpu->emul))
        return false;
    vcpu_count_instructions(vcpu, 1);
    vcpu->cpu.blocking = (vcpu->cpu.blocking & ~INTERRUPT_SHADOW) | (opens ? BLOCKED_BY_STI : 0);
    return true;
}

/* The hybrid leaves to a nested vCPU's processor what costs no exit there, and a flush here. */
static enum turn call_out(struct vcpu *vcpu)
{
    enum exit_reason reason = handover_describe(&vcpu->cpu.exit, &vcpu->emul);
    bool saved = can_be_saved(vcpu, reason);
    u64 rip = vcpu->cpu.registers.rip;

    if (reason == EXIT_UNKNOWN) {
        if (!execute_privileged(vcpu))
            return vcpu->emul.instruction->operation == OP_IRET ? return_from_kernel(vcpu)
                                                                : TURN_STEP;
    } else if (saved || vcpu->execution.mode == EXECUTION_TRANSLATED ||
               !((SHADOW_EXITS | BIT(EXIT_HLT)) & BIT(reason))) {
        if (saved)
            note_saved_exit(vcpu);
        vcpu_handle_exit(vcpu, reason);
    } else {
        return TURN_ENTER;
    }
    vcpu->emul.counters.cluster_instructions++;
    return saved ? begin_gap(vcpu, rip) : TURN_TRANSLATE;
}

static enum turn take_fault(struct vcpu *vcpu)
{
    struct execution *execution = &vcpu->execution;

    instruction_succeeded(vcpu, execution->translator.failure);
    if (!takes_page_fault(vcpu))
        return TURN_TRANSLATE;
    sampler_paging_event(&vcpu->sampler, WATCHED_FAULT);
    if (!mmu_traps_paging(&vcpu->mmu))
        return TURN_TRANSLATE;
    vcpu->mmu.counters.true_faults++;
    note_saved_exit(vcpu);
    return begin_gap(vcpu, 0);
}

static enum turn run_translator(struct vcpu *vcpu, u64 budget)
{
    struct translator *translator = &vcpu->execution.translator;
    enum translator_stop stop = translator_run(translator, (unsigned)budget);

    if (translator->ran) {
        vcpu->cpu.blocking = 0;
        vcpu->execution.gap += translator->ran;
        vcpu_count_instructions(vcpu, translator->ran);
    }
    switch (stop) {
    case TRANSLATOR_CALLS:
        return call_out(vcpu);
    case TRANSLATOR_SAVED_EXIT:
        note_saved_exit(vcpu);
        return begin_gap(vcpu, translator->stopped_at);
    case TRANSLATOR_FAULTED:
        return take_fault(vcpu);
    case TRANSLATOR_PAUSED:
        return TURN_TRANSLATE;
    default:
        return stop == TRANSLATOR_REFUSES ? TURN_STEP : TURN_ENTER;
    }
}

/* Only the processor tracks the blocking of NMIs, and opens a window just one instruction after an
 * STI. */
static enum turn run_slice(struct vcpu *vcpu)
{
    struct execution *execution = &vcpu->execution;
    const struct guest_cpu *cpu = &vcpu->cpu;
    bool hybrid = execution->mode == EXECUTION_HYBRID;

    for (s64 left = SLICE; left > 0; left -= execution->translator.ran + CALL_WEIGHT) {
        s64 patience = hybrid ? execution->hybrid.patience - (s64)execution->gap : left;

        if (unlikely(cpu->blocking) && (cpu->blocking != BLOCKED_BY_STI || cpu->windows))
            return TURN_ENTER;
        if (patience <= 0 || (unlikely(cpu->event.info) && !deliver_event(vcpu)))
            return TURN_ENTER;

        enum turn next = run_translator(vcpu, (u64)MIN(left, patience));

        if (next != TURN_TRANSLATE || vcpu_has_requests_or_signals(vcpu))
            return next;
    }
    return TURN_TRANSLATE;
}

/* The sampler takes the time that these instructions would have needed for the guest's own. */
static void translate(struct vcpu *vcpu)
{
    struct execution *execution = &vcpu->execution;
    u64 before = vcpu->emul.counters.cluster_instructions;

    vcpu_prepare_mmu(vcpu);
    emul_hold_state(&vcpu->emul);
    execution->next = run_slice(vcpu);
    emul_release_state(&vcpu->emul);
    execution->refused_event = vcpu->cpu.event.info;
    if (execution->next != TURN_TRANSLATE)
        end_gap(execution, GAP_LOST);
    if (vcpu->sampled) {
        u64 ran = vcpu->emul.counters.cluster_instructions - before;
        u64 ticks = sampler_add_guest_time(&vcpu->sampler, hybrid_ticks(&execution->hybrid, ran));

        vcpu->counts.spent.guest_cycles += vcpu->traced ? ticks : 0;
    }
    if (execution->next == TURN_TRANSLATE)
        core_poll();
}

/* ---- Direct execution ---- */

static void note_program_fault(struct vcpu *vcpu, enum exit_reason reason)
{
    if (reason == EXIT_PAGE_FAULT && vcpu->cpu.exit.error_code & PF_USER) {
        vcpu->execution.has_fault = takes_page_fault(vcpu);
        vcpu->execution.fault = GVA(vcpu->cpu.exit.address);
    }
}

/* Of a program's own exits, translated code can save only the fault that follows a true fault. The
 * handler may change the mode. */
static void enter_hybrid(struct vcpu *vcpu)
{
    struct execution *execution = &vcpu->execution;
    enum exit_reason reason = vcpu_enter(vcpu, mmu_enter_guest(&vcpu->mmu));
    bool by_program = reason == EXIT_PAGE_FAULT && vcpu->cpu.exit.error_code & PF_USER;
    bool follows_fault = execution->has_fault && execution->fault.addr == vcpu->cpu.exit.address;
    bool saveable =
        can_be_saved(vcpu, reason) && (SHADOW_EXITS & BIT(reason) || !vendor.mode(&vcpu->cpu).cpl);
    u64 rip = vcpu->cpu.registers.rip;

    if (reason == EXIT_INTERRUPT || reason == EXIT_WINDOW)
        end_gap(execution, GAP_INTERRUPTED);
    else
        end_gap(execution, saveable && (!by_program || follows_fault) ? GAP_EXITED : GAP_LOST);
    vcpu_dispatch(vcpu, reason);
    note_program_fault(vcpu, reason);
    if (execution->mode != EXECUTION_HYBRID)
        return;
    if (saveable && (!by_program || execution->has_fault))
        execution->next = begin_gap(vcpu, rip);
    if (execution->next == TURN_TRANSLATE)
        vcpu->emul.counters.cluster_runs++;
    else
        execution->direct_until = vcpu->counts.exits + hybrid_nap(&execution->hybrid);
}

static void hide_syscall(struct vcpu *vcpu, bool hidden)
{
    vcpu->execution.hides_syscall = hidden;
    vcpu_load_controls(vcpu);
}

/* False if the #UD is the guest's own. What the emulator leaves to the processor, it can do for one
 * entry. */
static bool serve_syscall(struct vcpu *vcpu)
{
    const struct instruction *instruction = instruction_decode(vcpu);

    if (!instruction ||
        (instruction->operation != OP_SYSCALL && instruction->operation != OP_SYSRET))
        return !instruction && vcpu->cpu.event.info;
    if (!execute_privileged(vcpu)) {
        hide_syscall(vcpu, false);
        vcpu->execution.next = TURN_ENTER;
    }
    return true;
}

static void enter_translated(struct vcpu *vcpu)
{
    struct execution *execution = &vcpu->execution;
    enum exit_reason reason =
        execution->next == TURN_STEP && handover_should_step(&execution->steps, &vcpu->emul)
            ? step_instruction(vcpu)
            : vcpu_enter(vcpu, mmu_enter_guest(&vcpu->mmu));

    execution->next = TURN_TRANSLATE;
    execution->refused_event = 0;
    vcpu->emul.counters.cluster_runs++;
    if (!execution->hides_syscall)
        hide_syscall(vcpu, true);
    else if (reason == EXIT_EXCEPTION && vcpu->cpu.exit.number == VECTOR_UD && serve_syscall(vcpu))
        return;
    vcpu_dispatch(vcpu, reason);
    note_program_fault(vcpu, reason);
}

NOINLINE void execution_turn(struct vcpu *vcpu)
{
    const struct execution *execution = &vcpu->execution;
    u32 event = vcpu->cpu.event.info;

    if (execution->mode == EXECUTION_HYBRID)
        (execution->next == TURN_TRANSLATE ? translate : enter_hybrid)(vcpu);
    else if (execution->next == TURN_TRANSLATE || (event && event != execution->refused_event))
        translate(vcpu);
    else
        enter_translated(vcpu);
}
