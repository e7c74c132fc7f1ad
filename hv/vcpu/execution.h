/* A vCPU's choice between running its guest directly and in the translator. */
#pragma once

#include "translator/handover.h"
#include "translator/hybrid.h"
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
    enum turn next;
    u32 refused_event;  /* the one that the processor is to deliver in that turn */
    bool hides_syscall; /* so that SYSCALL exits, as #UD */
    bool has_fault;     /* the guest is handling a page fault at `fault` */
    gva_t fault;
    u64 gap;                /* instructions translated since the last exit, real or saved */
    u64 translating_before; /* `translator.translating_ticks` then */
    struct step_row steps;
    struct translator translator;
    struct hybrid hybrid;
};

struct vcpu;

/* As the vCPU begins, once it could be entered. */
void execution_measure(struct vcpu *vcpu);
/* Takes on the group's mode. The controls must then be loaded. */
void execution_configure(struct vcpu *vcpu);
void execution_add_controls(const struct execution *execution, struct controls *controls);
/* A turn of the run loop. */
void execution_turn(struct vcpu *vcpu);
