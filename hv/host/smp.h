/* Starts the machine's other cores. */
#pragma once

#include "host/local.h"

/* Makes the calling core one of the host's. The boot core calls it first. */
void smp_join(void);
/* Starts the listed cores, but for the caller. Each then polls and sleeps until host_run. */
void smp_start(const u32 *apic_ids, unsigned count, u64 trampoline);
