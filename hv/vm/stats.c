/* Sums a VM's counters without stopping it: each only grows, and only its own vCPU writes it. */
#include "lib/format.h"
#include "lib/string.h"
#include "vm/vm.h"

#define COUNTERS_SIZE (sizeof(struct vm_stats) - offsetof(struct vm_stats, exits))

static void accumulate(void *sums, const void *counters, size_t size, s64 sign)
{
    const volatile u64 *from = counters;
    u64 *to = sums;

    for (size_t i = 0; i < size / sizeof(u64); i++)
        to[i] += sign * from[i];
}

static void add_counters(struct vm_stats *sum, const struct vm_stats *more, s64 sign)
{
    accumulate(&sum->exits, &more->exits, COUNTERS_SIZE, sign);
}

/* As they are now, or as they were when the VM stopped. */
static void sum_counters(const struct vm *vm, struct vm_stats *sum)
{
    if (!vm_is_up(vm)) {
        *sum = vm->stats.counters;
        return;
    }
    *sum = (struct vm_stats){0};
    for_each_vcpu (i, vm) {
        const struct vcpu *vcpu = vm->group.vcpus[i];

        sum->sampling_exits += vcpu->sampler.spent[EXIT_KIND_SAMPLING].exits;
        accumulate(sum->exits_by_reason, vcpu->counts.exits_by_reason, sizeof(sum->exits_by_reason),
                   1);
        accumulate(sum->flipped_during, vcpu->counts.flipped_during, sizeof(sum->flipped_during),
                   1);
        accumulate(&sum->spent, &vcpu->counts.spent, sizeof(sum->spent), 1);
        accumulate(&sum->mmu, &vcpu->mmu.counters, sizeof(sum->mmu), 1);
        accumulate(&sum->emul, &vcpu->emul.counters, sizeof(sum->emul), 1);
    }
    for (unsigned reason = 0; reason < EXIT_REASONS; reason++)
        sum->exits += sum->exits_by_reason[reason];
}

/* Shares the time between the modes, by the vCPUs that are in each. */
static void add_time(const struct vm *vm, struct ledger *ledger, u64 ns)
{
    u64 shadowed = 0;

    for_each_vcpu (i, vm)
        shadowed += vm->shadowed >> i & 1;

    u64 share = mul_div(ns, shadowed, vm->config->cpus);

    ledger->totals.time_ns[MODE_SHADOW] += share;
    ledger->totals.time_ns[MODE_NESTED] += ns - share;
}

/* Takes the lock, and counts the time up to now. */
static struct stats *lock_stats(struct vm *vm)
{
    struct stats *stats = &vm->stats;

    spin_lock(&stats->lock);

    u64 now = clock_now(), ran = vm->state == VM_RUNNING ? now - stats->since : 0;

    add_time(vm, &stats->whole, ran);
    if (stats->regions.totals.marks.open)
        add_time(vm, &stats->regions, ran);
    stats->since = now;
    return stats;
}

/* ---- Regions of interest. Marks nest: the VM is in a region while any is open. ---- */

static void cross_edge(struct vm *vm, s64 sign)
{
    struct vm_stats now;

    sum_counters(vm, &now);
    add_counters(&vm->stats.regions.totals, &now, sign);
    atomic_fetch_add(&vm->group.region_edges, 1);
}

static struct region_bounds *latest_bounds(struct region_marks *marks)
{
    return &marks->bounds[MIN(marks->count, (u64)REGION_BOUNDS) - 1];
}

static void begin_region(struct vm *vm, struct region_marks *marks)
{
    if (marks->open++)
        return;
    cross_edge(vm, -1);
    if (++marks->count <= REGION_BOUNDS)
        latest_bounds(marks)->begin = vm->stats.since;
}

static void end_region(struct vm *vm, struct region_marks *marks)
{
    if (!marks->open) {
        marks->stray_ends++;
    } else if (!--marks->open) {
        cross_edge(vm, 1);
        latest_bounds(marks)->end = vm->stats.since;
    }
}

/* The guest waits for this, so no exit of that vCPU falls on the wrong side of its mark. */
void stats_mark_region(struct vcpu_group *group, bool begins)
{
    struct stats *stats = lock_stats(vm_of(group));

    (begins ? begin_region : end_region)(vm_of(group), &stats->regions.totals.marks);
    spin_unlock(&stats->lock);
}

/* ---- On the leader ---- */

void stats_begin(struct vm *vm)
{
    stats_reset(vm); /* ends any region that the last guest left open */
    memset(&vm->stats, 0, sizeof(vm->stats));
}

void stats_update(struct vm *vm)
{
    struct stats *stats = lock_stats(vm);

    sum_counters(vm, &stats->counters);
    spin_unlock(&stats->lock);
}

struct switch_record *stats_note_switch(struct vm *vm, const char *reason, u64 pause_ns)
{
    struct stats *stats = lock_stats(vm);
    struct switch_record *record = &stats->history[stats->history_count++ % SWITCH_HISTORY];

    histogram_add(&stats->whole.pauses, pause_ns);
    if (stats->regions.totals.marks.open)
        histogram_add(&stats->regions.pauses, pause_ns);
    record->time = stats->since;
    spin_unlock(&stats->lock);
    record->pause_ns = pause_ns;
    format(record->reason, sizeof(record->reason), "%s", reason);
    return record;
}

static u64 exit_price(const struct vm *vm)
{
    u64 shortest = UINT64_MAX;

    for (unsigned i = 0; vm_is_up(vm) && i < vm->config->cpus; i++)
        shortest = MIN(shortest, vm->group.vcpus[i]->sampler.shortest_run);
    return shortest == UINT64_MAX ? 0 : shortest;
}

void stats_read(struct vm *vm, bool regions, struct vm_stats *result)
{
    struct stats *stats = lock_stats(vm);
    const struct ledger *ledger = regions ? &stats->regions : &stats->whole;

    sum_counters(vm, &stats->counters);
    *result = ledger->totals;
    if (!regions || result->marks.open)
        add_counters(result, &stats->counters, 1);
    if (result->marks.open)
        latest_bounds(&result->marks)->end = stats->since;
    result->switches = ledger->pauses.count;
    result->pause_median_ns = histogram_median(&ledger->pauses);
    result->pause_max_ns = ledger->pauses.largest;
    spin_unlock(&stats->lock);

    result->mode = vm->mode;
    result->shadowed = vm->shadowed;
    result->exit_price = exit_price(vm);
    if (vm_is_up(vm))
        result->superpages = superpages_status(&vm->mmu);
}

void stats_reset(struct vm *vm)
{
    struct stats *stats = &vm->stats;

    spin_lock(&stats->lock);
    if (stats->regions.totals.marks.open)
        atomic_fetch_add(&vm->group.region_edges, 1);
    memset(&stats->regions, 0, sizeof(stats->regions));
    memset(&stats->whole, 0, sizeof(stats->whole));
    add_counters(&stats->whole.totals, &stats->counters, -1);
    spin_unlock(&stats->lock);
}
