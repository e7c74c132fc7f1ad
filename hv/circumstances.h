/* What a vCPU was in the middle of when a switch came. `stats` counts these, so that a stress run
 * can show which awkward cases it has really met. Several may hold at once. */
#pragma once

#include "lib/types.h"

enum circumstance {
    DURING_MMIO,      /* its last exit was for one */
    DURING_EXCEPTION, /* these three: the event is on its way, and the next entry delivers it */
    DURING_INTERRUPT,
    DURING_NMI,
    DURING_INTERRUPT_SHADOW,
    DURING_STRING, /* at a REP instruction that has more to do */
    DURING_HALT,
    DURING_SIPI_WAIT,
    DURING_INTERRUPTS_OFF, /* it spins with them off, and causes no exit of its own */
    CIRCUMSTANCES,
};

static inline const char *circumstance_name(enum circumstance circumstance)
{
    static const char *const names[CIRCUMSTANCES] = {"mmio", "exception",        "interrupt",
                                                     "nmi",  "interrupt_shadow", "string",
                                                     "halt", "sipi_wait",        "interrupts_off"};

    return names[circumstance];
}

struct vcpu;

/* On the vCPU's core, as it arrives for a switch, with its paging state up to date. */
void circumstances_count(struct vcpu *vcpu);
