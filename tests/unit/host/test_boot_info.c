/* Awkward memory maps, and the spellings of a file's name. */
#include <stdlib.h>
#include <string.h>

#include "host/ranges.h"
#include "unit.h"

#define GRAIN  (PAGE_SIZE / 4)
#define GRAINS 256

static struct boot_info boot;
static bool visited[GRAINS / 4];
static u64 last_end;

static void mark(u64 start, u64 end)
{
    assert_int_equal((start | end) % PAGE_SIZE, 0);
    assert_true(start < end && end >= last_end);
    last_end = end;
    for (; start < end; start += PAGE_SIZE)
        visited[start / PAGE_SIZE] = true;
}

static void visit(enum ranges_view view, u64 low, u64 high)
{
    memset(visited, 0, sizeof visited);
    last_end = 0;
    ranges_visit(&boot, view, low, high, mark);
}

static bool covers(enum boot_memory_kind kind, u64 address)
{
    for (unsigned i = 0; i < boot.range_count; i++)
        if (boot.ranges[i].kind == kind && boot.ranges[i].start <= address &&
            address < boot.ranges[i].end)
            return true;
    return false;
}

static void check_view(enum ranges_view view)
{
    visit(view, 0, GRAINS * GRAIN);
    for (u64 page = 0; page < COUNT_OF(visited); page++) {
        unsigned free = 0, taken = 0;

        for (u64 at = page * PAGE_SIZE; at < (page + 1) * PAGE_SIZE; at += GRAIN) {
            taken += covers(BOOT_MEMORY_TAKEN, at);
            free += covers(BOOT_MEMORY_FREE, at) && !covers(BOOT_MEMORY_TAKEN, at) &&
                    !covers(BOOT_MEMORY_RESERVED, at);
        }
        assert_int_equal(visited[page], view == RANGES_FREE ? free == 4 : free || taken);
    }
}

static void unsorted_overlapping_unaligned_maps(void **state)
{
    unsigned seed = 1;

    (void)state;
    for (unsigned round = 0; round < 500; round++) {
        boot.range_count = rand_r(&seed) % 16;
        for (unsigned i = 0; i < boot.range_count; i++) {
            enum boot_memory_kind kind = i % 2 ? BOOT_MEMORY_FREE : rand_r(&seed) % 3;
            u64 start = rand_r(&seed) % GRAINS * GRAIN;

            boot.ranges[i] = (struct boot_range){start, start + rand_r(&seed) % 48 * GRAIN, kind};
        }
        check_view(RANGES_FREE);
        check_view(RANGES_RAM);
    }
}

static void bounds_cut_a_range(void **state)
{
    (void)state;
    boot.range_count = 1;
    boot.ranges[0] = (struct boot_range){0, UINT64_MAX, BOOT_MEMORY_FREE};
    visit(RANGES_FREE, PAGE_SIZE, 3 * PAGE_SIZE);
    assert_memory_equal(visited, ((bool[]){false, true, true, false}), 4);
}

static void names_match_in_any_spelling(void **state)
{
    (void)state;
    boot.file_count = 2;
    boot.files[0] = (struct boot_file){.name = "/guests/kernel"};
    boot.files[1] = (struct boot_file){.name = ".\\guests\\kernel"};
    assert_ptr_equal(boot_find_file(&boot, "guests/kernel"), &boot.files[1]);
    assert_ptr_equal(boot_find_file(&boot, "guests//./kernel"), &boot.files[1]);
    assert_ptr_equal(boot_find_file(&boot, "\\guests\\kernel"), &boot.files[0]);
    assert_null(boot_find_file(&boot, "guests/kernel2"));
    assert_null(boot_find_file(&boot, "guestskernel"));
    assert_null(boot_find_file(&boot, "guests"));
    assert_null(boot_find_file(&boot, ""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unsorted_overlapping_unaligned_maps),
        cmocka_unit_test(bounds_cut_a_range),
        cmocka_unit_test(names_match_in_any_spelling),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
