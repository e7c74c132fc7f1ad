/* A virtual machine. Its leader, the core of vCPU 0, alone starts, stops and quiesces it; the
 * functions here run on the leader unless they say otherwise. */
#pragma once

#include "config/config.h"
#include "dev/overlay.h"
#include "host/placement.h"
#include "vm/inspect.h"

enum vm_state {
    VM_STOPPED,
    VM_STARTING,
    VM_RUNNING,
    VM_PAUSED,
    VM_STOPPING,
    VM_CRASHED, /* stopped, by a crash */
};

const char *vm_state_name(enum vm_state state);

/* These last across restarts. */
struct vm_settings {
    enum paging_choice choice;
    enum paging_mode held; /* the mode before `auto`: where it begins, and what `restore` gives */
    enum paging_scope scope;
    enum execution_mode execution;
    struct policy_settings policy;
    u64 flip_ns, bounce_ns; /* 0: off */
    u64 flip_exits;         /* in the place of `flip_ns`: a count of vCPU 0's exits */
    bool flip_vcpus;        /* a flip changes one vCPU's mode */
    bool trace;
    bool trace_vcpus; /* where each vCPU has a sample, those in the place of their sum */
};

/* Where a VM reports. `vm` is its index. Any core may call these, and none may block. */
struct vm_listener {
    void (*guest_output)(unsigned vm, u8 byte);
    bool (*has_room)(unsigned vm); /* whether the UART should call its transmitter empty */
    void (*switched)(unsigned vm, const struct switch_record *record);
    void (*sampled)(unsigned vm, const struct sample *sample, const struct verdict *verdict);
    /* `detail` says what went wrong, in any number of lines, or is NULL. */
    void (*stopped)(unsigned vm, enum stop_reason reason, u32 code, const char *detail);
    /* What the user should know though no command asked for it: a failed autostart, say. */
    void (*notice)(unsigned vm, const char *text, ...) PRINTF(2, 3);
};

/* The timer of `flip` or `bounce`. */
struct stress_timer {
    struct timer timer;
    u64 slack_ns;  /* added to the period while the guest gets nowhere */
    u64 signature; /* of vCPU 0's registers when it last expired */
};

struct superpage_timer {
    struct timer timer;
    u64 restore_at; /* no region is brought home before then, unless there is a hurry */
};

struct vm {
    /* Fixed at boot. */
    unsigned index;
    const struct vm_config *config;
    const struct vm_listener *listener;
    unsigned cores[MAX_VCPUS];
    struct placement placement;
    struct guest_file builtin_kernel; /* in the place of a file, if it has data */

    /* Only the leader changes these, under `lock`, so that core 0 may read them under it. */
    struct spinlock lock;
    enum vm_state state;
    u64 shadowed;          /* the set of vCPUs that are in shadow mode */
    enum paging_mode mode; /* the prevailing one */
    struct vm_settings settings;

    /* From vm_build until the VM has stopped. The MMU's mode changes only while quiesced. */
    struct mmu mmu;
    struct sampler sampler;
    struct vcpu_group group;

    /* The vCPUs' cores use these to report to the leader. */
    _Atomic unsigned beginning, living; /* vCPUs that have yet to begin, and to finish */
    atomic_bool failed;                 /* to begin; `failure` says why */
    struct error failure;
    struct work launch, begun, ended, finished;

    struct stats stats; /* any of its cores, under its own lock */

    /* The leader's alone. */
    struct request *waiting;  /* the start or stop in progress, if the console asked for it */
    struct request *deferred; /* came during a start or stop */
    struct stress_timer flip, bounce;
    u64 flip_at;      /* vCPU 0's count of exits at the next flip, if it goes by them */
    u64 flip_random;  /* chooses the vCPU to flip */
    u64 paused_ticks; /* of the TSC, in the last pause; the vCPUs read it as they resume */
    struct timer audit;
    struct superpage_timer superpages;
    struct overlay kept_disk;  /* with `keep_disk`, from the first start on */
    struct vm_dump last_state; /* when it last stopped or was inspected */
};

static inline struct vm *vm_of(struct vcpu_group *group)
{
    return container_of(group, struct vm, group);
}

#define for_each_vcpu(i, vm) for (unsigned(i) = 0; (i) < (vm)->config->cpus; (i)++)

extern struct vm *vms;

/* As a set. */
static inline u64 vm_all_vcpus(const struct vm *vm)
{
    return BITS(vm->config->cpus - 1, 0);
}

static inline u64 vm_vcpus_in(const struct vm *vm, enum paging_mode mode)
{
    return mode == MODE_SHADOW ? vm->shadowed : vm_all_vcpus(vm) & ~vm->shadowed;
}

static inline bool vm_is_up(const struct vm *vm)
{
    return vm->state == VM_RUNNING || vm->state == VM_PAUSED;
}

static inline bool vm_flips(const struct vm_settings *settings)
{
    return settings->flip_ns || settings->flip_exits;
}

/* ---- build.c; on any core, while the VM is stopped ---- */

/* Whether this machine can run the VM as configured, and has its files. */
bool vm_check(const struct vm *vm, struct error *error);
/* Takes cores and memory, and loads the guest. On failure it holds nothing. */
bool vm_build(struct vm *vm, struct error *error);
void vm_dismantle(struct vm *vm);

/* ---- vm.c ---- */

/* At boot. */
void vm_init(struct vm *vm, unsigned index, const struct vm_config *config,
             const struct vm_listener *listener);
/* Runs a VM that has been built; at boot, core 0 calls it.
 * This and vm_stop return at once, and request_settled follows when all is done. */
void vm_launch(struct vm *vm);
void vm_stop(struct vm *vm);
void vm_pause(struct vm *vm);
void vm_resume(struct vm *vm);
/* What every core does for good: runs the vCPU that it is given, and otherwise idles. */
_Noreturn void vm_serve_core(void);

/* ---- switch.c ---- */

/* Stops all vCPUs, puts those in the set `cpus` in the mode `to`, and lets them go on. */
const struct switch_record *switch_to(struct vm *vm, u64 cpus, enum paging_mode to,
                                      const char *reason);

/* ---- mode.c ---- */

extern const struct sampler_ops mode_sampler_ops;

enum paging_mode mode_at_start(const struct vm_settings *settings);
struct sampler_settings mode_sampler_settings(const struct vm *vm);
/* Tells the listener if the policy will never leave nested paging on this machine. */
void mode_warn_if_always_nested(const struct vm *vm);
/* Gives the VM new settings, which take effect at once if it is up. `afresh`: the policy forgets
 * its history. */
void mode_configure(struct vm *vm, const struct vm_settings *settings, bool afresh);
/* Switches to the mode that the settings hold, unless they leave it to the policy. */
void mode_hold(struct vm *vm);

/* ---- superpages.c ---- */

/* Once the vCPUs exist, and after each switch. The timer stops when it has nothing to do. */
void superpages_wake(struct vm *vm);

/* ---- stress.c ---- */

/* Once the vCPUs exist and before they run; and before they stop. */
void stress_begin(struct vm *vm);
void stress_end(struct vm *vm);
/* After the settings have changed from `old`. */
void stress_configure(struct vm *vm, const struct vm_settings *old);
/* After each exit of vCPU 0, while it is VCPU_COUNTED. */
void stress_count_exit(struct vcpu_group *group);

/* ---- request.c ---- */

/* A start or a stop is over. `error` is NULL unless the start failed. */
void request_settled(struct vm *vm, const struct error *error);
