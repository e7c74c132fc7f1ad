/* The fake guest with a translator, whose code is audited. */
#pragma once

#include "emul/checks.h"
#include "translator/translator.h"

#define RIG_BUDGET 2048

extern struct translator translator;
extern const struct emul_counters *const counters;
/* If set, it is told whenever the translator has had the emulator carry out an instruction. */
extern void (*rig_emulated)(enum emul_result result);

/* A cmocka set-up: 64-bit code, and no cache yet. */
int rig_start(void **state);
/* Runs from `rip` until the translator cannot go on. */
enum translator_stop rig_run(u64 rip);

#define assert_halts(rip)                                                                          \
    do {                                                                                           \
        assert_int_equal(rig_run(rip), TRANSLATOR_CALLS);                                          \
        assert_int_equal(guest.emul.instruction->operation, OP_HLT);                               \
    } while (0)
