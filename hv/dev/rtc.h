/* The MC146818 real-time clock and its RAM. Every caller holds the chipset's lock. */
#pragma once

#include "dev/lapic.h"

#define RTC_REGISTERS 128

struct rtc {
    u8 selected;
    u8 registers[RTC_REGISTERS];
    u64 offset; /* the guest's time minus the host's, in seconds, modulo 2^64 */
    u64 seen;   /* the clock_wall up to which the flags are right */
};

void rtc_reset(struct rtc *rtc);
/* Brings the flags and the interrupt line up to date. Returns the nanoseconds until it may next
 * interrupt, or NEVER. */
u64 rtc_advance(struct board *board);

u32 rtc_read_port(struct board *board, u16 port);
void rtc_write_port(struct lapic *from, u16 port, u32 value);
