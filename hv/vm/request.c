/* The console's requests. Each travels to the VM's leader, is served there between two exits, and
 * returns to the console's core. */
#include "vm/request.h"

#include "host/panic.h"

/* Longer than the leader waits for a vCPU, so that the core at fault is the one named. */
#define LEADER_PATIENCE_NS (CORE_PATIENCE_NS * 3 / 2)
/* A start or a stop clears or frees all of the guest's memory. */
#define PATIENCE_PER_GIB_NS CORE_PATIENCE_NS

/* ---- On the leader. Each returns whether it succeeded. ---- */

static bool wrong_state(const struct vm *vm, struct request *request, const char *code)
{
    return fail(&request->error, code, "vm %s is %s", vm->config->name, vm_state_name(vm->state));
}

static bool serve_start(struct vm *vm, struct request *request)
{
    if (vm_is_up(vm))
        return wrong_state(vm, request, "already_running");
    if (!vm_build(vm, &request->error))
        return false;
    vm->waiting = request;
    vm_launch(vm);
    return true;
}

static bool serve_stop(struct vm *vm, struct request *request)
{
    vm->waiting = request;
    vm_stop(vm);
    return true;
}

static bool serve_pause(struct vm *vm, struct request *request)
{
    if (vm->state == VM_PAUSED)
        return wrong_state(vm, request, "already_paused");
    vm_pause(vm);
    return true;
}

static bool serve_resume(struct vm *vm, struct request *request)
{
    if (vm->state != VM_PAUSED)
        return wrong_state(vm, request, "not_paused");
    vm_resume(vm);
    return true;
}

static bool no_nested_paging(const struct vm *vm, struct request *request)
{
    return fail(&request->error, "no_nested_paging",
                "this processor has no nested paging, so vm %s stays in shadow mode",
                vm->config->name);
}

static bool serve_paging(struct vm *vm, struct request *request)
{
    struct vm_settings settings = vm->settings;

    settings.choice =
        request->kind == REQUEST_RESTORE ? (enum paging_choice)settings.held : request->choice;
    if (settings.choice == CHOICE_NESTED && !vendor_features.nested_format)
        return no_nested_paging(vm, request);
    if (settings.choice != CHOICE_AUTO)
        settings.held = (enum paging_mode)settings.choice;
    mode_configure(vm, &settings, true);
    mode_hold(vm);
    return true;
}

static bool serve_scope(struct vm *vm, struct request *request)
{
    struct vm_settings settings = vm->settings;

    settings.scope = request->scope;
    mode_configure(vm, &settings, true);
    return true;
}

static bool serve_execution(struct vm *vm, struct request *request)
{
    struct vm_settings settings = vm->settings;

    settings.execution = request->execution;
    if (!translator_allows(settings.execution, &request->error))
        return false;
    mode_configure(vm, &settings, false);
    return true;
}

static bool serve_policy(struct vm *vm, struct request *request)
{
    struct vm_settings settings = vm->settings;

    settings.policy = request->policy;
    mode_configure(vm, &settings, true);
    return true;
}

static bool serve_period(struct vm *vm, struct request *request)
{
    struct vm_settings settings = vm->settings;
    bool flip = request->kind == REQUEST_FLIP;

    if ((request->period_ns || request->period_exits) && !vendor_features.nested_format)
        return no_nested_paging(vm, request);
    *(flip ? &settings.flip_ns : &settings.bounce_ns) = request->period_ns;
    if (flip) {
        settings.flip_exits = request->period_exits;
        settings.flip_vcpus = request->by_vcpu && vm_flips(&settings);
    }
    mode_configure(vm, &settings, flip);
    return true;
}

static bool serve_trace(struct vm *vm, struct request *request)
{
    struct vm_settings settings = vm->settings;

    settings.trace = request->on;
    settings.trace_vcpus = request->on && request->by_vcpu;
    mode_configure(vm, &settings, false);
    return true;
}

static bool serve_stats(struct vm *vm, struct request *request)
{
    stats_read(vm, request->region, &request->stats);
    if (request->reset)
        stats_reset(vm);
    return true;
}

static bool serve_profile(struct vm *vm, struct request *request)
{
    profile_read(vm, request->turn ? &request->on : NULL, &request->profile);
    return true;
}

static bool serve_translate(struct vm *vm, struct request *request)
{
    inspect_translation(vm, request->vcpu, GVA(request->address), &request->translation);
    return true;
}

/* A VM that has crashed answers with the state that it had then. */
static const struct vm_dump *latest_state(struct vm *vm)
{
    if (vm->state != VM_CRASHED)
        inspect_vm(vm, &vm->last_state);
    return &vm->last_state;
}

static bool serve_regs(struct vm *vm, struct request *request)
{
    request->regs = latest_state(vm)->vcpus[request->vcpu];
    return true;
}

static bool serve_dump(struct vm *vm, struct request *request)
{
    request->dump = *latest_state(vm);
    return true;
}

static bool serve_nmi(struct vm *vm, struct request *request)
{
    board_send_nmi(vm->group.board, request->vcpu);
    return true;
}

static bool serve_disk(struct vm *vm, struct request *request)
{
    if (!vm->config->keep_disk)
        return fail(&request->error, "no_kept_disk", "vm %s does not have `keep_disk = yes`",
                    vm->config->name);
    overlay_find_change(&vm->kept_disk, request->address, &request->change);
    return true;
}

#define WHEN_UP         (1U << VM_RUNNING | 1U << VM_PAUSED)
#define WHEN_UP_OR_DEAD (WHEN_UP | 1U << VM_CRASHED)
#define WHENEVER        (WHEN_UP_OR_DEAD | 1U << VM_STOPPED)

static const struct {
    bool (*serve)(struct vm *vm, struct request *request);
    unsigned states;
    bool names_vcpu;
} services[REQUEST_KINDS] = {
    [REQUEST_START] = {serve_start, WHENEVER, false},
    [REQUEST_STOP] = {serve_stop, WHEN_UP, false},
    [REQUEST_PAUSE] = {serve_pause, WHEN_UP, false},
    [REQUEST_RESUME] = {serve_resume, WHEN_UP, false},
    [REQUEST_PAGING] = {serve_paging, WHENEVER, false},
    [REQUEST_RESTORE] = {serve_paging, WHENEVER, false},
    [REQUEST_SCOPE] = {serve_scope, WHENEVER, false},
    [REQUEST_EXECUTION] = {serve_execution, WHENEVER, false},
    [REQUEST_POLICY] = {serve_policy, WHENEVER, false},
    [REQUEST_FLIP] = {serve_period, WHENEVER, false},
    [REQUEST_BOUNCE] = {serve_period, WHENEVER, false},
    [REQUEST_TRACE] = {serve_trace, WHENEVER, false},
    [REQUEST_STATS] = {serve_stats, WHENEVER, false},
    [REQUEST_PROFILE] = {serve_profile, WHEN_UP, false},
    [REQUEST_TRANSLATE] = {serve_translate, WHEN_UP, true},
    [REQUEST_REGS] = {serve_regs, WHEN_UP_OR_DEAD, true},
    [REQUEST_DUMP] = {serve_dump, WHEN_UP_OR_DEAD, false},
    [REQUEST_NMI] = {serve_nmi, WHEN_UP, true},
    [REQUEST_DISK] = {serve_disk, WHENEVER, false},
};

static bool serve(struct vm *vm, struct request *request)
{
    if (!(services[request->kind].states & 1U << vm->state))
        return wrong_state(vm, request, "not_running");
    if (services[request->kind].names_vcpu && request->vcpu >= vm->config->cpus)
        return fail(&request->error, "no_such_vcpu", "vm %s has no vCPU %u; its last is %u",
                    vm->config->name, request->vcpu, vm->config->cpus - 1);
    return services[request->kind].serve(vm, request);
}

/* ---- There and back ---- */

static void deliver_reply(struct work *work)
{
    struct request *request = container_of(work, struct request, work);

    timer_cancel(&request->watchdog);
    request->done(request);
}

static void reply(struct request *request, bool ok)
{
    request->ok = ok;
    request->work.run = deliver_reply;
    core_post(request->core, &request->work);
}

static void receive(struct work *work)
{
    struct request *request = container_of(work, struct request, work);
    struct vm *vm = &vms[request->vm];

    if (vm->state == VM_STARTING || vm->state == VM_STOPPING) {
        ASSERT(!vm->deferred);
        vm->deferred = request;
        return;
    }

    bool ok = serve(vm, request);

    if (vm->waiting != request)
        reply(request, ok);
}

void request_settled(struct vm *vm, const struct error *error)
{
    struct request *waiting = vm->waiting, *deferred = vm->deferred;

    vm->waiting = vm->deferred = NULL;
    if (waiting && error)
        waiting->error = *error;
    if (waiting)
        reply(waiting, !error);
    else if (error)
        vm->listener->notice(vm->index, "did not start: %s", error->message);
    if (deferred)
        core_post(vm->cores[0], &deferred->work);
}

static void leader_is_stuck(struct timer *timer)
{
    const struct vm *vm = &vms[container_of(timer, struct request, watchdog)->vm];

    panic("core %u is stuck: it leads vm %s, which is %s, and has not answered the console",
          vm->cores[0], vm->config->name, vm_state_name(vm->state));
}

void request_submit(struct request *request)
{
    const struct vm *vm = &vms[request->vm];
    u64 patience = LEADER_PATIENCE_NS;

    if (request->kind == REQUEST_START || request->kind == REQUEST_STOP)
        patience += (vm->config->memory / GIB + 1) * PATIENCE_PER_GIB_NS;
    request->watchdog.expire = leader_is_stuck;
    timer_start(&request->watchdog, clock_now() + patience);
    request->core = core_current();
    request->work.run = receive;
    core_post(vm->cores[0], &request->work);
}
