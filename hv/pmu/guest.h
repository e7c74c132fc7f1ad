/* The counters as a guest sees them: version 2 of Intel's architectural monitoring, or AMD's core
 * counters. Their registers exist only here, and every access to one exits. A counter that the
 * guest has enabled runs on the bank's counter of the same number. */
#pragma once

#include "pmu/bank.h"

struct guest_counters {
    struct bank *bank; /* NULL: the guest is offered none */
    u64 select[GENERAL_COUNTERS], value[ALL_COUNTERS];
    u64 fixed_control, global_control, global_status; /* Intel's */

    unsigned alarmed;   /* a bit for each counter that runs, and interrupts when it overflows */
    unsigned retiring;  /* and for each that counts instructions now */
    bool needs_guest;   /* another counts what only direct execution can show it */
    u64 leeway;         /* instructions that may be emulated before the alarms are too late */
    bool interrupt_due; /* the caller delivers it, and clears this */
};

/* As after a reset. The guest gets counters if the bank is fit for that. */
void guest_counters_reset(struct guest_counters *counters, struct bank *bank);

/* LEAF_INTEL_PMU, and whether to offer AMD's core counter extension. */
struct cpuid guest_counters_leaf(const struct guest_counters *counters);
bool guest_counters_are_extended(const struct guest_counters *counters);

bool guest_counters_own_msr(const struct guest_counters *counters, u32 msr);
u64 guest_counters_read_msr(struct guest_counters *counters, u32 msr);
/* False means #GP. */
bool guest_counters_write_msr(struct guest_counters *counters, u32 msr, u64 value);
bool guest_counters_rdpmc(struct guest_counters *counters, u32 index, u64 *value);

/* Counts instructions that the hypervisor has carried out for the guest. */
void guest_counters_retire(struct guest_counters *counters, u64 instructions, bool in_user_mode);
/* One of the bank's counters has interrupted. */
void guest_counters_alarm(struct guest_counters *counters);
