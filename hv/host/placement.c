/* Which cores a VM runs on. VMs that start at boot have theirs to themselves; one that does not may
 * have to share, and then cannot run at the same time as the other. Under isolation a VM that has
 * one thread of a physical core keeps other VMs off the rest. */
#include "host/placement.h"

#include "host/host.h"
#include "host/isolation.h"
#include "host/memory.h"
#include "lib/spinlock.h"
#include "lib/string.h"

/* What counts against a core, the least first. A VM's sum has a field for each. */
enum drawback {
    SECOND_THREAD,
    BAD_SIBLINGS,
    EFFICIENT_KIND,
    OTHER_KIND,
    OTHER_PACKAGE,
    NODE_IS_FULL,
    OTHER_NODE,
    TAKEN,
};

#define DRAWBACK_BITS           8
#define COST(drawback, applies) ((u64) !!(applies) << DRAWBACK_BITS * (drawback))
_Static_assert(MAX_VCPUS < BIT(DRAWBACK_BITS), "no field overflows into the next");

/* One attempt to place every VM. */
struct plan {
    bool packed;  /* a VM fills one physical core before the next, which leaves more for others */
    bool sharing; /* VMs that do not start at boot may share */
    struct placement *owners[MAX_CORES];
    u64 room[MAX_CORES]; /* the memory on each core's node that no VM has yet asked for */
};

static unsigned next_thread[MAX_CORES]; /* the threads of a physical core form a rising ring */

static struct spinlock claims_lock;
static struct placement *running_on[MAX_CORES];

static void link_threads(void)
{
    for (unsigned core = 0; core < core_count(); core++) {
        unsigned next = (core + 1) % core_count();

        while (host_topology(next)->physical_core != host_topology(core)->physical_core)
            next = (next + 1) % core_count();
        next_thread[core] = next;
    }
}

/* The first thread is the one to keep, since core 0 runs the console for every VM. */
static bool is_usable(unsigned core)
{
    for (unsigned other = next_thread[core]; other != core; other = next_thread[other])
        if (other < core && isolation.one_thread)
            return false;
    return true;
}

/* The VM that keeps `vm` off `core`, or NULL. */
static const struct placement *rival(const struct placement *vm, unsigned core,
                                     struct placement *const *owners)
{
    unsigned other = core;

    do {
        if (owners[other] && owners[other] != vm)
            return owners[other];
        other = next_thread[other];
    } while (isolation.on && other != core);
    return NULL;
}

static bool same_node(unsigned one, unsigned other)
{
    const struct memory_span *a = &host_topology(one)->node, *b = &host_topology(other)->node;

    return a->start == b->start && a->end == b->end;
}

static u64 distance(unsigned core, unsigned home)
{
    const struct core_topology *a = host_topology(core), *b = host_topology(home);

    return COST(OTHER_NODE, !same_node(core, home)) |
           COST(OTHER_PACKAGE, a->package != b->package) |
           COST(OTHER_KIND, a->hybrid_type != b->hybrid_type);
}

static u64 cost_of(const struct plan *plan, const struct placement *vm, unsigned core,
                   const bool *chosen)
{
    const struct core_topology *topology = host_topology(core);
    bool busy_sibling = false;

    for (unsigned other = next_thread[core]; other != core; other = next_thread[other])
        busy_sibling |= chosen[other] || plan->owners[other];
    return COST(TAKEN, rival(vm, core, plan->owners)) |
           COST(NODE_IS_FULL, plan->room[core] < vm->memory) |
           COST(EFFICIENT_KIND, topology->hybrid_type == CORE_TYPE_ATOM) |
           COST(BAD_SIBLINGS, busy_sibling != plan->packed) | COST(SECOND_THREAD, topology->thread);
}

/* Fills `cores` with the best that lie round `home`, and returns their cost. */
static u64 gather(const struct plan *plan, const struct placement *vm, unsigned home,
                  unsigned *cores)
{
    bool chosen[MAX_CORES] = {0};
    u64 total = 0;

    for (unsigned i = 0; i < vm->cpus; i++) {
        u64 least = UINT64_MAX;

        for (unsigned core = 0; core < core_count(); core++) {
            u64 cost = cost_of(plan, vm, core, chosen) | distance(core, home);

            if (!chosen[core] && is_usable(core) && cost < least) {
                cores[i] = core;
                least = cost;
            }
        }
        chosen[cores[i]] = true;
        total += least;
    }
    return total;
}

static bool is_first_of_its_group(unsigned core)
{
    for (unsigned earlier = 0; earlier < core; earlier++)
        if (!distance(earlier, core))
            return false;
    return true;
}

/* Tries each group of cores that have a node, a package and a kind in common. */
static void choose_cores(const struct plan *plan, struct placement *vm)
{
    u64 least = UINT64_MAX;

    for (unsigned home = 0; home < core_count(); home++) {
        unsigned cores[MAX_VCPUS] = {0};
        u64 cost = is_first_of_its_group(home) ? gather(plan, vm, home, cores) : UINT64_MAX;

        if (cost < least) {
            memcpy(vm->cores, cores, sizeof(cores));
            least = cost;
        }
    }
}

static bool check_size(const struct placement *vm, struct error *error)
{
    unsigned usable = 0;

    for (unsigned core = 0; core < core_count(); core++)
        usable += is_usable(core);
    if (vm->cpus > core_count())
        return fail(error, "no_cores",
                    "vm %s has %u vCPUs, but this machine has only %u core%s; each vCPU needs its "
                    "own, so lower `cpus`",
                    vm->name, vm->cpus, core_count(), core_count() == 1 ? "" : "s");
    return vm->cpus <= usable ||
           fail(error, "no_cores",
                "vm %s has %u vCPUs, but several VMs get only %u cores here, since this "
                "processor's SMT siblings leak data; lower `cpus` or set `isolate = no`",
                vm->name, vm->cpus, usable);
}

static bool check_core(const struct plan *plan, const struct placement *vm, unsigned core,
                       struct error *error)
{
    const char *name = vm->name;

    if (core >= core_count())
        return fail(error, "no_cores",
                    "vm %s asks for core %u, but this machine's cores are 0 to %u; change `cores`",
                    name, core, core_count() - 1);
    if (!is_usable(core))
        return fail(error, "no_cores",
                    "vm %s asks for core %u, an SMT sibling of core %u, and this processor's "
                    "siblings leak data; change `cores` or set `isolate = no`",
                    name, core, next_thread[core]);

    const struct placement *other = rival(vm, core, plan->owners);

    if (!other || (plan->sharing && !vm->autostart))
        return true;
    if (other != plan->owners[core])
        return fail(error, "no_cores",
                    "vm %s needs core %u, whose SMT sibling vm %s has; VMs are kept on separate "
                    "physical cores, so change `cpus` or `cores`, or set `isolate = no`",
                    name, core, other->name);
    return fail(error, "no_cores",
                "vm %s needs core %u of %u, which vm %s has; each vCPU needs its own%s, so lower "
                "`cpus` or set `autostart = no`",
                name, core, core_count(), other->name,
                isolation.on ? ", and `isolate` limits the use of SMT siblings" : "");
}

static bool place(struct plan *plan, struct placement *vm, struct error *error)
{
    if (!check_size(vm, error))
        return false;
    if (!vm->names_cores)
        choose_cores(plan, vm);
    for (unsigned i = 0; i < vm->cpus; i++) {
        if (!check_core(plan, vm, vm->cores[i], error))
            return false;
        if (!plan->owners[vm->cores[i]])
            plan->owners[vm->cores[i]] = vm;
    }
    for (unsigned core = 0; core < core_count(); core++)
        if (same_node(core, vm->cores[0]))
            plan->room[core] -= MIN(plan->room[core], vm->memory);
    return true;
}

/* VMs that start at boot choose before the rest, and those that name their cores first of all. */
static unsigned turn(const struct placement *vm)
{
    return 2 * !vm->autostart + !vm->names_cores;
}

static bool place_all(struct plan *plan, struct placement *const *all, unsigned count,
                      struct error *error)
{
    for (unsigned core = 0; core < core_count(); core++)
        plan->room[core] = memory_free_large_near(host_topology(core)->node);
    for (unsigned now = 0; now < 4; now++)
        for (unsigned i = 0; i < count; i++)
            if (turn(all[i]) == now && !place(plan, all[i], error))
                return false;
    return true;
}

bool placement_assign(struct placement *const *all, unsigned count, struct error *error)
{
    link_threads();
    for (unsigned sharing = 0; sharing < 2; sharing++)
        for (unsigned packed = 0; packed < 2; packed++)
            if (place_all(&(struct plan){.packed = packed, .sharing = sharing}, all, count, error))
                return true;
    return false;
}

bool placement_claim(struct placement *vm, struct error *error)
{
    bool claimed = true;

    spin_lock(&claims_lock);
    for (unsigned i = 0; claimed && i < vm->cpus; i++) {
        unsigned core = vm->cores[i];
        const struct placement *other = rival(vm, core, running_on);

        claimed = !other || fail(error, "no_cores", "%score %u is in use by vm %s; stop that first",
                                 running_on[core] ? "" : "an SMT sibling of ", core, other->name);
    }
    for (unsigned i = 0; claimed && i < vm->cpus; i++)
        running_on[vm->cores[i]] = vm;
    spin_unlock(&claims_lock);
    return claimed;
}

void placement_release(struct placement *vm)
{
    spin_lock(&claims_lock);
    for (unsigned i = 0; i < vm->cpus; i++)
        if (running_on[vm->cores[i]] == vm)
            running_on[vm->cores[i]] = NULL;
    spin_unlock(&claims_lock);
}

unsigned placement_free_cores(unsigned *cores, unsigned most)
{
    unsigned count = 0;

    spin_lock(&claims_lock);
    for (unsigned core = 0; core < core_count() && count < most; core++)
        if (is_usable(core) && !rival(NULL, core, running_on))
            cores[count++] = core;
    spin_unlock(&claims_lock);
    return count;
}
