/* What a test can see and set of the fake code windows. */
#pragma once

#include "host/code_window.h"

extern u64 fake_code_window_limit;  /* the most that may be mapped at once, in bytes */
extern u64 fake_code_window_mapped; /* and what is */
/* If set, it is called after each code_window_write. */
extern void (*fake_code_window_written)(const u8 *at, u64 size);
