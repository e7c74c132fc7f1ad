/* The bounds of the hypervisor's image, from linker.ld, and the names of its functions. */
#pragma once

#include "lib/types.h"

#pragma GCC visibility push(hidden)
extern const char image_start[], image_text_end[], image_symbols[], image_end[];
#pragma GCC visibility pop

/* Writes "name+0x1c" for the code `offset` bytes after the first symbol. `symbols` has a line of
 * "address name" for each function, in order. False if it has none. */
bool symbols_describe(const char *symbols, u64 offset, char *text, size_t size);
