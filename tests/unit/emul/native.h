/* Runs one instruction on this machine's own processor, at CPL 3, in memory mapped at WINDOW. */
#pragma once

#include "guest.h"

/* Maps the window with the rights of the guest's pages. False if the system will not have it. */
bool native_prepare(void);
bool native_has_wide_addresses(void);
/* Makes `segment` an entry of this process's LDT, and gives it its selector. */
bool native_define_segment(unsigned index, struct segment *segment);
/* One with no selector is just a 64-bit base. native_prepare loads the guest's. */
bool native_load_gs(const struct segment *segment);
/* Single-steps. The outcome is the trap, #DB, or a fault. Only CS, SS, DS and ES are loaded. */
struct emul_fault native_step(struct registers *registers, const struct segment *segments);
/* The flags in which the emulator may differ from the processor, since the manuals leave them
 * undefined. */
u64 native_undefined_flags(const struct instruction *instruction, const struct registers *before);
