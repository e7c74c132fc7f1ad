/* The little that the host does with PCI: it stops DMA, and looks for a serial port. */
#pragma once

#include "host/io.h"

/* Takes bus mastering from every device, so that none writes to memory that guests will get. */
void pci_stop_dma(void);
/* Offers each register block of each 16550-class device to `accept`, until that takes one. */
bool pci_find_uart(bool (*accept)(struct io_register base, void *context), void *context);
