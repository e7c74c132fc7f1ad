/* Formatted text in fixed buffers: %d %u %x %c %s %p, with flags - and 0, width, precision, * and
 * the l, ll and z sizes. u64 is unsigned long. Text that does not fit is cut; it always ends in
 * NUL. */
#pragma once

#include <stdarg.h>

#include "lib/types.h"

/* Both return the length of what they stored. */
size_t format(char *buffer, size_t size, const char *text, ...) PRINTF(3, 4);
size_t vformat(char *buffer, size_t size, const char *text, va_list arguments) PRINTF(3, 0);
