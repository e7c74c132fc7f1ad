/* A core with one 16550 on a line that moves a byte each way per byte's time, as a real one does:
 * the FIFOs overflow, the interrupt is an edge, and the far end heeds RTS. */
#pragma once

#include "host/io.h"

#define LINE_ROOM (2 * MIB)

struct fake_line {
    struct io_register base;
    bool irq_wired;
    bool no_fifo;
    u16 divisor;

    const u8 *to_send; /* by the far end */
    size_t left_to_send;
    u8 heard[LINE_ROOM];
    size_t heard_count;
};

extern struct fake_line fake_line;

/* Lets one byte's time pass. */
void fake_line_tick(void);
/* Runs what core_poll would. */
void fake_line_poll(void);
