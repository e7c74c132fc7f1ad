/* Converts between dates and seconds by counting days. */
#include "lib/calendar.h"

#define FIRST_YEAR        1970U
#define FIRST_WEEKDAY     4 /* 1 January 1970 was a Thursday */
#define SECONDS_IN_A_DAY  86400
#define DAYS_IN_400_YEARS 146097
#define MONTHS            12

static u64 leap_years_before(unsigned year)
{
    return (year - 1) / 4 - (year - 1) / 100 + (year - 1) / 400;
}

/* From 1970 to the first of `month`, which counts from 0 and may be more than a year's. */
static u64 days_before(unsigned year, unsigned month)
{
    static const u16 in_year[MONTHS] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334};

    year += month / MONTHS;
    month %= MONTHS;
    return (u64)(year - FIRST_YEAR) * 365 + in_year[month] + leap_years_before(year + (month > 1)) -
           leap_years_before(FIRST_YEAR);
}

u64 calendar_seconds(const struct date *date)
{
    u64 days =
        days_before(MAX(date->year, FIRST_YEAR), MAX(date->month, 1) - 1) + MAX(date->day, 1) - 1;

    return ((days * 24 + date->hour) * 60 + date->minute) * 60 + date->second;
}

struct date calendar_date(u64 seconds)
{
    u64 days = seconds / SECONDS_IN_A_DAY % (20 * DAYS_IN_400_YEARS);
    unsigned year = FIRST_YEAR + days / 366, month = 0;

    while (days_before(year, MONTHS) <= days)
        year++;
    while (days_before(year, month + 1) <= days)
        month++;
    return (struct date){.year = year,
                         .month = month + 1,
                         .day = days - days_before(year, month) + 1,
                         .hour = seconds / 3600 % 24,
                         .minute = seconds / 60 % 60,
                         .second = seconds % 60,
                         .weekday = (days + FIRST_WEEKDAY) % 7};
}
