/* Runs a guest's kernel code in the hypervisor, from a cache of translations, so that what would
 * exit becomes a call. docs/translator.md explains it with an example.
 *
 * Everything here runs on the vCPU's own core, while the emulator holds its state. */
#pragma once

#include "emul/emul.h"
#include "translator/options.h"

/* Why translator_run has returned. In each case the registers are exact. */
enum translator_stop {
    TRANSLATOR_PAUSED,     /* it has done its share, and can go on */
    TRANSLATOR_SAVED_EXIT, /* it has used a device or written a protected table, at `stopped_at` */
    TRANSLATOR_CALLS,      /* the instruction at RIP, decoded in the emulator, is the caller's */
    TRANSLATOR_FAULTED,    /* the instruction at RIP has had `failure` */
    TRANSLATOR_REFUSES,    /* the processor must run the instruction at RIP */
    TRANSLATOR_UNFIT,      /* and all others, while the vCPU is in its present mode */
    TRANSLATOR_GOES_ON,    /* never returned */
};

/* What the processor has. Translated code must never raise #UD. */
struct translator_features {
    bool popcnt, cmpxchg16b;
    bool usable;
};

struct translator_features translator_probe(void);
/* Refuses EXECUTION_TRANSLATED on the few processors that cannot run it safely. */
bool translator_allows(enum execution_mode mode, struct error *error);

struct cache;

struct translator {
    struct emul *emul;
    struct translator_features features;

    /* Of the last translator_run. */
    unsigned ran; /* guest instructions */
    u64 stopped_at;
    enum emul_result failure;

    u64 translating_ticks; /* of the TSC; it only grows */
    bool lacks_memory;     /* for a cache, so it does not ask again until this is cleared */
    struct cache *cache;   /* made when it is first needed */
};

/* Runs from RIP for a bounded time, and for not many more than `budget` instructions. Translated
 * code takes no interrupt. It may clear RFLAGS.IF, but never sets it. */
enum translator_stop translator_run(struct translator *translator, unsigned budget);
/* Frees the cache. */
void translator_destroy(struct translator *translator);
