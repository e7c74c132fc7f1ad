/* All that the console asks of the VMs. Core 0 calls it; nothing here blocks.
 * A VM is named by its index in the configuration. */
#pragma once

#include "vm/vm.h"

/* ---- Answered at once ---- */

struct vm_status {
    enum vm_state state;
    enum paging_mode mode; /* of a stopped VM: the one that it would start in */
    struct vm_settings settings;
    unsigned cpus;
    const unsigned *cores;
    u64 shadowed; /* the set of vCPUs in shadow mode */
};

void vm_read_status(unsigned index, struct vm_status *status);

/* Types all of the bytes on the guest's serial port, or none if it lacks room or is not up. */
bool vm_send(unsigned index, const void *bytes, size_t size);

/* The sum over the vCPUs of a VM that is up. Any core may ask. */
u64 vm_exits_so_far(unsigned index);

/* ---- Requests ---- */

/* The comments name the arguments, and after the arrow the result. */
enum request_kind {
    REQUEST_START,
    REQUEST_STOP, /* completes after the listener's `stopped` */
    REQUEST_PAUSE,
    REQUEST_RESUME,
    REQUEST_PAGING, /* choice */
    REQUEST_RESTORE,
    REQUEST_SCOPE,     /* scope */
    REQUEST_EXECUTION, /* execution */
    REQUEST_POLICY,    /* policy */
    REQUEST_FLIP,      /* period_ns or period_exits; neither for off; by_vcpu */
    REQUEST_BOUNCE,    /* period_ns, or 0 for off */
    REQUEST_TRACE,     /* on, by_vcpu */
    REQUEST_STATS,     /* reset or region -> stats, as they were before the reset */
    REQUEST_PROFILE,   /* on, if `turn` -> profile */
    REQUEST_TRANSLATE, /* vcpu, address -> translation */
    REQUEST_REGS,      /* vcpu -> regs */
    REQUEST_DUMP,      /* -> dump */
    REQUEST_NMI,       /* vcpu */
    REQUEST_DISK,      /* address -> change */
    REQUEST_KINDS,
};

/* Too large for a stack. */
struct request {
    enum request_kind kind;
    unsigned vm;
    void (*done)(struct request *request); /* runs on the submitting core, from a later core_poll */

    enum paging_choice choice;
    enum paging_scope scope;
    enum execution_mode execution;
    struct policy_settings policy;
    u64 period_ns, period_exits, address;
    unsigned vcpu;
    bool on, by_vcpu, turn, reset, region;

    bool ok;
    struct error error;
    union {
        struct vm_stats stats;
        struct profile_report profile;
        struct mmu_inspection translation;
        struct vcpu_snapshot regs;
        struct vm_dump dump;
        struct overlay_change change;
    };

    /* Private; zero before the first use. */
    unsigned core; /* that submitted it */
    struct work work;
    struct timer watchdog;
};

/* One at a time for each VM. Every request completes, unless a core is stuck; that is a panic which
 * names the core. */
void request_submit(struct request *request);
