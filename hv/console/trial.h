/* A trial has a guest check something under some paging, by the requests that a user would make.
 * `selftest` and `qualify` are lists of them.
 *
 * The guest judges, in lines: "FAIL ..." for each failure, "UNIT NAME VALUE" for each figure, and
 * at the end "nano: done" or "qualify: done" with how many checks passed, failed and were skipped.
 */
#pragma once

#include "console/call.h"

#define TRIAL_PROBLEMS 3
#define TRIAL_FIGURES  16
#define TRIAL_VM       "qualify" /* the configuration's VM for the trials of Linux */

enum trial_guest {
    TRIAL_NANO,       /* boots the built-in guest with `words` as its command line */
    TRIAL_LINUX_BOOT, /* boots TRIAL_VM, and leaves it at its shell */
    TRIAL_LINUX,      /* types `words` at that shell */
};

struct trial {
    const char *name;
    enum trial_guest guest;
    const char *words;
    enum paging_choice paging;
    u64 flip_ns, flip_exits;
};

struct figure {
    char unit[8], name[32], value[24];
};

struct trial_result {
    struct error refusal; /* has a code if the guest could not be run at all */
    bool finished;        /* the guest got to its end */
    u64 passed, failed, skipped;
    u64 exits, switches, time_ns, pause_median_ns, pause_max_ns;
    unsigned problem_count, figure_count;
    char problems[TRIAL_PROBLEMS][400];
    struct figure figures[TRIAL_FIGURES];
};

/* The index of TRIAL_VM, or the number of VMs if there is none. */
unsigned trial_linux_vm(const struct config *config);

/* trial_vm.c: makes VM `index`, the one after the configuration's last, ready to run the built-in
 * guest with `cmdline`, on cores that are free now. */
bool trial_prepare_vm(unsigned index, const char *cmdline, struct error *error);

/* Calls `then` on the console's core when `result` is complete; for a refusal, maybe at once. */
void trial_run(struct call *call, const struct trial *trial, struct trial_result *result,
               void (*then)(struct call *call));

void trial_add_figure(struct trial_result *result, const char *unit, const char *name, u64 value);
