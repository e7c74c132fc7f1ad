/* A VM's figures: the leader's record of its switches, and sums of its vCPUs' counters. */
#pragma once

#include "lib/histogram.h"
#include "mmu/superpages.h"
#include "policy/policy.h"
#include "vcpu/vcpu.h"

struct vm;

#define REGION_BOUNDS 32

struct region_bounds {
    u64 begin, end;
};

/* The guest's marks. Those that nest or overlap make one region. */
struct region_marks {
    u64 count, open, stray_ends;
    struct region_bounds bounds[REGION_BOUNDS]; /* the last also spans all later regions */
};

/* Since the VM last started, or `stats reset`. A stopped VM keeps its last figures. */
struct vm_stats {
    enum paging_mode mode;
    u64 shadowed; /* the set of vCPUs in that mode, if it is shadow */
    u64 switches;
    u64 exit_price; /* the TSC's cycles for the shortest entry and exit; 0 if none was timed */
    u64 time_ns[PAGING_MODES];          /* the mean over the vCPUs */
    u64 pause_median_ns, pause_max_ns;  /* 0 before the first switch; the median is within 2% */
    struct region_marks marks;          /* only in the figures of the regions */
    struct superpage_status superpages; /* now; zeros once it has stopped */

    /* From here on, nothing but 64-bit counters that are summed over the vCPUs. */
    u64 exits;
    u64 sampling_exits; /* those of `exits` that only the sampler caused */
    u64 exits_by_reason[EXIT_REASONS];
    u64 flipped_during[FLIP_CASES];
    struct vcpu_spent spent;
    struct mmu_counters mmu;
    struct emul_counters emul;
};

#define SWITCH_HISTORY 8

struct switch_record {
    u64 time, pause_ns;
    u64 vcpus;                       /* the set that it moved; 0: the whole VM */
    enum paging_mode to, prevailing; /* for those, and then for the VM */
    char reason[VERDICT_REASON_SIZE];
};

/* The figures for some stretches of a VM's time. Its counters are subtracted from `totals` where a
 * stretch begins and added where it ends, which leaves what lay between. */
struct ledger {
    struct vm_stats totals;
    struct histogram pauses;
};

struct stats {
    struct spinlock lock;
    u64 since;             /* the time up to which the ledgers have been counted */
    struct ledger whole;   /* one stretch, which has not ended */
    struct ledger regions; /* those that the guest has marked (docs/processor.md) */

    /* Only the leader changes these. */
    struct vm_stats counters; /* as last summed; all that is left once the VM has stopped */
    u64 history_count;
    struct switch_record history[SWITCH_HISTORY];
};

/* On the core of the vCPU that made the mark. */
void stats_mark_region(struct vcpu_group *group, bool begins);

/* The rest are on the leader. */
void stats_begin(struct vm *vm);
/* Brings the figures up to date. Call it before the VM's state changes. */
void stats_update(struct vm *vm);
/* Before `vm->shadowed` changes. The caller fills in the record's modes. */
struct switch_record *stats_note_switch(struct vm *vm, const char *reason, u64 pause_ns);
/* Of the whole, or of the regions alone. One that is open counts up to now. */
void stats_read(struct vm *vm, bool regions, struct vm_stats *result);
/* Follows a stats_read, so that nothing falls between the two. Forgets even an open region. */
void stats_reset(struct vm *vm);
