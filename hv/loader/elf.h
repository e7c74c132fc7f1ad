/* A kernel file in ELF format, 32- or 64-bit. */
#pragma once

#include "loader/load.h"

bool elf_recognize(const struct load *load);
/* Checks the headers, and that the file has all that they describe. */
bool elf_check(struct load *load);
/* Finds a note whose value is a number of 4 or 8 bytes. Never reports an error. */
bool elf_find_note(const struct load *load, const char *owner, u32 type, u64 *value);

/* Loads the segments at their physical addresses and sets RIP: to `*entry`, a physical address,
 * or if that is NULL to the file's own entry point. */
bool elf_load(struct load *load, const u64 *entry);
