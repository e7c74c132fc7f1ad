/* Memory for code that the hypervisor makes. Each core has a window of addresses for it, which only
 * that core uses, and which fit in 32 bits with their sign. A page in a window has no other
 * address, and is never writable and executable at once. */
#pragma once

#include "lib/types.h"

#define CODE_WINDOW_SIZE (8 * MIB)

void *code_window(void);
/* Puts zeroed pages at `at`, for code or else for data. False if there is no memory. */
bool code_window_map(void *at, u64 size, bool for_code);
/* Undoes one such call. */
void code_window_unmap(void *at, u64 size);
/* Changes code, which cannot run meanwhile. */
void code_window_write(const void *at, const void *from, u64 size);
