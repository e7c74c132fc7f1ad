/* Zydis as a second opinion on the decoder. */
#pragma once

#include "emul/decode.h"

/* Returns what the two disagree about, or NULL. */
const char *zydis_disagreement(const u8 *bytes, unsigned available, unsigned code_size);
