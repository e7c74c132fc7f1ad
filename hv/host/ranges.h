/* Makes sense of the firmware's memory map, whose ranges may be unsorted, unaligned and overlap. */
#pragma once

#include "host/boot_info.h"

enum ranges_view {
    RANGES_RAM,  /* every page that a free or taken range touches */
    RANGES_FREE, /* whole pages that are free and nothing else */
};

/* Calls `visit` for each longest run of such pages between `low` and `high`, in order. */
void ranges_visit(const struct boot_info *boot, enum ranges_view view, u64 low, u64 high,
                  void (*visit)(u64 start, u64 end));
