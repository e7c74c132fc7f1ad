/* Errors travel up to the user as one line that names the cause and, where known, the remedy. */
#pragma once

#include "lib/types.h"

struct error {
    const char *code; /* stable, for scripts: "no_memory" */
    char message[256];
};

/* Fills `error` and returns false, so that a caller can write `return fail(...)`. */
bool fail(struct error *error, const char *code, const char *text, ...) PRINTF(3, 4);
