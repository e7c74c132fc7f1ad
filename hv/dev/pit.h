/* The 8254 interval timer and port 0x61. Every caller holds the chipset's lock. */
#pragma once

#include "dev/lapic.h"

#define PIT_CHANNELS 3

struct pit_channel {
    u8 control; /* the last control word's access, mode and BCD fields */
    u32 reload; /* 1 to 65536, or 0 while no count has been written */
    bool running;
    u64 started; /* the tick at which it began to run */
    u64 held;    /* the ticks counted before then */
    bool gate;
    bool write_high, read_high; /* which byte of a two-byte access is next */
    u8 written_low;
    bool count_latched, status_latched;
    u16 latched_count;
    u8 latched_status;
};

struct pit {
    struct pit_channel channels[PIT_CHANNELS];
    u64 next_edge; /* the tick at which channel 0's output next rises, or NEVER */
    u8 system_port;
};

void pit_reset(struct pit *pit);
/* Whether channel 0's output has risen since the last call. `now` is on board_now's scale. */
bool pit_take_edge(struct pit *pit, u64 now);
/* Nanoseconds, or NEVER. Call pit_take_edge first. */
u64 pit_time_to_edge(const struct pit *pit, u64 now);

u32 pit_read_port(struct board *board, u16 port);
void pit_write_port(struct lapic *from, u16 port, u32 value);
u32 pit_read_system_port(struct board *board, u16 port);
void pit_write_system_port(struct lapic *from, u16 port, u32 value);
