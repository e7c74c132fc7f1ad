/* A virtual processor, and the group that a VM's vCPUs form. A function that takes a vcpu runs on
 * that vCPU's own core, outside the guest, unless it says otherwise. */
#pragma once

#include "dev/board.h"
#include "host/quiesce.h"
#include "loader/loader.h"
#include "pmu/guest.h"
#include "sampler/sampler.h"
#include "vcpu/execution.h"
#include "vcpu/flip_cases.h"
#include "vcpu/msr.h"
#include "vcpu/profile.h"
#include "vcpu/pvclock.h"
#include "vendor/vendor.h"

/* In vcpu.shared.requests: why the run loop must leave its fast path. */
enum vcpu_request {
    VCPU_QUIESCE = QUIESCE_REQUEST,
    VCPU_HALTED = 1 << 1,
    VCPU_AWAITS_STARTUP = 1 << 2,
    VCPU_PAUSED = 1 << 3,
    VCPU_ENDED = 1 << 4,   /* the guest has ended; the leader will stop the VM */
    VCPU_LEAVE = 1 << 5,   /* return from vcpu_run */
    VCPU_COUNTED = 1 << 6, /* `counted_exit` is to follow each of its exits */
};

#define VCPU_HELD (VCPU_PAUSED | VCPU_ENDED)
#define VCPU_IDLE (VCPU_HALTED | VCPU_AWAITS_STARTUP)

#define CRASH_DETAIL_SIZE 2000
#define EXIT_HISTORY      16

enum stop_reason {
    STOP_POWEROFF,
    STOP_EXIT,
    STOP_REBOOT,
    STOP_HALT,
    STOP_COMMAND,
    STOP_CRASH,
};

struct vcpu_group;

/* All that a vCPU asks of its VM. Each is called on the vCPU's core. */
struct vcpu_ops {
    void (*ended)(struct vcpu_group *group);        /* once, when `ending` has been claimed */
    void (*counted_exit)(struct vcpu_group *group); /* after each exit while VCPU_COUNTED */
    void (*marked)(struct vcpu_group *group, bool begins); /* a region of interest */
};

/* Why a VM stops. Whoever sets `claimed` first writes the rest. */
struct ending {
    atomic_bool claimed;
    enum stop_reason reason;
    u32 code;
    char detail[CRASH_DETAIL_SIZE];
};

/* What a VM's vCPUs have in common. */
struct vcpu_group {
    /* The VM sets these before any vCPU begins. */
    const struct vcpu_ops *ops;
    const char *name;
    unsigned count;
    struct vcpu *vcpus[MAX_VCPUS];
    struct board *board;
    const struct sampler *sampler;
    enum execution_mode execution; /* and again while they are quiesced */
    struct entry_state entry;      /* of vCPU 0 */
    u64 first_tsc;                 /* the host's TSC when the guest's was 0 */

    /* Every vCPU changes these, each by a protocol of its own. */
    struct quiesce quiesce;
    struct ending ending;
    struct spinlock sleep_lock;
    _Atomic u64 region_edges; /* crossed so far; odd inside a region of interest */
};

/* The part of a vCPU that other cores work on. */
struct vcpu_shared {
    _Atomic unsigned requests; /* any core adds and withdraws them */
    unsigned woken_by;         /* see sleep.c; under `sleep_lock` */
};

/* Where the TSC's cycles go while the VM is traced. An exit lasts until the next entry. */
struct vcpu_spent {
    u64 guest_cycles; /* with the processor's own entries and exits */
    struct tally exits[EXIT_REASONS];
    struct tally sampling[EXIT_REASONS]; /* these are not among `exits` */
};

/* Only the vCPU's own core writes these, and they only grow, so any core may read them. */
struct vcpu_counts {
    u64 exits;
    u64 exits_by_reason[EXIT_REASONS];
    u64 flipped_during[FLIP_CASES];
    struct vcpu_spent spent;
};

struct exit_record {
    u64 rip;
    u64 reason; /* an exit_reason */
};

struct vcpu {
    struct guest_cpu cpu; /* all that the vendor sees */
    struct vcpu_shared shared;
    struct vcpu_counts counts;

    /* Fixed by vcpu_create. */
    struct vcpu_group *group;
    unsigned index, core;

    /* Its part of each module below, which that module owns. */
    struct board_cpu *board;
    struct mmu_cpu mmu;
    struct sampler_cpu sampler;
    struct emul emul;

    /* The rest is its own core's alone. The leader reads `profile` only while it is quiesced. */
    bool sampled;    /* its time in and out of the guest is being measured */
    bool traced;     /* and added to `counts.spent` */
    u64 observed_at; /* `counts.exits` when the paging registers were last read */
    u64 mmio_at;     /* and at the last MMIO */
    u64 tsc_offset;
    struct exit_record history[EXIT_HISTORY];
    struct execution execution;
    struct timer merge;    /* for mmu_merge_nested */
    struct timer catch_up; /* for mmu_catch_up */
    struct msrs msrs;
    struct pvclock pvclock;
    struct profile profile;
    struct guest_counters counters;
    struct bank bank;
    struct work counter_alarm;
};

/* Any core may call these two. */
static inline void vcpu_request(struct vcpu *vcpu, unsigned requests)
{
    atomic_fetch_or(&vcpu->shared.requests, requests);
}

static inline void vcpu_withdraw(struct vcpu *vcpu, unsigned requests)
{
    atomic_fetch_and(&vcpu->shared.requests, ~requests);
}

static inline bool vcpu_has_requests_or_signals(struct vcpu *vcpu)
{
    return atomic_load(&vcpu->shared.requests) | atomic_load(&vcpu->board->signals);
}

static inline u64 vcpu_tsc(const struct vcpu *vcpu)
{
    return clock_tsc() + vcpu->tsc_offset;
}

/* ---- vcpu.c ---- */

/* On any core: adds the next vCPU to the group, paused. Even after a failure it may be there. */
bool vcpu_create(struct vcpu_group *group, unsigned index, unsigned core, struct mmu *mmu,
                 struct error *error);
/* On any core, after mmu_destroy. */
void vcpu_destroy(struct vcpu *vcpu);
/* Before and after vcpu_run. */
bool vcpu_begin(struct vcpu *vcpu, struct error *error);
void vcpu_finish(struct vcpu *vcpu);
/* Puts an application processor in real mode at the page `vector`, as INIT and a SIPI do. */
void vcpu_reset(struct vcpu *vcpu, u8 vector);
void vcpu_shift_tsc(struct vcpu *vcpu, u64 ticks);
bool vcpu_in_64_bit_mode(struct vcpu *vcpu);

/* ---- run.c ---- */

/* Runs the guest until VCPU_LEAVE. */
void vcpu_run(struct vcpu *vcpu);
/* The two halves of a direct turn of it. `duties` are as from mmu_enter_guest. */
enum exit_reason vcpu_enter(struct vcpu *vcpu, unsigned duties);
void vcpu_dispatch(struct vcpu *vcpu, enum exit_reason reason);
/* Only the handler, with no profile and no poll. */
void vcpu_handle_exit(struct vcpu *vcpu, enum exit_reason reason);

/* As in `stats`: "page_fault". */
const char *exit_reason_name(enum exit_reason reason);

/* ---- sleep.c ---- */

/* In the place of core_sleep, while it is halted or waits for a SIPI. */
void vcpu_sleep(struct vcpu *vcpu);

/* ---- ending.c ---- */

/* On any core. False if there is a reason already. */
bool ending_claim(struct ending *ending, enum stop_reason reason, u32 code);
/* The guest has ended, and this vCPU will not enter it again. */
void vcpu_end(struct vcpu *vcpu, enum stop_reason reason, u32 code);
void vcpu_crash(struct vcpu *vcpu, const char *text, ...) PRINTF(2, 3);
void vcpu_crash_table_not_ram(struct vcpu *vcpu, gpa_t gpa);

/* ---- paging.c ---- */

/* Brings the guest's CR0, CR3, CR4 and EFER up to date, and with them the MMU. */
const struct paging_state *vcpu_paging(struct vcpu *vcpu);
/* Gives the processor the controls that follow from the vCPU's state and the VM's mode. */
void vcpu_load_controls(struct vcpu *vcpu);
/* After the VM's sampler and mode of execution have been configured. */
void vcpu_attach_sampler(struct vcpu *vcpu);
/* After a switch, which may have made it the vCPU that calls mmu_catch_up. */
void vcpu_schedule_catch_up(struct vcpu *vcpu);
/* As the vCPU begins. */
void vcpu_schedule_merges(struct vcpu *vcpu);
/* Starts the vCPU afresh in its present mode. */
void vcpu_attach(struct vcpu *vcpu, struct paging_state state);

/* Call before using the MMU or the emulator. */
static inline void vcpu_prepare_mmu(struct vcpu *vcpu)
{
    if (!mmu_traps_paging(&vcpu->mmu))
        vcpu_paging(vcpu);
}
