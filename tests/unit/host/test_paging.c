/* The host's identity map, read back by a walk of its tables. */
#include <stdlib.h>

#include "fakes/fake_memory.h"
#include "host/features.h"
#include "host/paging.h"
#include "lib/x86.h"
#include "unit.h"

/* 1 GiB pages. */
struct cpuid features_cpuid(u32 leaf, u32 subleaf)
{
    (void)subleaf;
    return (struct cpuid){.edx = leaf == 0x80000001 ? 1U << 26 : 0};
}

unsigned features_physical_bits(void)
{
    return 46;
}

void host_fail(const char *text, ...)
{
    print_error("%s\n", text);
    abort();
}

/* The size of the page that maps `address` to itself; 0 if none does. */
static u64 page_size(u64 address, bool cached)
{
    const u64 *table = paging_root();

    for (u64 size = 512 * GIB;; size /= 512) {
        u64 entry = table[address / size % 512];

        if (!(entry & PTE_PRESENT))
            return 0;
        if (size == PAGE_SIZE || entry & PTE_LARGE) {
            assert_int_equal(entry & PTE_ADDRESS, align_down(address, size));
            assert_int_equal(!(entry & PTE_CACHE_DISABLE), cached);
            return size;
        }
        table = (const u64 *)(entry & PTE_ADDRESS);
    }
}

static void ram_gets_the_largest_pages_and_no_more(void **state)
{
    const u64 start = 8 * GIB - 3 * MIB, end = 4096 * GIB + 3 * MIB;

    (void)state;
    paging_map_ram(start, end);
    assert_int_equal(page_size(start - 1, true), 0);
    assert_int_equal(page_size(start, true), PAGE_SIZE);
    assert_int_equal(page_size(start + MIB, true), LARGE_PAGE_SIZE);
    assert_int_equal(page_size(4095 * GIB, true), HUGE_PAGE_SIZE);
    assert_int_equal(page_size(end - 1, true), PAGE_SIZE);
    assert_int_equal(page_size(end, true), 0);
}

static void devices_are_uncached_and_must_be_addressable(void **state)
{
    (void)state;
    assert_int_equal((uintptr_t)paging_map_device(0xfec00ffc, 8), 0xfec00ffc);
    assert_int_equal(page_size(0xfec00000, false), PAGE_SIZE);
    assert_int_equal(page_size(0xfec01000, false), PAGE_SIZE);
    assert_null((void *)paging_map_device(BIT(46), 1));
    assert_null(paging_map_firmware(MIB, UINT64_MAX));
}

static void a_thousand_holes_need_no_allocator(void **state)
{
    (void)state;
    for (u64 at = 2 * MIB; at < 2 * GIB; at += 2 * MIB)
        paging_map_ram(at + PAGE_SIZE, at + MIB);
    for (u64 at = 2 * MIB; at < 2 * GIB; at += 2 * MIB)
        assert_int_not_equal(page_size(at + PAGE_SIZE, true), 0);
}

static void one_small_entry_splits_a_huge_page_and_the_rest_maps_the_same(void **state)
{
    const u64 huge = 5000 * GIB, page = huge + 5 * MIB;

    (void)state;
    paging_map_ram(huge, huge + 2 * GIB);

    u64 *entry = paging_small_entry((void *)page);

    assert_int_equal(page_size(page, true), PAGE_SIZE);
    assert_int_equal(page_size(page + MIB - 1, true), PAGE_SIZE);
    assert_int_equal(page_size(page + MIB, true), LARGE_PAGE_SIZE);
    assert_int_equal(page_size(huge + GIB, true), HUGE_PAGE_SIZE);
    assert_true(*entry & PTE_WRITABLE && !(*entry & PTE_LARGE)); /* which here would be PAT */
    *entry &= ~PTE_PRESENT;
    assert_int_equal(page_size(page, true), 0);
    assert_int_equal(page_size(page - 1, true), PAGE_SIZE);
    assert_ptr_equal(paging_small_entry((void *)(page + 1)), entry);
}

static void the_top_of_the_address_space_gets_empty_entries(void **state)
{
    const u64 window = -2 * GIB;
    u64 *entry = paging_small_entry((void *)window);

    (void)state;
    assert_int_equal(*entry, 0);
    assert_ptr_equal(paging_small_entry((void *)(window + PAGE_SIZE)), entry + 1);
    assert_int_equal(entry[1], 0);
}

/* The tables set aside for booting must run out first. */
static void without_memory_for_a_table_a_large_page_stays_whole(void **state)
{
    u64 page = 6000 * GIB;

    (void)state;
    paging_map_ram(page, page + 64 * GIB);
    assert_non_null(paging_small_entry((void *)page));
    fake_memory_free = 0;
    while (paging_small_entry((void *)page))
        page += LARGE_PAGE_SIZE;
    assert_in_range(page, 6000 * GIB + 1, 6064 * GIB - 1);
    assert_true(page_size(page, true) >= LARGE_PAGE_SIZE);
    assert_non_null(paging_small_entry((void *)(page - LARGE_PAGE_SIZE)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ram_gets_the_largest_pages_and_no_more),
        cmocka_unit_test(devices_are_uncached_and_must_be_addressable),
        cmocka_unit_test(a_thousand_holes_need_no_allocator),
        cmocka_unit_test(one_small_entry_splits_a_huge_page_and_the_rest_maps_the_same),
        cmocka_unit_test(the_top_of_the_address_space_gets_empty_entries),
        cmocka_unit_test(without_memory_for_a_table_a_large_page_stays_whole),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
