/* A VM's life. A start or a stop involves all its cores, so each is a chain of work for the leader:
 *
 *   launch -> (every vCPU begins) -> begun -> running ...
 *   ended, or a command -> vm_stop -> (every vCPU finishes) -> finished */
#include "vm/vm.h"

#include "lib/string.h"

struct vm *vms;

static struct vcpu *_Atomic assigned[MAX_CORES];

const char *vm_state_name(enum vm_state state)
{
    static const char *const names[] = {
        [VM_STOPPED] = "stopped", [VM_STARTING] = "starting", [VM_RUNNING] = "running",
        [VM_PAUSED] = "paused",   [VM_STOPPING] = "stopping", [VM_CRASHED] = "crashed",
    };

    return names[state];
}

static void set_state(struct vm *vm, enum vm_state state)
{
    stats_update(vm);
    spin_lock(&vm->lock);
    vm->state = state;
    if (state == VM_STARTING) {
        vm->shadowed = vm->mmu.shadowed;
        vm->mode = mmu_prevailing_mode(vm->shadowed);
    }
    spin_unlock(&vm->lock);
}

static void tell_leader(struct vm *vm, struct work *work)
{
    core_post(vm->cores[0], work);
}

/* ---- On each core ---- */

static void serve(struct vcpu *vcpu)
{
    struct vm *vm = vm_of(vcpu->group);
    struct error error;
    bool begun = vcpu_begin(vcpu, &error);

    if (!begun && !atomic_exchange(&vm->failed, true))
        vm->failure = error;
    if (atomic_fetch_sub(&vm->beginning, 1) == 1)
        tell_leader(vm, &vm->begun);
    if (begun) {
        vcpu_run(vcpu);
        vcpu_finish(vcpu);
    }
    if (atomic_fetch_sub(&vm->living, 1) == 1)
        tell_leader(vm, &vm->finished);
}

void vm_serve_core(void)
{
    for (;;) {
        core_poll();

        struct vcpu *vcpu = atomic_exchange(&assigned[core_current()], NULL);

        if (vcpu)
            serve(vcpu);
        else
            core_sleep();
    }
}

/* ---- On the leader ---- */

static void launch(struct work *work)
{
    struct vm *vm = container_of(work, struct vm, launch);
    struct sampler_settings settings = mode_sampler_settings(vm);

    stats_begin(vm);
    sampler_configure(&vm->sampler, &settings, true);
    vm->group.first_tsc = clock_tsc();
    atomic_store(&vm->failed, false);
    atomic_store(&vm->group.ending.claimed, false);
    atomic_store(&vm->beginning, vm->config->cpus);
    atomic_store(&vm->living, vm->config->cpus);
    for_each_vcpu (i, vm) {
        atomic_store(&assigned[vm->cores[i]], vm->group.vcpus[i]);
        core_kick(vm->cores[i]);
    }
}

void vm_launch(struct vm *vm)
{
    set_state(vm, VM_STARTING);
    tell_leader(vm, &vm->launch);
}

/* The vCPUs are not freed before `finished`, which runs on this same core. */
static void dismiss_vcpus(struct vm *vm)
{
    for_each_vcpu (i, vm) {
        vcpu_request(vm->group.vcpus[i], VCPU_LEAVE);
        core_kick(vm->cores[i]);
    }
}

static void begun(struct work *work)
{
    struct vm *vm = container_of(work, struct vm, begun);

    if (atomic_load(&vm->failed)) {
        if (vm->state == VM_STARTING)
            dismiss_vcpus(vm);
        return;
    }
    set_state(vm, VM_RUNNING);
    stress_begin(vm);
    superpages_wake(vm);
    mode_warn_if_always_nested(vm);
    for_each_vcpu (i, vm) {
        vcpu_withdraw(vm->group.vcpus[i], VCPU_PAUSED);
        core_kick(vm->cores[i]);
    }
    request_settled(vm, NULL);
}

static void hold(void *vcpu, void *argument)
{
    (void)argument;
    vcpu_request(vcpu, VCPU_PAUSED);
}

void vm_stop(struct vm *vm)
{
    static const struct quiesce_plan plan = {.arrive = hold};

    ending_claim(&vm->group.ending, STOP_COMMAND, 0);
    stress_end(vm);
    timer_cancel(&vm->superpages.timer);
    quiesce_run(&vm->group.quiesce, &plan, NULL);
    inspect_vm(vm, &vm->last_state);
    set_state(vm, VM_STOPPING);
    dismiss_vcpus(vm);
}

static void ended(struct work *work)
{
    struct vm *vm = container_of(work, struct vm, ended);

    if (vm_is_up(vm) && atomic_load(&vm->group.ending.claimed))
        vm_stop(vm);
}

static void finished(struct work *work)
{
    struct vm *vm = container_of(work, struct vm, finished);
    const struct ending *ending = &vm->group.ending;
    bool failed = atomic_load(&vm->failed);
    bool crashed = !failed && ending->reason == STOP_CRASH;

    vm_dismantle(vm);
    vm->last_state.crash = crashed ? ending->detail : NULL;
    set_state(vm, crashed ? VM_CRASHED : VM_STOPPED);
    if (!failed)
        vm->listener->stopped(vm->index, ending->reason, ending->code, vm->last_state.crash);
    request_settled(vm, failed ? &vm->failure : NULL);
}

/* The guest's clocks stand still during a pause, so it does not take the gap for a lock-up. */
static void stop_clocks(void *board)
{
    board_pause(board);
}

static void restart_clocks(void *argument)
{
    struct vm *vm = argument;

    vm->paused_ticks = board_resume(vm->group.board);
}

static void release(void *vcpu, void *vm)
{
    vcpu_shift_tsc(vcpu, -((struct vm *)vm)->paused_ticks);
    vcpu_withdraw(vcpu, VCPU_PAUSED);
}

void vm_pause(struct vm *vm)
{
    static const struct quiesce_plan plan = {.arrive = hold, .change = stop_clocks};

    quiesce_run(&vm->group.quiesce, &plan, vm->group.board);
    set_state(vm, VM_PAUSED);
    mode_configure(vm, &vm->settings, false); /* stops the sampler */
}

void vm_resume(struct vm *vm)
{
    static const struct quiesce_plan plan = {.change = restart_clocks, .depart = release};

    quiesce_run(&vm->group.quiesce, &plan, vm);
    set_state(vm, VM_RUNNING);
    mode_configure(vm, &vm->settings, false);
}

void vm_init(struct vm *vm, unsigned index, const struct vm_config *config,
             const struct vm_listener *listener)
{
    vm->index = index;
    vm->listener = listener;
    vm->config = config;
    memcpy(vm->cores, config->cores, sizeof(vm->cores));
    vm->placement = (struct placement){config->name,      config->memory,     config->cpus,
                                       config->autostart, config->core_count, vm->cores};
    vm->settings = (struct vm_settings){
        .choice = config->paging,
        .held =
            config->paging == CHOICE_AUTO ? config->paging_start : (enum paging_mode)config->paging,
        .scope = config->paging_scope,
        .execution = config->execution,
        .policy = config->policy,
    };
    vm->mode = vm->settings.held = mode_at_start(&vm->settings);
    vm->shadowed = vm->mode == MODE_SHADOW ? vm_all_vcpus(vm) : 0;
    vm->launch.run = launch;
    vm->begun.run = begun;
    vm->ended.run = ended;
    vm->finished.run = finished;
}
