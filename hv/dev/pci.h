/* A PCI bus with nothing on it but its host bridge: Linux calls a PC without one a fatal error.
 * Every caller holds the chipset's lock. */
#pragma once

#include "dev/lapic.h"

struct pci_bus {
    u32 address;
};

u32 pci_bus_read_address(struct board *board, u16 port);
void pci_bus_write_address(struct lapic *from, u16 port, u32 value);
u32 pci_bus_read_data(struct board *board, u16 port);
