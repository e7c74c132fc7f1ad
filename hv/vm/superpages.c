/* The leader's timer for shadow superpages: when to review them, and when to stop the vCPUs so that
 * pages can move. */
#include "mmu/superpages.h"

#include "vm/vm.h"

#define SOON_NS  NS_PER_MS
#define LATER_NS (8 * NS_PER_MS)

/* Restoring undoes what a return to shadow paging could use again, and it takes the guest's time.
 * So it waits a while, and then takes only a small part of the time. */
#define RESTORE_AFTER_NS  (100 * NS_PER_MS)
#define RESTORE_TIME_PART 200
#define RESTORE_REGIONS   2 /* in one pause */
#define HURRIED_REGIONS   16

static struct mmu_cpu *leader_of(struct vm *vm)
{
    return &vm->group.vcpus[0]->mmu;
}

static bool is_idle(const struct vm *vm)
{
    for_each_vcpu (i, vm)
        if (!(atomic_load(&vm->group.vcpus[i]->shared.requests) & VCPU_IDLE))
            return false;
    return true;
}

/* Where nested paging is held, there is no return to wait for. */
static bool wants_restoring_now(const struct vm *vm)
{
    return vm->config->mmu.force_superpages ||
           (vm->settings.choice == CHOICE_NESTED && !vm_flips(&vm->settings) &&
            !vm->settings.bounce_ns);
}

/* The last pause may leave a debt. */
static bool can_afford_gathering(const struct vm *vm)
{
    return vm->sampler.funds > 0 || !sampler_weighs_costs(&vm->sampler) ||
           vm->config->mmu.force_superpages;
}

static void gather(void *vm)
{
    ((struct vm *)vm)->sampler.funds -= (s64)superpages_gather(leader_of(vm));
}

static void restore_slowly(void *vm)
{
    superpages_restore(leader_of(vm), RESTORE_REGIONS);
}

static void restore_quickly(void *vm)
{
    superpages_restore(leader_of(vm), HURRIED_REGIONS);
}

static u64 pause_for(struct vm *vm, void (*change)(void *vm))
{
    vm->group.vcpus[0]->sampler.kind = EXIT_KIND_ORDINARY; /* even if a paging exit is in hand */
    return quiesce_run(&vm->group.quiesce, &(struct quiesce_plan){.change = change}, vm);
}

/* Returns the length of the pause. */
static u64 restore(struct vm *vm, u64 now)
{
    struct superpage_timer *own = &vm->superpages;

    if (wants_restoring_now(vm) || (now >= own->restore_at && is_idle(vm)))
        return pause_for(vm, restore_quickly);
    if (now >= own->restore_at)
        own->restore_at = now + RESTORE_TIME_PART * pause_for(vm, restore_slowly);
    return 0;
}

static void tend(struct timer *timer)
{
    struct vm *vm = container_of(timer, struct vm, superpages.timer);
    enum superpage_need need =
        vm->state == VM_RUNNING ? superpages_review(leader_of(vm), clock_tsc()) : NEED_REVIEW;
    u64 now = clock_now(), pause = 0;

    if (need == NEED_NOTHING)
        return;
    if (need == NEED_GATHERING && can_afford_gathering(vm))
        pause = pause_for(vm, gather);
    if (need == NEED_RESTORING)
        pause = restore(vm, now);
    else
        vm->superpages.restore_at = MAX(vm->superpages.restore_at, now + RESTORE_AFTER_NS);

    u64 wait = pause || need == NEED_REVIEW_SOON ? SOON_NS : LATER_NS;

    /* Forced promotions never end, so the guest must get its share. */
    timer_start(timer,
                clock_now() + (vm->config->mmu.force_superpages ? SOON_NS + 2 * pause : wait));
}

void superpages_wake(struct vm *vm)
{
    struct timer *timer = &vm->superpages.timer;
    u64 soon = clock_now() + SOON_NS;

    timer->expire = tend;
    if (!timer->armed || (timer->deadline > soon && !vm_flips(&vm->settings)))
        timer_start(timer, soon);
}
