/* The I/O APIC: an 82093AA with the later EOI register. */
#pragma once

#include "dev/lapic.h"

#define IOAPIC_PINS 24

struct ioapic {
    u8 selected, id;
    u32 asserted; /* a bit for each pin */
    u64 entries[IOAPIC_PINS];
};

/* The caller of these holds the chipset's lock. */
void ioapic_reset(struct ioapic *ioapic);
void ioapic_set_pin(struct board *board, unsigned pin, bool level);

static inline bool ioapic_masks(const struct ioapic *ioapic, unsigned pin)
{
    return ioapic->entries[pin] & MESSAGE_MASKED;
}

/* These take it themselves. */
void ioapic_end_interrupt(struct board *board, u8 vector);
u32 ioapic_read(struct lapic *from, unsigned offset);
void ioapic_write(struct lapic *from, unsigned offset, u32 value);
