/* Reads the MC146818. */
#include "host/rtc.h"

#include "host/clock.h"
#include "host/io.h"
#include "lib/calendar.h"
#include "lib/string.h"

#define PORT_INDEX 0x70
#define PORT_DATA  0x71

enum {
    SECOND = 0,
    MINUTE = 2,
    HOUR = 4,
    DAY = 7,
    MONTH,
    YEAR,
    STATUS_A,
    STATUS_B,
    REGISTERS
};

#define A_UPDATING 0x80
#define B_24_HOURS 0x02
#define B_BINARY   0x04
#define HOUR_PM    0x80
#define ABSENT     0xff

#define CENTURY  2000
#define ATTEMPTS 1000
/* More than a second on any processor. */
#define LONGEST_SECOND UINT64_C(10000000000)

static u8 read_register(unsigned number)
{
    io_write(io_port8(PORT_INDEX), number);
    return (u8)io_read(io_port8(PORT_DATA));
}

/* Until two readings agree, as one may straddle an update. */
static bool read_steadily(u8 registers[REGISTERS])
{
    u8 previous[REGISTERS] = {0};

    for (unsigned attempt = 0; attempt < ATTEMPTS; attempt++) {
        for (unsigned i = 0; i < REGISTERS; i++)
            registers[i] = read_register(i);
        if (!(registers[STATUS_A] & A_UPDATING) && !memcmp(registers, previous, REGISTERS))
            return true;
        memcpy(previous, registers, REGISTERS);
    }
    return false;
}

u64 rtc_read(void)
{
    u8 time[REGISTERS];

    if (!read_steadily(time))
        return 0;

    bool afternoon = time[HOUR] & HOUR_PM;

    time[HOUR] &= ~HOUR_PM;
    for (unsigned i = SECOND; i <= YEAR && !(time[STATUS_B] & B_BINARY); i++)
        time[i] = time[i] / 16 * 10 + time[i] % 16;
    if (!(time[STATUS_B] & B_24_HOURS))
        time[HOUR] = time[HOUR] % 12 + (afternoon ? 12 : 0);
    if (time[MONTH] < 1 || time[MONTH] > 12)
        return 0;

    return calendar_seconds(&(struct date){CENTURY + time[YEAR], time[MONTH], time[DAY], time[HOUR],
                                           time[MINUTE], time[SECOND], 0});
}

/* The time-stamp counter when the next second begins; 0 if it does not. */
static u64 await_second(void)
{
    u64 start = clock_tsc();
    u8 first = ABSENT;

    while (clock_tsc() - start < LONGEST_SECOND) {
        if (read_register(STATUS_A) & A_UPDATING)
            continue;

        u8 second = read_register(SECOND);

        if (first != ABSENT && second != first)
            return clock_tsc();
        first = second;
    }
    return 0;
}

u64 rtc_cycles_per_second(void)
{
    u64 start = read_register(STATUS_A) == ABSENT ? 0 : await_second();
    u64 end = start ? await_second() : 0;

    return end ? end - start : 0;
}
