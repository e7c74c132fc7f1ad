/* A quick way to the instruction at a hot exit site. emul.h has emul_decode, the full way. */
#pragma once

#include "emul/emul.h"

/* For an exit that only CPL 0 can cause, by an instruction that touches no memory. If it is 64-bit
 * code that has been decoded before, this sets `instruction`, and all that emul_operand_address
 * needs. False: call emul_decode. */
bool emul_recall(struct emul *emul);
