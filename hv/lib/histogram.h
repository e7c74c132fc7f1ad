/* The distribution of some numbers, in fixed space however many there are. */
#pragma once

#include "lib/types.h"

/* There are 2^HISTOGRAM_PRECISION buckets to each power of two. */
#define HISTOGRAM_PRECISION 5
#define HISTOGRAM_BUCKETS   ((65 - HISTOGRAM_PRECISION) << HISTOGRAM_PRECISION)

struct histogram {
    u64 count, largest;
    u32 buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, u64 value);
/* Within 2%; 0 if it is empty. */
u64 histogram_median(const struct histogram *histogram);
