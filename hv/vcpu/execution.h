/* A vCPU's choice between running its guest directly and in the translator. */
#pragma once

#include "translator/hybrid.h"
#include "translator/options.h"
#include "translator/translator.h"
#include "vendor/vendor.h"

enum turn {
    TURN_ENTER,
    TURN_STEP, /* enter for one instruction */
    TURN_TRANSLATE,
};

struct execution {
    enum execution_mode mode; /* what was asked for, as far as this machine allows */
    u64 direct_until;         /* a count of exits, before which no turn is execution_turn's */
    bool can_translate;
    enum turn next;
    u32 refused_event;  /* the one that the processor is to deliver in that turn */
    bool hides_syscall; /* so that SYSCALL exits, as #UD */
    bool has_fault;     /* the guest is handling a page fault at `fault` */
    gva_t fault;
    u64 gap;                  /* instructions translated since the last exit, real or saved */
    u64 translating_before;   /* `translator.translating_ticks` then */
    u64 stepped_at, step_row; /* the count of translated instructions then; steps close together */
    struct translator translator;
    struct hybrid hybrid;
};

struct vcpu;

/* ---- execution.c ---- */

/* Refuses EXECUTION_TRANSLATED on the few processors that cannot run it safely. */
bool execution_check(enum execution_mode mode, struct error *error);
/* As the vCPU begins, once it could be entered. */
void execution_measure(struct vcpu *vcpu);
/* Takes on the group's mode. The controls must then be loaded. */
void execution_configure(struct vcpu *vcpu);
void execution_add_controls(const struct execution *execution, struct controls *controls);
/* A turn of the run loop. */
void execution_turn(struct vcpu *vcpu);

/* ---- call_out.c ---- */

/* The exit that the decoded instruction would cause if it were intercepted, with `cpu.exit` filled
 * in; or EXIT_UNKNOWN if it has no handler that translated code can use. */
enum exit_reason call_out_as_exit(struct vcpu *vcpu);
/* Carries out one that never exits. False: the processor must. */
bool call_out_execute(struct vcpu *vcpu);
