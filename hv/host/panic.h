/* The end, when one of the hypervisor's own invariants fails. No guest can cause it. */
#pragma once

#include "lib/types.h"

_Noreturn void panic(const char *text, ...) PRINTF(1, 2);

#define ASSERT(condition)                                                                          \
    (likely(condition) ? (void)0 : panic("%s:%d: %s", __FILE__, __LINE__, #condition))
