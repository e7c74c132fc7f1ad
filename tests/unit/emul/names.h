/* The mnemonics of the decoder's operations, as Zydis spells them. */
#pragma once

#include "emul/decode.h"

const char *emul_operation_name(enum operation operation);
