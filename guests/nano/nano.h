/* What only the 64-bit half has: the serial port, the APIC and the other processors. */
#pragma once

#include "check.h"

#define DR7_WATCH_WORD 0xd0001 /* writes to the four bytes at DR0 */

static inline u64 read_xcr0(void)
{
    u32 low, high;

    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (u64)high << 32 | low;
}

/* How often a check of the group `switch` comes to its moment. */
#define MOMENTS 32

/* Turns on SSE, and all that XSAVE can save. */
void enable_extensions(void);

/* ---- main.c ---- */

extern u64 memory_size; /* up to the first hole */
extern u64 seed;        /* `seed=N` */

_Noreturn void nano_exit(u8 code);

/* ---- aliases.c ---- */

#define ALIASES 32768U

/* Maps that many pages at WINDOW to one frame of zeroes, which it returns. */
word aliases_map(void);

/* Each of them in turn, in steps too long for a prefetcher. */
static inline word alias(unsigned turn)
{
    return WINDOW + turn * 521 % ALIASES * PAGE_SIZE;
}

/* ---- serial.c ---- */

void serial_init(void);
void serial_drain(void);
void serial_read_line(char *line, size_t size);
void serial_write(const char *bytes, size_t size);
void print(const char *text, ...) PRINTF(1, 2);

/* ---- smp.c ---- */

#define MSR_APIC_BASE 0x1b
#define MSR_X2APIC    0x800

/* Offsets. */
enum apic_register {
    APIC_ID = 0x20,
    APIC_VERSION = 0x30,
    APIC_PRIORITY = 0x80,
    APIC_EOI = 0xb0,
    APIC_SPURIOUS = 0xf0,
    APIC_COMMAND = 0x300,
    APIC_DESTINATION = 0x310,
    APIC_TIMER = 0x320,
    APIC_COUNTERS = 0x340,
    APIC_COUNT = 0x380,
    APIC_DIVIDER = 0x3e0,
};

#define APIC_MASKED 0x10000

/* An IPI is one of these, or a vector. */
#define IPI_NMI     0x400
#define IPI_INIT    0x500
#define IPI_STARTUP 0x600

extern unsigned cpu_count;

void smp_init(void);
unsigned cpu_index(void);
/* Resets a processor and has it run `function` in the present space. */
void smp_start(unsigned index, void (*function)(void));
void smp_join(unsigned index);
/* Leaves all the others waiting for a SIPI. */
void smp_park(void);

u32 apic_read(enum apic_register which);
void apic_write(enum apic_register which, u32 value);
void apic_send(unsigned index, u32 ipi);
/* The first processor alone may change its mode. */
void apic_set_mode(bool x2apic);

/* A handler that counts interrupts and NMIs. Every check starts with the counts at zero. */
bool count_events(struct trap_frame *frame);
extern volatile unsigned events[MAX_CPUS][VECTORS];
