/* The one-byte descriptors by which CPUID's leaf 2 tells of Intel's caches and TLBs (SDM vol. 2A,
 * "Encoding of CPUID Leaf 2 Descriptors"). */
#pragma once

#include "lib/cpuid.h"

/* Newer processors name no cache in leaf 2, and refer to leaf 4. This returns `leaf` with each
 * cache named for which a descriptor is exact, and with the reference only if some cache has none.
 */
struct cpuid cache_descriptors_complete(struct cpuid leaf,
                                        struct cpuid (*ask)(u32 leaf, u32 subleaf));
