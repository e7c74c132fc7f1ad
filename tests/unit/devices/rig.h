/* A board with a fake host and VM round it. Time moves only when a test moves it. */
#pragma once

#include "dev/board.h"

#define RIG_CPUS        4
#define RIG_MEMORY      (4 * MIB)
#define RIG_DISK_SIZE   (3 * MIB + 700)
#define RIG_TSC_PER_NS  3
#define RIG_WALL_START  UINT64_C(1709251198) /* 29 February 2024, 23:59:58 */
#define RIG_NOT_STOPPED (-1)

struct rig {
    struct board *board;
    struct board_cpu *cpus[RIG_CPUS];
    struct guest_map map;
    u8 *disk;
    u64 now;
    u64 tsc_offset;
    unsigned expiries; /* of host timers */
    _Atomic unsigned kicks[RIG_CPUS];
    int stop_reason;
    u32 stop_code;
    size_t room, output_size;
    char output[256];
};

extern struct rig rig;

/* These suit cmocka's set-up and tear-down. */
int rig_start(void **state);
int rig_stop(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_start, rig_stop)

/* Moves this thread to the core of vCPU `index`, where it stays. */
struct board_cpu *on_cpu(unsigned index);
/* Lets time pass, running the timers as each core's loop would. */
void rig_run(u64 nanoseconds);
u64 rig_guest_tsc(void);
/* How many host timers are set. */
unsigned rig_timers(void);

/* By the vCPU of this thread's core. */
u8 in(u16 port);
void out(u16 port, u8 value);
u32 mmio_read(u64 address);
void mmio_write(u64 address, u32 value);
/* Takes the next interrupt as the run loop would; -1 if none is pending. */
int take_interrupt(void);

enum apic_offset {
    APIC_ID = 0x20,
    APIC_TPR = 0x80,
    APIC_PPR = 0xa0,
    APIC_EOI = 0xb0,
    APIC_LDR = 0xd0,
    APIC_DFR = 0xe0,
    APIC_SVR = 0xf0,
    APIC_ISR = 0x100,
    APIC_IRR = 0x200,
    APIC_ESR = 0x280,
    APIC_ICR = 0x300,
    APIC_ICR_HIGH = 0x310,
    APIC_LVT_TIMER = 0x320,
    APIC_LINT0 = 0x350,
    APIC_INITIAL = 0x380,
    APIC_CURRENT = 0x390,
    APIC_DIVIDE = 0x3e0,
};

u32 apic_read(unsigned offset);
void apic_write(unsigned offset, u32 value);
/* Takes the next interrupt and gives the local APIC its EOI. */
int serve_interrupt(void);
/* Sets an I/O APIC redirection entry. */
void route_pin(unsigned pin, u64 entry);
