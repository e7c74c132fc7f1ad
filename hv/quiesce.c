/* The quiesce protocol. The leader advances `stage`; each member answers by copying it to its own
 * `reached`. A round is two stages, and the leader starts none until all have finished the last. */
#include "quiesce.h"

#include "host/clock.h"
#include "host/core.h"
#include "host/panic.h"
#include "lib/spinlock.h"

/* Far longer than a round takes on real cores. Where cores are emulated or virtual, a member that
 * has waited this long does better to give its time to the one that is late. */
#define SPIN_NS (100 * NS_PER_US)

static void run_step(struct quiesce *quiesce, void (*step)(void *, void *), unsigned index)
{
    if (step)
        step(quiesce->members[index].owner, quiesce->argument);
}

static void await_members(struct quiesce *quiesce, u64 stage)
{
    u64 deadline = 0;

    for (unsigned i = 1; i < quiesce->count; i++) {
        while (atomic_load(&quiesce->members[i].reached) != stage) {
            if (!deadline)
                deadline = clock_now() + CORE_PATIENCE_NS;
            else if (clock_now() > deadline)
                panic("core %u is stuck: its vCPU %u has not answered core %u for %lu seconds",
                      quiesce->members[i].core, i, quiesce->members[0].core,
                      CORE_PATIENCE_NS / NS_PER_SECOND);
            cpu_relax();
        }
    }
}

u64 quiesce_run(struct quiesce *quiesce, const struct quiesce_plan *plan, void *argument)
{
    u64 start = clock_now();
    u64 stage = atomic_load(&quiesce->stage) + 1;

    quiesce->plan = plan;
    quiesce->argument = argument;
    atomic_store(&quiesce->stage, stage);
    for (unsigned i = 1; i < quiesce->count; i++) {
        atomic_fetch_or(quiesce->members[i].requests, QUIESCE_REQUEST);
        core_kick(quiesce->members[i].core);
    }
    run_step(quiesce, plan->arrive, 0);
    await_members(quiesce, stage);

    if (plan->change)
        plan->change(argument);

    atomic_store(&quiesce->stage, ++stage);
    for (unsigned i = 1; i < quiesce->count; i++)
        if (atomic_load(&quiesce->members[i].asleep))
            core_kick(quiesce->members[i].core);
    run_step(quiesce, plan->depart, 0);
    await_members(quiesce, stage);
    return clock_now() - start;
}

/* A leader that is stuck here is found by the console's core, at its next request. */
static bool await_leader(struct quiesce *quiesce, struct quiesce_member *member, u64 stage)
{
    u64 drowsy = clock_now() + SPIN_NS;
    bool asleep = false;

    while (atomic_load(&quiesce->stage) == stage) {
        if (asleep)
            core_sleep();
        else if (clock_now() > drowsy)
            atomic_store(&member->asleep, asleep = true);
        cpu_relax();
    }
    if (asleep)
        atomic_store(&member->asleep, false);
    return asleep;
}

bool quiesce_join(struct quiesce *quiesce, unsigned index)
{
    struct quiesce_member *member = &quiesce->members[index];
    u64 stage = atomic_load(&quiesce->stage);

    atomic_fetch_and(member->requests, ~QUIESCE_REQUEST);
    run_step(quiesce, quiesce->plan->arrive, index);
    atomic_store(&member->reached, stage);

    bool slept = await_leader(quiesce, member, stage);

    run_step(quiesce, quiesce->plan->depart, index);
    atomic_store(&member->reached, stage + 1);
    return slept;
}
