/* Thresholds and rates as fixed-point decimals: a u64 that counts billionths. */
#pragma once

#include "lib/parse.h"

#define DECIMAL_PLACES 9
#define DECIMAL_ONE    UINT64_C(1000000000)
#define DECIMAL_MAX    (DECIMAL_ONE * DECIMAL_ONE)

/* "10", "0.1" or "5000e-7". Refuses what it could not hold exactly. */
bool decimal_parse(const char *text, u64 *value, struct error *error);
/* Exact, with no trailing zeros. */
struct short_text decimal_text(u64 value);
/* Cut to three significant digits. */
u64 decimal_shorten(u64 value);

/* `count` for every `per` of `total`, at most DECIMAL_MAX; 0 if `total` is. */
static inline u64 decimal_rate(u64 count, u64 per, u64 total)
{
    return total ? MIN(mul_div(count, per * DECIMAL_ONE, total), DECIMAL_MAX) : 0;
}
