/* The inside of the board: its parts, its clock and its wiring. For hv/dev alone. */
#pragma once

#include "dev/board.h"
#include "dev/disk.h"
#include "dev/ioapic.h"
#include "dev/lapic.h"
#include "dev/layout.h"
#include "dev/pci.h"
#include "dev/pic.h"
#include "dev/pit.h"
#include "dev/power.h"
#include "dev/rtc.h"
#include "dev/uart.h"
#include "host/timer.h"
#include "lib/spinlock.h"

#define NEVER UINT64_MAX

/* A repeating timer interrupts at most this often, so that no guest keeps its core in core_poll. */
#define SHORTEST_TIMER_PERIOD (100 * NS_PER_US)

struct board {
    struct board_settings settings;

    /* These change only while the VM is quiesced. */
    u64 epoch; /* clock_now minus board_now */
    bool paused;
    u64 paused_at, paused_at_tsc;

    /* The chipset: what the vCPUs share, all under one lock. */
    struct spinlock lock;
    struct pic pic;
    struct ioapic ioapic;
    struct pit pit;
    struct rtc rtc;
    struct power power;
    struct pci_bus pci;
    struct uart uart;
    atomic_bool pic_output;       /* read without the lock */
    _Atomic u64 chipset_deadline; /* likewise; on board_now's scale */
    struct timer chipset_timer;   /* on vCPU 0's core */

    struct disk disk; /* has its own lock, which is taken before the chipset's */
    struct lapic lapics[];
};

/* Nanoseconds for which the guest has run. */
u64 board_now(const struct board *board);
/* Has `timer` expire at `deadline` on board_now's scale, which may be NEVER. */
void board_set_timer(const struct board *board, struct timer *timer, u64 deadline);

/* The caller of these holds the chipset's lock. */
void chipset_reset(struct board *board);
void chipset_set_irq(struct board *board, enum board_irq irq, bool level);
/* Passes the PIC's output on to vCPU 0. */
void chipset_route_pic(struct board *board);
/* Raises the interrupts that have come due, and has the timer set for the next. */
void chipset_advance(struct board *board);
