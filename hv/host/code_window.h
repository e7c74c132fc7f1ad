/* Memory for code that the hypervisor makes, and for that code's data. Each core has a window of
 * addresses for it, which only that core uses, and which fit in 32 bits with their sign. A page of
 * code has no other address, and is never writable and executable at once. */
#pragma once

#include "lib/types.h"

#define CODE_WINDOW_SIZE (8 * MIB)

void *code_window(void);
/* Puts memory at `at`, a multiple of 2 MiB: one large page for code, or up to that much of zeroed
 * data. False if there is none. */
bool code_window_map(void *at, u64 size, bool for_code);
/* Undoes one such call. */
void code_window_unmap(void *at, u64 size);
/* Changes code, which cannot run meanwhile. */
void code_window_write(const void *at, const void *from, u64 size);
