/* Gregorian dates, and seconds since 1970. */
#pragma once

#include "lib/types.h"

struct date {
    unsigned year, month, day; /* months and days count from 1 */
    unsigned hour, minute, second;
    unsigned weekday; /* 0 is Sunday; only calendar_date uses it */
};

/* Takes any values: a year before 1970 counts as 1970, and a field that is too large carries. */
u64 calendar_seconds(const struct date *date);
/* Dates wrap round after the year 9969. */
struct date calendar_date(u64 seconds);
