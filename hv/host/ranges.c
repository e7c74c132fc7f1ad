/* A sweep over the memory map, from each boundary of a range to the next. */
#include "host/ranges.h"

/* Whether `address` is in the view, and in `next` where that may change. */
static bool classify(const struct boot_info *boot, enum ranges_view view, u64 address, u64 *next)
{
    unsigned kinds = 0;

    for (unsigned i = 0; i < boot->range_count; i++) {
        const struct boot_range *range = &boot->ranges[i];

        if (range->start > address) {
            *next = MIN(*next, range->start);
        } else if (range->end > address) {
            *next = MIN(*next, range->end);
            kinds |= BIT(range->kind);
        }
    }
    if (view == RANGES_FREE)
        return kinds == BIT(BOOT_MEMORY_FREE);
    return kinds & BIT(BOOT_MEMORY_TAKEN) || kinds == BIT(BOOT_MEMORY_FREE);
}

/* The end of the run of addresses from `address` that are all in the view, or all outside it. */
static u64 run_end(const struct boot_info *boot, enum ranges_view view, bool inside, u64 address,
                   u64 high)
{
    while (address < high) {
        u64 next = high;

        if (classify(boot, view, address, &next) != inside)
            break;
        address = next;
    }
    return address;
}

void ranges_visit(const struct boot_info *boot, enum ranges_view view, u64 low, u64 high,
                  void (*visit)(u64 start, u64 end))
{
    while (low < high) {
        u64 start = run_end(boot, view, false, low, high);
        u64 end = run_end(boot, view, true, start, high);

        low = end;
        start = view == RANGES_FREE ? align_up(start, PAGE_SIZE) : align_down(start, PAGE_SIZE);
        end = view == RANGES_FREE ? align_down(end, PAGE_SIZE) : align_up(end, PAGE_SIZE);
        if (start < end)
            visit(start, end);
    }
}
