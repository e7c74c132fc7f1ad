/* Each vCPU keeps its own profile; the leader adds them up while they are quiesced. */
#include "profile.h"

#include "lib/string.h"
#include "vm.h"

static void add(struct tally *sum, struct tally more)
{
    sum->count += more.count;
    sum->cycles += more.cycles;
}

static unsigned place_of(u64 rip, enum exit_reason reason)
{
    return (unsigned)((rip + reason) * UINT64_C(0x9e3779b97f4a7c15) >> (64 - PROFILE_SITE_BITS));
}

/* Of two sites that want one place, the more frequent ends up with it. */
static void note_site(struct profile *profile, u64 rip, enum exit_reason reason, struct tally exit)
{
    struct profile_site *site = &profile->sites[place_of(rip, reason)];

    if (site->rip != rip || site->reason != reason) {
        if (site->claim && --site->claim)
            return;
        *site = (struct profile_site){.rip = rip, .reason = reason};
    }
    site->claim++;
    add(&site->tally, exit);
}

static void count_faults(const struct mmu_counters *counters, u64 counts[FAULT_KINDS])
{
    counts[FAULT_KIND_TRUE] = counters->true_faults;
    counts[FAULT_KIND_HIDDEN] = counters->hidden_faults;
    counts[FAULT_KIND_TRACE] = counters->trace_faults;
    counts[FAULT_KIND_MMIO] = counters->mmio_faults;
}

void profile_exit(struct vcpu *vcpu, enum exit_reason reason, void (*handle)(struct vcpu *vcpu))
{
    struct profile_totals *totals = &vcpu->profile.totals;
    struct mmu_cpu *mmu = &vcpu->mmu;
    u64 rip = vcpu->registers.rip, resyncs = mmu->counters.resyncs;
    u64 before[FAULT_KINDS], after[FAULT_KINDS];

    count_faults(&mmu->counters, before);
    mmu->resync_cycles = &totals->resyncs.cycles;

    u64 start = clock_tsc();

    handle(vcpu);

    struct tally exit = {1, clock_tsc() - start};

    mmu->resync_cycles = NULL;
    totals->resyncs.count += mmu->counters.resyncs - resyncs;
    add(&totals->by_reason[reason], exit);
    count_faults(&mmu->counters, after);
    for (unsigned kind = 0; kind < FAULT_KINDS; kind++)
        if (after[kind] != before[kind])
            add(&totals->by_fault[kind], exit);
    note_site(&vcpu->profile, rip, reason, exit);
}

static void turn(void *member, void *on)
{
    struct profile *profile = &((struct vcpu *)member)->profile;

    if (*(bool *)on)
        memset(profile, 0, sizeof *profile);
    profile->on = *(bool *)on;
}

void profile_turn(struct vm *vm, bool on)
{
    static const struct quiesce_plan plan = {.depart = turn};

    quiesce_run(&vm->quiesce, &plan, &on);
}

static void add_totals(struct profile_totals *sum, const struct profile_totals *more)
{
    for (unsigned reason = 0; reason < EXIT_REASONS; reason++)
        add(&sum->by_reason[reason], more->by_reason[reason]);
    for (unsigned kind = 0; kind < FAULT_KINDS; kind++)
        add(&sum->by_fault[kind], more->by_fault[kind]);
    add(&sum->resyncs, more->resyncs);
}

static void rank(struct profile_report *report, const struct profile_site *site)
{
    unsigned place = report->site_count;

    for (; place && report->hottest[place - 1].tally.count < site->tally.count; place--)
        if (place < PROFILE_HOTTEST)
            report->hottest[place] = report->hottest[place - 1];
    if (place < PROFILE_HOTTEST)
        report->hottest[place] = *site;
    report->site_count = MIN(report->site_count + 1, PROFILE_HOTTEST);
}

/* A site has the same place on every vCPU. The first that has it there speaks for all. */
static void rank_site(struct profile_report *report, const struct vm *vm, unsigned vcpu,
                      unsigned place)
{
    struct profile_site sum = vm->vcpus[vcpu]->profile.sites[place];

    for (unsigned other = 0; other < vm->config->cpus && sum.tally.count; other++) {
        const struct profile_site *site = &vm->vcpus[other]->profile.sites[place];

        if (other == vcpu || !site->tally.count || site->rip != sum.rip ||
            site->reason != sum.reason)
            continue;
        if (other < vcpu)
            return;
        add(&sum.tally, site->tally);
    }
    if (sum.tally.count)
        rank(report, &sum);
}

struct reading {
    struct vm *vm;
    struct profile_report *report;
};

static void add_up(void *argument)
{
    const struct reading *reading = argument;
    const struct vm *vm = reading->vm;

    *reading->report = (struct profile_report){.on = vm->vcpus[0]->profile.on};
    for_each_vcpu (i, vm) {
        add_totals(&reading->report->totals, &vm->vcpus[i]->profile.totals);
        for (unsigned place = 0; place < COUNT_OF(vm->vcpus[i]->profile.sites); place++)
            rank_site(reading->report, vm, i, place);
    }
}

void profile_read(struct vm *vm, struct profile_report *report)
{
    static const struct quiesce_plan plan = {.change = add_up};

    quiesce_run(&vm->quiesce, &plan, &(struct reading){vm, report});
}
