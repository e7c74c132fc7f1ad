/* The interrupt controllers that devices reach: the I/O APICs, and the old PICs, which stay off. */
#pragma once

#include "lib/types.h"

void ioapic_mask_all(void);
/* Sends the edges of ISA interrupt `irq` to a core. False if no I/O APIC can. */
bool ioapic_route(unsigned irq, u8 vector, u32 apic_id);
