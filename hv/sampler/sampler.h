/* The sampler: measures a VM once a period, asks its policy, and tells the VM the verdict.
 *
 * Each vCPU measures itself, from timers on its own core. The leader, vCPU 0, adds the parts up.
 * Nothing runs unless the policy decides or somebody traces. */
#pragma once

#include "host/clock.h"
#include "host/timer.h"
#include "mmu/mmu.h"
#include "policy/policy.h"

struct bank;
struct meter;
struct sampler;
struct sampler_cpu;

/* What the sampler needs from the VM. None is called while the vCPU is in its guest. */
struct sampler_ops {
    /* On the vCPU's core: `watching` or the bank changed; derive the controls again. */
    void (*update_controls)(struct sampler_cpu *cpu);
    /* On the vCPU's core: brings the MMU's view of the guest's paging registers up to date, and
     * returns whether the guest is at CPL 3. */
    bool (*observe)(struct sampler_cpu *cpu);
    /* On the leader, from a timer: once a period, and for each vCPU too if `per_vcpu`. Print the
     * sample if tracing. */
    void (*sampled)(struct sampler *sampler, const struct sample *sample,
                    const struct verdict *verdict);
    /* After that. If the policy decides, switch the set of vCPUs to `verdict->mode`. */
    void (*move)(struct sampler *sampler, u64 cpus, const struct verdict *verdict);
};

struct sampler_settings {
    u64 period_ns;
    struct policy_settings policy;
    bool deciding; /* paging = auto */
    bool per_vcpu; /* each has its own verdict */
    bool tracing;
    bool paused; /* the VM is: the period in hand goes on when it resumes */
};

/* Why a vCPU left its guest, as far as the sampler cares. */
enum exit_kind {
    EXIT_KIND_ORDINARY,
    EXIT_KIND_PAGING,   /* nested paging would not have had this exit */
    EXIT_KIND_SAMPLING, /* made only to be counted */
    EXIT_KINDS
};

enum watched_event {
    WATCHED_FAULT,
    WATCHED_CR3_LOAD,
    WATCHED_INVALIDATION, /* INVLPG or INVPCID */
    WATCHED_EVENTS
};

/* Part of a vCPU; only its own core touches it. */
struct sampler_cpu {
    /* Under nested paging, intercept #PF, MOV to CR3, INVLPG and INVPCID; report each with
     * sampler_saw, and then give it its usual effect. */
    bool watching;
    struct bank *bank; /* the core's counters, which the vCPU provides */
    /* If not NULL, called round each entry, for counters that would count the host too. */
    void (*gate)(struct meter *meter, bool entering);

    enum exit_kind kind_of_paging; /* ordinary, under nested paging */

    /* Running totals, in TSC cycles. */
    enum exit_kind kind; /* of the exit in hand */
    u64 edge;            /* the TSC at the latest entry or exit */
    u64 guest_cycles;
    u64 shortest_run; /* from an entry to its exit */
    struct {
        u64 exits, cycles;
    } spent[EXIT_KINDS]; /* ordinary cycles include time halted */

    struct meter *meter;
};

/* Part of a VM; only the leader touches it. */
struct sampler {
    const struct sampler_ops *ops;
    struct mmu *mmu;
    struct sampler_settings settings;
    struct policy policy;
    struct meters *meters;
    s64 funds; /* from the verdicts since all vCPUs were nested, less what the VM has spent */
};

/* ---- On the leader, while no vCPU runs ---- */

/* After mmu_create. */
bool sampler_create(struct sampler *sampler, const struct sampler_ops *ops, struct mmu *mmu,
                    struct error *error);
/* After mmu_add_cpu. */
void sampler_add_cpu(struct sampler *sampler, struct sampler_cpu *cpu, unsigned index);
/* At the start, and QUIESCED whenever a setting changes; sampler_cpu_attach must follow on every
 * vCPU. The policy starts afresh if `afresh` (`paging VM auto`, `policy VM ...`). */
void sampler_configure(struct sampler *sampler, const struct sampler_settings *settings,
                       bool afresh);
/* For the user: why the policy in force will never leave nested paging on this machine, or NULL. */
const char *sampler_why_always_nested(const struct sampler *sampler);
/* Whether the mode is up to a policy that prices each period, and gives `funds`. */
bool sampler_weighs_costs(const struct sampler *sampler);
/* After every sampler_cpu_detach, and before mmu_destroy. Safe on a zeroed sampler, and after a
 * failed sampler_create. */
void sampler_destroy(struct sampler *sampler);

/* ---- On each vCPU's own core ---- */

/* At the start, and on leaving a quiesce that switched or configured: after mmu_attach. */
void sampler_cpu_attach(struct sampler_cpu *cpu);
/* When the VM stops, for any reason: cancels the timers and stops the counters. */
void sampler_cpu_detach(struct sampler_cpu *cpu);

/* As close round the entry as can be. */
static inline void sampler_enter_guest(struct sampler_cpu *cpu)
{
    if (unlikely(cpu->gate))
        cpu->gate(cpu->meter, true);

    u64 now = clock_tsc();

    cpu->spent[cpu->kind].exits++;
    cpu->spent[cpu->kind].cycles += now - cpu->edge;
    cpu->kind = EXIT_KIND_ORDINARY;
    cpu->edge = now;
}

static inline void sampler_leave_guest(struct sampler_cpu *cpu)
{
    u64 now = clock_tsc(), run = now - cpu->edge;

    if (unlikely(run < cpu->shortest_run))
        cpu->shortest_run = run;
    cpu->guest_cycles += run;
    cpu->edge = now;
    if (unlikely(cpu->gate))
        cpu->gate(cpu->meter, false);
}

/* Up to `cycles` of the exit in hand went on the guest's own work. Returns how many count so. */
static inline u64 sampler_add_guest_time(struct sampler_cpu *cpu, u64 cycles)
{
    u64 passed = clock_tsc() - cpu->edge;

    cycles = MIN(cycles, passed);
    cpu->guest_cycles += cycles;
    cpu->edge += cycles;
    return cycles;
}

/* This exit is one of those that shadow paging adds: a #PF other than MMIO, a use of CR3, a write
 * to CR0 or CR4, INVLPG or INVPCID. */
static inline void sampler_paging_exit(struct sampler_cpu *cpu)
{
    cpu->kind = cpu->kind_of_paging;
}

/* While `watching`. */
void sampler_saw(struct sampler_cpu *cpu, enum watched_event event);

/* In the place of sampler_paging_exit, for an exit that the watch can cause too. */
static inline void sampler_paging_event(struct sampler_cpu *cpu, enum watched_event event)
{
    if (unlikely(cpu->watching))
        sampler_saw(cpu, event);
    else
        sampler_paging_exit(cpu);
}

/* VMCALL or VMMCALL at CPL 0 with RAX = this: RBX is the guest-physical address of the calling
 * vCPU's count of page faults, and RCX its size, 4 or 8; size 0 withdraws it. RAX gets 0, or -1 if
 * sampler_set_fault_counter returns false. Outside 64-bit mode RDX:RBX is the address. */
#define HYPERCALL_FAULT_COUNTER 0x50460001
bool sampler_set_fault_counter(struct sampler_cpu *cpu, gpa_t gpa, u64 size);
