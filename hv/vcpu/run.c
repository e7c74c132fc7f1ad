/* The run loop: serve any requests and signals, enter the guest, and dispatch its exit. */
#include "vcpu/events.h"
#include "vcpu/handlers.h"

/* The host's interrupts cause an exit only between two instructions of the guest, outside any
 * interrupt shadow. A guest need never get there: each delivery of #AC can raise the next. */
#define EXITS_PER_POLL 256

static const struct {
    void (*handle)(struct vcpu *vcpu);
    const char *name;
} exits[EXIT_REASONS] = {
    [EXIT_PAGE_FAULT] = {handle_page_fault, "page_fault"},
    [EXIT_NESTED_FAULT] = {handle_nested_fault, "nested_fault"},
    [EXIT_CR3_WRITE] = {handle_cr3_write, "cr3_write"},
    [EXIT_CR3_READ] = {handle_cr3_read, "cr3_read"},
    [EXIT_CR_WRITE] = {handle_cr_write, "cr_write"},
    [EXIT_CR_READ] = {handle_cr_read, "cr_read"},
    [EXIT_CR8_WRITE] = {handle_cr8_write, "cr8_write"},
    [EXIT_CR8_READ] = {handle_cr8_read, "cr8_read"},
    [EXIT_INVLPG] = {handle_invlpg, "invlpg"},
    [EXIT_INVPCID] = {handle_invpcid, "invpcid"},
    [EXIT_INTERRUPT] = {handle_host_event, "interrupt"},
    [EXIT_HOST_NMI] = {handle_host_event, "host_nmi"},
    [EXIT_WINDOW] = {handle_window, "window"},
    [EXIT_IO] = {handle_io, "io"},
    [EXIT_MSR_READ] = {handle_msr_read, "msr_read"},
    [EXIT_MSR_WRITE] = {handle_msr_write, "msr_write"},
    [EXIT_CPUID] = {handle_cpuid, "cpuid"},
    [EXIT_HLT] = {handle_hlt, "hlt"},
    [EXIT_XSETBV] = {handle_xsetbv, "xsetbv"},
    [EXIT_HYPERCALL] = {handle_hypercall, "hypercall"},
    [EXIT_CACHE_FLUSH] = {handle_cache_flush, "cache_flush"},
    [EXIT_ICEBP] = {handle_icebp, "icebp"},
    [EXIT_RDPMC] = {handle_rdpmc, "rdpmc"},
    [EXIT_UNDEFINED] = {handle_undefined, "undefined"},
    [EXIT_DEBUG] = {handle_debug, "debug"},
    [EXIT_EXCEPTION] = {handle_exception, "exception"},
    [EXIT_TASK_SWITCH] = {handle_task_switch, "task_switch"},
    [EXIT_TRIPLE_FAULT] = {handle_triple_fault, "triple_fault"},
    [EXIT_MACHINE_CHECK] = {handle_machine_check, "machine_check"},
    [EXIT_ENTRY_FAILED] = {handle_entry_failed, "entry_failed"},
    [EXIT_UNKNOWN] = {handle_unknown, "unknown"},
};

const char *exit_reason_name(enum exit_reason reason)
{
    return exits[reason].name;
}

static void take_init(struct vcpu *vcpu)
{
    board_take_init(vcpu->board);
    if (vcpu->index == 0) { /* it would go to the firmware's reset vector */
        vcpu_end(vcpu, STOP_REBOOT, 0);
        return;
    }
    vcpu_reset(vcpu, 0);
    vcpu_withdraw(vcpu, VCPU_HALTED);
    vcpu_request(vcpu, VCPU_AWAITS_STARTUP);
}

static void take_startup(struct vcpu *vcpu)
{
    u8 vector = board_take_startup(vcpu->board);

    if (atomic_load(&vcpu->shared.requests) & VCPU_AWAITS_STARTUP) {
        vcpu_reset(vcpu, vector);
        vcpu_withdraw(vcpu, VCPU_AWAITS_STARTUP);
    }
}

/* Returns once the vCPU has something to run, with its next event chosen; false if it must leave.
 * Whoever adds a request or a signal also kicks the core, so none is slept through. */
static NOINLINE bool prepare_entry(struct vcpu *vcpu)
{
    if (unlikely(atomic_load(&vcpu->shared.requests) & VCPU_COUNTED))
        vcpu->group->ops->counted_exit(vcpu->group);
    for (;;) {
        unsigned requests = atomic_load(&vcpu->shared.requests);
        unsigned signals = requests & VCPU_HELD ? 0 : board_pending(vcpu->board);

        if (requests & (VCPU_QUIESCE | VCPU_HALTED) && vcpu->sampler.kind == EXIT_KIND_PAGING)
            vcpu->sampler.kind = EXIT_KIND_ORDINARY; /* the wait is no cost of paging */
        if (requests & VCPU_QUIESCE) {
            quiesce_join(&vcpu->group->quiesce, vcpu->index);
        } else if (requests & VCPU_LEAVE) {
            return false;
        } else if (signals & BOARD_INIT) {
            take_init(vcpu);
        } else if (signals & BOARD_STARTUP) {
            take_startup(vcpu);
        } else if (!(requests & (VCPU_HELD | VCPU_IDLE))) {
            event_offer(vcpu, signals);
            return true;
        } else if ((requests & ~VCPU_COUNTED) == VCPU_HALTED && event_wakes(vcpu, signals)) {
            board_take_unhalt(vcpu->board);
            vcpu_withdraw(vcpu, VCPU_HALTED);
        } else if (requests & VCPU_HELD) {
            core_sleep();
            core_poll();
        } else {
            vcpu_sleep(vcpu);
            core_poll();
        }
    }
}

/* The sampler reads the clock at each entry and exit anyway. */
static ALWAYS_INLINE enum exit_reason run_traced(struct vcpu *vcpu, unsigned duties)
{
    struct sampler_cpu *sampler = &vcpu->sampler;
    struct vcpu_spent *spent = &vcpu->counts.spent;
    struct tally *tallies = sampler->kind == EXIT_KIND_SAMPLING ? spent->sampling : spent->exits;
    u64 last = vcpu->history[(vcpu->counts.exits - 1) % EXIT_HISTORY].reason, left = sampler->edge;

    sampler_enter_guest(sampler);

    u64 entered = sampler->edge;
    enum exit_reason reason = vendor.run(&vcpu->cpu, duties);

    sampler_leave_guest(sampler);
    if (vcpu->counts.exits)
        tally_add(&tallies[last], (struct tally){1, entered - left});
    spent->guest_cycles += sampler->edge - entered;
    return reason;
}

static ALWAYS_INLINE enum exit_reason run_guest(struct vcpu *vcpu, unsigned duties)
{
    enum exit_reason reason;

    if (unlikely(duties & MMU_LOAD_HARDWARE))
        vcpu_load_controls(vcpu);
    if (!vcpu->sampled) {
        reason = vendor.run(&vcpu->cpu, duties);
    } else if (vcpu->traced) {
        reason = run_traced(vcpu, duties);
    } else {
        sampler_enter_guest(&vcpu->sampler);
        reason = vendor.run(&vcpu->cpu, duties);
        sampler_leave_guest(&vcpu->sampler);
    }
    mmu_leave_guest(&vcpu->mmu);
    vcpu->counts.exits_by_reason[reason]++;
    vcpu->history[vcpu->counts.exits++ % EXIT_HISTORY] =
        (struct exit_record){vcpu->cpu.registers.rip, reason};
    return reason;
}

enum exit_reason vcpu_enter(struct vcpu *vcpu, unsigned duties)
{
    return run_guest(vcpu, duties);
}

void vcpu_handle_exit(struct vcpu *vcpu, enum exit_reason reason)
{
    exits[reason].handle(vcpu);
}

static ALWAYS_INLINE void dispatch(struct vcpu *vcpu, enum exit_reason reason)
{
    if (unlikely(vcpu->profile.on))
        profile_exit(vcpu, reason, exits[reason].handle);
    else
        exits[reason].handle(vcpu);
    if (unlikely(vcpu->counts.exits % EXITS_PER_POLL == 0))
        core_poll();
}

void vcpu_dispatch(struct vcpu *vcpu, enum exit_reason reason)
{
    dispatch(vcpu, reason);
}

NOINLINE void vcpu_run(struct vcpu *vcpu)
{
    while (likely(!vcpu_has_requests_or_signals(vcpu)) || prepare_entry(vcpu)) {
        if (likely(vcpu->counts.exits < vcpu->execution.direct_until))
            dispatch(vcpu, run_guest(vcpu, mmu_enter_guest(&vcpu->mmu)));
        else
            execution_turn(vcpu);
    }
}
