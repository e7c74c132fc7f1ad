/* A virtual processor. Only its own core touches it, but for the fields marked otherwise. */
#pragma once

#include "control.h"
#include "dev/board.h"
#include "loader/loader.h"
#include "vendor.h"

struct vm;

/* In vcpu.requests: why the run loop must leave its fast path. */
enum vcpu_request {
    VCPU_QUIESCE = 1 << 0, /* the leader waits for this vCPU */
    VCPU_POLL = 1 << 1,    /* call core_poll */
    VCPU_HALTED = 1 << 2,
    VCPU_AWAITS_STARTUP = 1 << 3,
    VCPU_PAUSED = 1 << 4,
    VCPU_ENDED = 1 << 5, /* the guest has ended; the leader will stop the VM */
    VCPU_LEAVE = 1 << 6, /* return from vcpu_run */
};

/* MSRs that exist only in software. */
struct vcpu_msrs {
    u64 pat, misc_enable, tsc_adjust, mcg_status, mtrr_default, pvclock, pvclock_wall;
    u64 mtrr_fixed[11], mtrr_variable[16];
};

struct vcpu {
    struct registers registers; /* first, for the vendors' entry code */
    void *hardware;             /* the vendor's own */
    struct vcpu_exit exit;
    struct event event; /* delivered at the next entry */
    unsigned blocking, windows;
    _Atomic unsigned requests; /* any core adds to them */
    struct board_cpu *board;
    u64 exits, observed_at; /* `observed_at` is `exits` when the paging registers were read */
    u64 exits_by_reason[EXIT_REASONS]; /* the leader reads these */
    struct exit_record history[EXIT_HISTORY];

    struct mmu_cpu mmu; /* `mmu.walker.state` is the guest's CR0, CR3, CR4 and EFER */
    struct emul emul;
    struct controls controls;

    struct vm *vm;
    unsigned index, core;
    u64 tsc_offset, xcr0;
    struct vcpu_msrs msrs;
};

static inline void vcpu_request(struct vcpu *vcpu, unsigned requests)
{
    atomic_fetch_or(&vcpu->requests, requests);
}

static inline void vcpu_withdraw(struct vcpu *vcpu, unsigned requests)
{
    atomic_fetch_and(&vcpu->requests, ~requests);
}

/* Runs the guest until VCPU_LEAVE. */
void vcpu_run(struct vcpu *vcpu);
