/* Inside the sampler. A meter measures one vCPU, on that vCPU's core, with up to three instruments:
 * the hardware counters, a watch in which paging events are intercepted, and the TLB probe. */
#pragma once

#include "lib/spinlock.h"
#include "mmu/probe.h"
#include "mmu/superpages.h"
#include "pmu/counters.h"
#include "sampler/core_speed.h"
#include "sampler/sampler.h"

/* The watch and the probe may each take one part in this many of the time. */
#define OVERHEAD_PART 1000

/* Guest faults, CR3 loads and invalidations under nested paging (watch.c). */
struct watch {
    struct timer timer;
    u64 in_period[WATCHED_EVENTS]; /* seen, or extrapolated while it was suspended */
    u64 in_span[WATCHED_EVENTS];   /* since it resumed, or the period began */
    u64 span_start, span_cycles;   /* in guest cycles */
    u64 extrapolated_until;        /* likewise */
    u64 batch;                     /* events since the cost was last reckoned */
    u64 batch_start;               /* by the TSC */
    u64 quickest;                  /* cycles from the exit to here, in this batch */
    bool was_suspended;
    bool is_keen;

    gpa_t fault_counter; /* the guest's own, if it has told us: the mask is then not 0 */
    u64 fault_counter_mask, fault_counter_last;
};

enum probe_step {
    STEP_RESTING,
    STEP_WARMING,
    STEP_MEASURING
};

#define RATE_CYCLES BIT(32)

/* Page walks without counters (walk_estimate.c). */
struct walk_estimate {
    struct timer timer;
    enum probe_step step;
    u64 warm_ns;    /* how long this program takes to fill a TLB */
    u64 step_start; /* in guest cycles */
    u64 warm_pages, warm_cycles;
    u64 cost, usual_cost;  /* of the probe in hand and of earlier ones, in cycles */
    u64 within_share_at;   /* the time at which the probes so far will be within their share */
    u64 probes, probed[3]; /* what the last three found: walks in RATE_CYCLES */
    u64 rate;              /* their median, or SAMPLE_UNKNOWN */
};

/* What the leader keeps to give a vCPU verdicts of its own (per_vcpu.c). */
struct judge {
    struct sample taken; /* from `collected`, at the end of the last period */
    struct policy policy;
    struct verdict verdict;
    unsigned calm_periods, patience;
    bool follows; /* it is in this mode for the others' sake */
};

struct meter {
    struct sampler *sampler;
    struct sampler_cpu *cpu;
    struct mmu_cpu *mmu_cpu;
    bool running;
    enum paging_mode mode;
    u64 generation; /* of the settings that it runs by */

    struct timer tick;
    bool is_glancing; /* that tick is within a period */
    u64 ticks;
    u64 events;              /* paging events in the last period */
    u64 base[SAMPLE_FIELDS]; /* the running totals when they were last collected */

    bool counting;
    bool probing; /* it is not counting, or the guest has left too few counters for the walks */
    struct core_speed speed;
    struct watch watch;
    struct walk_estimate estimate;
    struct superpage_survey survey;
    unsigned survey_age; /* in periods */

    struct spinlock lock; /* guards `collected`, which the leader empties */
    struct sample collected;
    struct judge judge;
} ALIGNED(64);

/* A VM's meters, and what they share. */
struct meters {
    u64 generation; /* changes only while quiesced */
    u64 epoch;      /* likewise: periods are counted from here */
    u64 period_start;
    u64 walk_price;
    bool tlb_holds_large_pages;
    bool outer_tables; /* another hypervisor's are on in both modes */
    u64 paused_at;     /* while `settings.paused` */
    struct probe probe;
    _Atomic u64 latest_rate; /* of any vCPU, for those that have not had the probe yet */
    struct meter meter[];    /* one for each vCPU */
};

/* What it costs to leave the guest and come back, in cycles; 0 before the first exit. */
static inline u64 meter_exit_price(const struct meter *meter)
{
    return meter->cpu->shortest_run == UINT64_MAX ? 0 : meter->cpu->shortest_run;
}

/* The guest's own cycles: the clock is read outside the entry and the exit. */
static inline u64 meter_guest_cycles(const struct meter *meter, u64 cycles, u64 exits)
{
    return cycles - MIN(exits * meter_exit_price(meter), cycles / 4 * 3);
}

void meter_start(struct meter *meter);
void meter_stop(struct meter *meter);
/* Adds what has happened since the last call to `collected`. */
void meter_collect(struct meter *meter);
/* After that: adds what superpages could cover in the program that is running. */
void meter_survey(struct meter *meter);
/* Empties `collected` into `sum`. Any core may call it. */
void meter_take(struct meter *meter, struct sample *sum);
/* Call first in each of the sampler's timers. */
void meter_own_exit(struct meter *meter);
/* A time a little after `ns` from now, out of step with anything periodic in the guest. */
u64 meter_later(u64 ns);

/* On the leader. `sum` is the whole VM's sample, just taken. */
void per_vcpu_start(struct sampler *sampler, const struct policy_settings *settings);
void per_vcpu_decide(struct sampler *sampler, const struct sample *sum);

void watch_start(struct meter *meter);
void watch_stop(struct meter *meter);
/* A keen watch takes the probe's share of the time too. That is worth it while walks are dense, as
 * only then may the events tip the balance. */
void watch_set_keen(struct meter *meter, bool keen);
void watch_collect(struct meter *meter, struct sample *part);

void walk_estimate_start(struct meter *meter);
/* The guest seems to be doing something else: probes soon, unless the probes are far over their
 * share. */
void walk_estimate_probe_soon(struct meter *meter);
/* Gives up the probe in hand, if there is one. */
void walk_estimate_cancel_probe(struct meter *meter);
void walk_estimate_stop(struct meter *meter);
/* SAMPLE_UNKNOWN until a probe has finished, and in a mode where none can be made. */
u64 walk_estimate_count(const struct meter *meter, u64 guest_cycles);

/* Cycles that the nested tables add to a walk on this machine (walk_price.c). */
u64 walk_price_measure(const struct mmu *mmu);
