/* A histogram whose buckets grow with the numbers in them. */
#include "lib/histogram.h"

#define PER_OCTAVE (1U << HISTOGRAM_PRECISION)

void histogram_add(struct histogram *histogram, u64 value)
{
    unsigned shift = 63 - HISTOGRAM_PRECISION - __builtin_clzll(value | PER_OCTAVE);

    histogram->buckets[shift * PER_OCTAVE + (value >> shift)]++;
    histogram->count++;
    histogram->largest = MAX(histogram->largest, value);
}

static u64 middle_of(unsigned bucket)
{
    unsigned shift = bucket < PER_OCTAVE ? 0 : bucket / PER_OCTAVE - 1;

    return ((u64)(bucket - shift * PER_OCTAVE) << shift) + BIT(shift) / 2;
}

u64 histogram_median(const struct histogram *histogram)
{
    u64 seen = 0;

    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->buckets[i];
        if (2 * seen >= histogram->count)
            return MIN(middle_of(i), histogram->largest);
    }
    return histogram->largest;
}
