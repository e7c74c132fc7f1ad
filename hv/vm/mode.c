/* Which mode a VM is to be in: the one that a command holds, or the one that its policy chooses. */
#include "vm/vm.h"

struct change {
    struct vm *vm;
    bool afresh;
};

static void switch_and_report(struct vm *vm, u64 cpus, enum paging_mode to, const char *reason)
{
    if (cpus & ~vm_vcpus_in(vm, to))
        vm->listener->switched(vm->index, switch_to(vm, cpus, to, reason));
}

/* ---- The policy ---- */

static bool policy_decides(const struct vm_settings *settings)
{
    return settings->choice == CHOICE_AUTO && !vm_flips(settings) && vendor_features.nested_format;
}

static bool decides_per_vcpu(const struct vm *vm)
{
    return policy_decides(&vm->settings) && vm->settings.scope == SCOPE_VCPU &&
           vm->config->cpus > 1 && policy_weighs_costs(&vm->settings.policy) &&
           policy_samples_all_cores(&vm->settings.policy);
}

static void update_controls(struct sampler_cpu *cpu)
{
    vcpu_load_controls(container_of(cpu, struct vcpu, sampler));
}

static bool observe(struct sampler_cpu *cpu)
{
    struct vcpu *vcpu = container_of(cpu, struct vcpu, sampler);

    vcpu_paging(vcpu);
    return vendor.mode(&vcpu->cpu).cpl == 3;
}

static void sampled(struct sampler *sampler, const struct sample *sample,
                    const struct verdict *verdict)
{
    struct vm *vm = container_of(sampler, struct vm, sampler);
    bool by_vcpu = vm->settings.trace_vcpus && sampler->settings.per_vcpu;

    if (vm->settings.trace && sample->of_one_vcpu == by_vcpu &&
        (vm->state == VM_RUNNING || vm->state == VM_STOPPING))
        vm->listener->sampled(vm->index, sample, verdict);
}

static void move(struct sampler *sampler, u64 cpus, const struct verdict *verdict)
{
    struct vm *vm = container_of(sampler, struct vm, sampler);
    char reason[VERDICT_REASON_SIZE];

    if (vm->state == VM_RUNNING && policy_decides(&vm->settings)) {
        verdict_reason(verdict, reason);
        switch_and_report(vm, cpus, verdict->mode, reason);
    }
}

const struct sampler_ops mode_sampler_ops = {update_controls, observe, sampled, move};

struct sampler_settings mode_sampler_settings(const struct vm *vm)
{
    return (struct sampler_settings){
        .period_ns = vm->config->period_ns,
        .policy = vm->settings.policy,
        .deciding = policy_decides(&vm->settings),
        .per_vcpu = decides_per_vcpu(vm),
        .tracing = vm->settings.trace,
        .paused = vm->state == VM_PAUSED,
    };
}

void mode_warn_if_always_nested(const struct vm *vm)
{
    const char *why = sampler_why_always_nested(&vm->sampler);

    if (why && policy_decides(&vm->settings))
        vm->listener->notice(vm->index, "paging = auto will not choose shadow mode: %s", why);
}

static void change_sampler(void *argument)
{
    struct change *change = argument;
    struct sampler_settings settings = mode_sampler_settings(change->vm);

    change->vm->group.execution = change->vm->settings.execution;
    sampler_configure(&change->vm->sampler, &settings, change->afresh);
}

static void attach_sampler(void *vcpu, void *argument)
{
    (void)argument;
    vcpu_attach_sampler(vcpu);
}

/* ---- Settings ---- */

enum paging_mode mode_at_start(const struct vm_settings *settings)
{
    return vendor_features.nested_format ? settings->held : MODE_SHADOW;
}

static bool has_left_held_mode(const struct vm *vm)
{
    return vm->settings.choice != CHOICE_AUTO && vm_vcpus_in(vm, other_mode(vm->settings.held));
}

/* A policy that judges the whole VM must find it in one mode. */
static bool is_mixed_for_no_reason(const struct vm *vm)
{
    return policy_decides(&vm->settings) && !decides_per_vcpu(vm) && vm->shadowed &&
           vm_vcpus_in(vm, MODE_NESTED);
}

void mode_configure(struct vm *vm, const struct vm_settings *settings, bool afresh)
{
    static const struct quiesce_plan plan = {.change = change_sampler, .depart = attach_sampler};
    struct vm_settings old = vm->settings;

    spin_lock(&vm->lock);
    vm->settings = *settings;
    spin_unlock(&vm->lock);
    if (!vm_is_up(vm))
        return;

    stress_configure(vm, &old);
    quiesce_run(&vm->group.quiesce, &plan, &(struct change){vm, .afresh = afresh});
    if (afresh)
        mode_warn_if_always_nested(vm);
    if (vm_flips(&old) && !vm_flips(settings) && has_left_held_mode(vm))
        switch_to(vm, vm_all_vcpus(vm), settings->held, "flip");
    if (is_mixed_for_no_reason(vm))
        switch_and_report(vm, vm_all_vcpus(vm), MODE_NESTED, "command");
}

void mode_hold(struct vm *vm)
{
    if (vm_is_up(vm) && has_left_held_mode(vm))
        switch_and_report(vm, vm_all_vcpus(vm), vm->settings.held, "command");
}
