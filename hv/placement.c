/* Which cores a VM runs on. VMs that start at boot have theirs to themselves; one that does not may
 * have to share, and then cannot run at the same time as the other. */
#include "host/host.h"
#include "vm.h"

static struct vm *_Atomic running_on[MAX_CORES];

/* Free cores come first, and of those the first thread of each physical core. */
static unsigned next_core(const struct vm *vm, unsigned chosen, struct vm *const *owners)
{
    unsigned best = 0, best_rank = UINT32_MAX;

    for (unsigned core = 0; core < core_count(); core++) {
        unsigned rank = (owners[core] ? MAX_CORES : 0) + host_topology(core)->thread;

        for (unsigned i = 0; i < chosen; i++)
            rank = vm->cores[i] == core ? UINT32_MAX : rank;
        if (rank < best_rank) {
            best = core;
            best_rank = rank;
        }
    }
    return best;
}

static bool place(struct vm *vm, struct vm **owners, struct error *error)
{
    const struct vm_config *config = vm->config;

    if (config->cpus > core_count())
        return fail(error, "no_cores",
                    "vm %s has %u vCPUs, but this machine has only %u core%s; each vCPU needs its "
                    "own, so lower `cpus`",
                    config->name, config->cpus, core_count(), core_count() == 1 ? "" : "s");
    for_each_vcpu (i, vm) {
        unsigned core = config->core_count ? config->cores[i] : next_core(vm, i, owners);

        if (core >= core_count())
            return fail(error, "no_cores",
                        "vm %s asks for core %u, but this machine's cores are 0 to %u; change "
                        "`cores`",
                        config->name, core, core_count() - 1);
        if (owners[core] && config->autostart)
            return fail(error, "no_cores",
                        "vm %s needs core %u of %u, which vm %s has; each vCPU needs its own, so "
                        "lower `cpus` or set `autostart = no`",
                        config->name, core, core_count(), owners[core]->config->name);
        vm->cores[i] = core;
        if (!owners[core])
            owners[core] = vm;
    }
    return true;
}

/* VMs that start at boot choose before the rest, and those that name their cores first of all. */
static unsigned turn(const struct vm_config *config)
{
    return 2 * !config->autostart + !config->core_count;
}

bool placement_assign(struct vm *all, unsigned count, struct error *error)
{
    struct vm *owners[MAX_CORES] = {0};

    for (unsigned now = 0; now < 4; now++)
        for (unsigned i = 0; i < count; i++)
            if (turn(all[i].config) == now && !place(&all[i], owners, error))
                return false;
    return true;
}

bool placement_claim(struct vm *vm, struct error *error)
{
    for_each_vcpu (i, vm) {
        struct vm *other = NULL;

        if (!atomic_compare_exchange_strong(&running_on[vm->cores[i]], &other, vm)) {
            placement_release(vm);
            return fail(error, "no_cores", "core %u is in use by vm %s; stop that first",
                        vm->cores[i], other->config->name);
        }
    }
    return true;
}

void placement_release(struct vm *vm)
{
    for_each_vcpu (i, vm)
        atomic_compare_exchange_strong(&running_on[vm->cores[i]], &(struct vm *){vm}, NULL);
}

unsigned placement_free_cores(unsigned *cores, unsigned most)
{
    unsigned count = 0;

    for (unsigned core = 0; core < core_count() && count < most; core++)
        if (!atomic_load(&running_on[core]))
            cores[count++] = core;
    return count;
}
