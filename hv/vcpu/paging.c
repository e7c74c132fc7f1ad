/* Keeps the processor, the MMU and the sampler in step about a vCPU's paging. */
#include "vcpu/vcpu.h"

const struct paging_state *vcpu_paging(struct vcpu *vcpu)
{
    if (vcpu->observed_at != vcpu->counts.exits) {
        struct paging_state real = vcpu->mmu.walker.state;

        vcpu->observed_at = vcpu->counts.exits;
        vendor.read_paging(&vcpu->cpu, &real);
        mmu_read_back(&vcpu->mmu, &vcpu->cpu.controls, real);
    }
    return &vcpu->mmu.walker.state;
}

void vcpu_load_controls(struct vcpu *vcpu)
{
    vcpu_paging(vcpu);
    vcpu->cpu.controls = mmu_derive_controls(&vcpu->mmu, vcpu->sampler.watching);
    execution_add_controls(&vcpu->execution, &vcpu->cpu.controls);
    vcpu->cpu.perf_control = bank_global_control(&vcpu->bank);
    vendor.load_controls(&vcpu->cpu);
}

void vcpu_attach_sampler(struct vcpu *vcpu)
{
    const struct sampler_settings *settings = &vcpu->group->sampler->settings;

    if (!vcpu->sampled) /* so that the unmeasured time falls before the first period */
        sampler_enter_guest(&vcpu->sampler);
    vcpu->sampled = settings->deciding || settings->tracing;
    vcpu->traced = settings->tracing;
    sampler_cpu_attach(&vcpu->sampler);
    execution_configure(vcpu);
    vcpu_load_controls(vcpu);
}

static void catch_up(struct timer *timer)
{
    u64 wait = mmu_catch_up(&container_of(timer, struct vcpu, catch_up)->mmu);

    if (wait)
        timer_start(timer, clock_now() + wait);
}

void vcpu_schedule_catch_up(struct vcpu *vcpu)
{
    vcpu->catch_up.expire = catch_up;
    if (mmu_catches_up(&vcpu->mmu) && !vcpu->catch_up.armed)
        timer_start(&vcpu->catch_up, clock_now() + MMU_CATCH_UP_MS * NS_PER_MS);
}

static void merge(struct timer *timer)
{
    u64 wait = mmu_merge_nested(&container_of(timer, struct vcpu, merge)->mmu);

    if (wait)
        timer_start(timer, clock_now() + wait);
}

void vcpu_schedule_merges(struct vcpu *vcpu)
{
    vcpu->merge.expire = merge;
    if (vcpu->index == 0)
        merge(&vcpu->merge);
}

void vcpu_attach(struct vcpu *vcpu, struct paging_state state)
{
    vcpu->observed_at = vcpu->counts.exits;
    mmu_attach(&vcpu->mmu, &state);
    vcpu_attach_sampler(vcpu);
    vcpu_schedule_catch_up(vcpu);
}
