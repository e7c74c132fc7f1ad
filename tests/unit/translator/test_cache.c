/* The translator by chosen cases: code that changes, the limits of the cache, what it must refuse,
 * and adaptation. */
#include <string.h>

#include "fakes/fake_code_window.h"
#include "mmu/base/bytes.h"
#include "rig.h"
#include "translator/cache.h"

#define HOST_JUMP 0xe9

/* ---- Code that changes ---- */

static void rewrite_next_instruction_through(u64 page)
{
    PUT_CODE(WINDOW, "\x88\x0f"             /* mov [rdi], cl */
                     "\xb8\x00\x00\x00\x00" /* mov eax, 0 */
                     "\x01\xc3"             /* add ebx, eax */
                     "\xff\xc9\x75\xf3"     /* dec ecx; jnz to the start */
                     "\xf4");
    GPR(RDI) = page + 3;
    GPR(RCX) = 10;
    GPR(RBX) = 0;
    assert_halts(WINDOW);
    assert_int_equal(GPR(RBX), 55);
}

TEST(a_unit_that_rewrites_itself_runs_the_new_code)
{
    rewrite_next_instruction_through(WINDOW);
    guest.pages[3].gpa = 0;
    rewrite_next_instruction_through(PAGE(3));
}

TEST(a_unit_that_rewrites_the_one_it_is_chained_to_runs_the_new_code)
{
    PUT_CODE(WINDOW, "\x88\x0f"             /* mov [rdi], cl */
                     "\xe8\xf9\x0f\x00\x00" /* call the next page */
                     "\xff\xc9\x75\xf5"     /* dec ecx; jnz to the start */
                     "\xf4");
    PUT_CODE(PAGE(1), "\x83\xc3\x00\xc3"); /* add ebx, 0; ret */
    GPR(RDI) = PAGE(1) + 2;
    GPR(RCX) = 10;
    assert_halts(WINDOW);
    assert_int_equal(GPR(RBX), 55);
}

/* The page was writable inline before it held code. */
TEST(a_page_of_data_that_becomes_code_is_no_longer_written_inline)
{
    PUT_CODE(PAGE(1), "\x88\x0f\xf4"); /* mov [rdi], cl; hlt */
    GPR(RDI) = WINDOW;
    assert_halts(PAGE(1));
    rewrite_next_instruction_through(WINDOW);
}

TEST(a_string_instruction_may_rewrite_what_follows_it)
{
    PUT_CODE(WINDOW, "\xf3\xaa\xb3\x01\xf4"); /* rep stosb; mov bl, 1; hlt */
    assert_halts(WINDOW);
    GPR(RDI) = WINDOW + 3;
    GPR(RCX) = 1;
    GPR(RAX) = 7;
    assert_halts(WINDOW);
    assert_int_equal(GPR(RBX), 7);
}

TEST(each_byte_that_another_writer_changes_is_seen_and_no_other)
{
    for (unsigned length = 1; length < UNIT_INSTRUCTIONS; length++) {
        u64 start = WINDOW + 64 * length + length % 8, end = start + length;

        memset(guest_at(start), 0x90, length); /* nop */
        guest_put(end, 0xf4, 1);
        for (u64 at = start; at < end; at++) {
            assert_halts(start);
            assert_int_equal(guest.registers.rip, end);
            guest_put(at, 0xf4, 1);
            assert_halts(start);
            assert_int_equal(guest.registers.rip, at);
            guest_put(at, 0x90, 1);
        }
        assert_halts(start);

        u64 units = counters->units;

        guest_put(start - 1, 0xcc, 1);
        guest_put(end + 1, 0xcc, 1);
        assert_halts(start);
        assert_int_equal(counters->units, units);
    }
}

TEST(an_instruction_across_two_pages_is_fetched_from_both_each_time)
{
    PUT_CODE(PAGE(1) - 3, "\x90\xb8\x01\x00\x00\x00\xf4"); /* nop; mov eax, 1; hlt */
    assert_halts(PAGE(1) - 3);
    guest_put(PAGE(1), 2, 1);
    assert_halts(PAGE(1) - 3);
    assert_int_equal(GPR(RAX), 0x201);

    guest.pages[1].absent = true;
    assert_int_equal(rig_run(PAGE(1) - 3), TRANSLATOR_FAULTED);
    assert_fault(translator.failure, VECTOR_PF, PF_FETCH);
    assert_int_equal(guest.emul.fault.address, PAGE(1));
    assert_int_equal(guest.registers.rip, PAGE(1) - 2);
}

TEST(the_same_bytes_are_translated_anew_for_another_size_of_code)
{
    PUT_CODE(WINDOW, "\x48\xff\xc0\xf4"); /* inc rax; or dec eax and inc eax */
    assert_halts(WINDOW);
    guest.segments[SEG_CS].attributes = CODE_SEGMENT;
    assert_halts(WINDOW);
    assert_int_equal(GPR(RAX), 1);
}

/* ---- Bounds ---- */

TEST(the_budget_ends_an_endless_loop)
{
    static const char loops[][8] = {
        "\xeb\xfe",                 /* jmp to itself */
        "\xeb\x00\xeb\xfc",         /* two jumps, to each other */
        "\xff\xe3",                 /* jmp rbx */
        "\x53\xc3",                 /* push rbx; ret */
        "\xff\xd3",                 /* call rbx, with a stack that is long enough */
        "\x48\x8c\xd8\xff\xe3",     /* mov rax, ds, which is a call-out; jmp rbx */
        "\xf3\x90\x31\xc0\x74\xfa", /* pause; xor eax, eax; jz to the start */
    };

    emul_hold_state(&guest.emul);
    for (unsigned i = 0; i < COUNT_OF(loops); i++) {
        guest.registers.rip = GPR(RBX) = WINDOW + 16 * i;
        guest_put_code(GPR(RBX), loops[i], sizeof loops[i]);
        for (unsigned budget = 0; budget < 40; budget++) {
            assert_int_equal(translator_run(&translator, budget), TRANSLATOR_PAUSED);
            assert_in_range(translator.ran, 1, budget + UNIT_INSTRUCTIONS + 1);
        }
    }
}

TEST(a_long_repeat_can_be_paused)
{
    PUT_CODE(WINDOW, "\xf3\x48\xab\xf4"); /* rep stosq; hlt */
    GPR(RDI) = PAGE(2) - 12;
    GPR(RCX) = 3 * PAGE_SIZE / 8;
    GPR(RAX) = 0x1111111122222222;
    emul_hold_state(&guest.emul);
    assert_int_equal(translator_run(&translator, RIG_BUDGET), TRANSLATOR_PAUSED);
    assert_int_equal(translator.ran, 0);
    assert_halts(WINDOW);
    assert_int_equal(counters->cluster_instructions, 1);
    assert_int_equal(GPR(RDI), PAGE(5) - 12);
    for (u64 at = PAGE(2) - 12; at < PAGE(5) - 12; at += 8)
        assert_int_equal(guest_get(at, 8), GPR(RAX));
    assert_int_equal(guest_get(PAGE(5) - 12, 8), 0);
}

/* A branch that was chained to an old version still goes through all the later ones. */
TEST(code_that_is_rewritten_for_ever_leaves_no_long_trail_of_jumps)
{
    const u8 *oldest = NULL;
    unsigned longest = 0;

    PUT_CODE(WINDOW, "\xb8\x00\x00\x00\x00\xf4"); /* mov eax, 0; hlt */
    for (u64 version = 0, flushes = 0; version < 500; version++) {
        unsigned jumps = 0;

        guest_put(WINDOW + 1, version, 4);
        assert_halts(WINDOW);
        assert_int_equal(GPR(RAX), version);
        if (!oldest || flushes != counters->cache_flushes)
            oldest = cache_search(translator.cache, WINDOW)->code;
        flushes = counters->cache_flushes;
        for (const u8 *at = oldest; *at == HOST_JUMP; jumps++)
            at += 5 + (s32)load_sized(at + 1, 4);
        longest = MAX(longest, jumps);
    }
    assert_in_range(longest, 1, 100);
}

/* Each address in the first pages begins a different one. */
static void prepare_large_units(void)
{
    fake_code_window_written = NULL; /* the audit would take long */
    for (u64 at = WINDOW; at < PAGE(6); at += 2)
        PUT_CODE(at, "\xff\x37"); /* push qword [rdi] */
    GPR(RDI) = PAGE(7);
    emul_hold_state(&guest.emul);
}

static void run_large_unit(u64 rip)
{
    guest.registers.rip = rip;
    GPR(RSP) = PAGE(GUEST_PAGES);
    assert_int_equal(translator_run(&translator, 0), TRANSLATOR_PAUSED);
    assert_int_equal(guest.registers.rip, rip + 2 * translator.ran);
    assert_int_equal(GPR(RSP), PAGE(GUEST_PAGES) - 8 * translator.ran);
}

TEST(a_cache_that_cannot_grow_is_emptied)
{
    prepare_large_units();
    run_large_unit(WINDOW);
    fake_code_window_limit = fake_code_window_mapped;
    for (u64 rip = WINDOW; counters->cache_flushes < 2; rip += 2) {
        assert_true(rip < PAGE(5));
        run_large_unit(rip);
    }

    u64 units = counters->units;

    run_large_unit(WINDOW);
    assert_true(counters->units > units);
}

TEST(a_cache_that_fills_its_window_is_emptied)
{
    prepare_large_units();
    for (u64 rip = WINDOW; !counters->cache_flushes; rip += 2) {
        assert_true(rip < PAGE(5));
        run_large_unit(rip);
    }
    assert_in_range(fake_code_window_mapped, CODE_WINDOW_SIZE * 3 / 4, CODE_WINDOW_SIZE);
}

TEST(without_memory_nothing_is_translated_or_kept)
{
    PUT_CODE(WINDOW, "\xff\xc0\xf4"); /* inc eax; hlt */
    for (fake_code_window_limit = 0; rig_run(WINDOW) == TRANSLATOR_UNFIT;) {
        assert_int_equal(fake_code_window_mapped, 0);
        assert_int_equal(GPR(RAX), 0);
        fake_code_window_limit += 64 * KIB;
        translator.lacks_memory = false;
        assert_true(fake_code_window_limit < 3 * MIB);
    }
    assert_true(fake_code_window_limit > sizeof(struct cache));
    assert_int_equal(GPR(RAX), 1);
}

TEST(a_check_is_not_shared_once_a_high_byte_of_its_base_has_changed)
{
    PUT_CODE(WINDOW, "\x8a\x3b\x8a\x03\xf4"); /* mov bh, [rbx]; mov al, [rbx]; hlt */
    guest_put(PAGE(2), (u8)(PAGE(3) >> 8), 1);
    guest_put(PAGE(3), 7, 1);
    GPR(RBX) = PAGE(2);
    assert_halts(WINDOW);
    assert_int_equal(GPR(RAX), 7);
}

/* ---- What is left to others ---- */

TEST(what_the_processor_lacks_is_never_emitted)
{
    translator.features = (struct translator_features){0};
    PUT_CODE(WINDOW, "\xf3\x0f\xb8\xc7"); /* popcnt eax, edi */
    assert_int_equal(rig_run(WINDOW), TRANSLATOR_CALLS);
    assert_int_equal(guest.registers.rip, WINDOW);

    PUT_CODE(PAGE(1), "\x48\x0f\xc7\x0f\xf4"); /* cmpxchg16b [rdi]; hlt */
    GPR(RDI) = PAGE(2);
    assert_halts(PAGE(1));
    assert_int_equal(guest.pages[2].writes_seen, 1); /* so it was emulated */
}

TEST(what_is_not_known_or_not_ram_is_refused)
{
    PUT_CODE(WINDOW, "\xff\xc0\x0f\x28\xc1"); /* inc eax; movaps xmm0, xmm1 */
    assert_int_equal(rig_run(WINDOW), TRANSLATOR_REFUSES);
    assert_int_equal(guest.registers.rip, WINDOW + 2);
    assert_int_equal(GPR(RAX), 1);
    guest.pages[1].gpa = DEVICE;
    assert_int_equal(rig_run(PAGE(1)), TRANSLATOR_REFUSES);
    assert_int_equal(rig_run(BIT(47)), TRANSLATOR_REFUSES);
    assert_int_equal(guest.logged, 0);

    PUT_CODE(WINDOW, "\xf0\xff\x07"); /* lock inc dword [rdi], which would lock the bus */
    GPR(RDI) = PAGE(2) + 62;
    assert_int_equal(rig_run(WINDOW), TRANSLATOR_REFUSES);
    assert_int_equal(guest_get(GPR(RDI), 4), 0);
}

TEST(address_zero_is_not_mistaken_for_an_empty_slot)
{
    PUT_CODE(WINDOW, "\xff\xe3");      /* jmp rbx */
    PUT_CODE(PAGE(1), "\x8b\x03\xf4"); /* mov eax, [rbx]; hlt */
    for (u64 address = 0; address <= PAGE_SLOTS * PAGE_SIZE; address += address ? PAGE_SIZE : 1) {
        GPR(RBX) = address;
        for (u64 rip = WINDOW; rip <= PAGE(1); rip += PAGE_SIZE) {
            assert_int_equal(rig_run(rip), TRANSLATOR_FAULTED);
            assert_int_equal(guest.emul.fault.address, address);
        }
    }
}

TEST(only_a_kernel_with_flat_segments_and_no_debugger_is_fit)
{
    static const struct {
        enum segment_register which;
        struct segment segment;
    } unfit[] = {
        {SEG_SS, {0, UINT32_MAX, .attributes = DATA_SEGMENT | SEGMENT_DPL}},
        {SEG_SS, {0, UINT32_MAX, .attributes = DATA_SEGMENT & ~SEGMENT_BIG}},
        {SEG_CS, {0, UINT32_MAX, .attributes = CODE_SEGMENT & ~SEGMENT_BIG}},
        {SEG_CS, {0, INT32_MAX, .attributes = CODE_SEGMENT}},
        {SEG_CS, {1, UINT32_MAX, .attributes = CODE_SEGMENT}},
        {SEG_DS, {1, UINT32_MAX, .attributes = DATA_SEGMENT}},
        {SEG_DS, {0, UINT32_MAX, .attributes = CODE_SEGMENT}},
        {SEG_ES, {0, INT32_MAX, .attributes = DATA_SEGMENT}},
        {SEG_ES, {0}},
    };

    for (unsigned i = 0; i < COUNT_OF(unfit); i++) {
        guest_reset(4, 0);
        guest.segments[unfit[i].which] = unfit[i].segment;
        assert_int_equal(rig_run(WINDOW), TRANSLATOR_UNFIT);
    }
    guest_reset(4, 0);
    PUT_CODE(WINDOW, "\xf4");
    assert_halts(WINDOW);
    guest_watch(3, PAGE(5), WATCH_WRITES);
    assert_int_equal(rig_run(WINDOW), TRANSLATOR_UNFIT);
    guest.dr7 = 0;
    guest.registers.rflags |= RFLAGS_TF;
    assert_int_equal(rig_run(WINDOW), TRANSLATOR_UNFIT);
}

/* ---- Adaptation ---- */

#define TABLE 2
#define PLAIN 3

/* Returns how many times the store had to be made before it changed its form; 0 if `most` were too
 * few. Before each there are `gap` turns of an empty loop. */
static unsigned stores_to_change(unsigned page, unsigned gap, unsigned most)
{
    u64 adaptations = counters->adaptations;

    PUT_CODE(WINDOW, "\xff\xc9\x79\xfc" /* dec ecx; jns to the start */
                     "\x48\x89\x07"     /* mov [rdi], rax */
                     "\xf4");
    guest.pages[TABLE].guarded = true;
    GPR(RDI) = PAGE(page);
    for (unsigned stores = 1; stores <= most; stores++) {
        GPR(RAX)++;
        GPR(RCX) = gap;
        assert_halts(WINDOW);
        assert_int_equal(guest_get(PAGE(page), 8), GPR(RAX));
        if (counters->adaptations != adaptations)
            return stores;
    }
    return 0;
}

static bool stores_inline(void)
{
    unsigned seen = guest.pages[PLAIN].writes_seen;

    stores_to_change(PLAIN, 0, 1);
    return guest.pages[PLAIN].writes_seen == seen;
}

TEST(a_store_that_keeps_trapping_is_adapted_and_goes_back_ever_more_slowly)
{
    unsigned traps = 1, plains = 1;

    assert_true(stores_inline());
    for (unsigned round = 0; round < 3; round++) {
        unsigned seen = guest.pages[TABLE].writes_seen,
                 more_traps = stores_to_change(TABLE, 0, 999);

        assert_true(more_traps >= 2 * traps);
        assert_int_equal(guest.pages[TABLE].writes_seen - seen, more_traps);
        assert_false(stores_inline());

        unsigned more_plains = 1 + stores_to_change(PLAIN, 0, 9999);

        assert_true(more_plains >= 2 * plains && more_plains > more_traps);
        assert_true(stores_inline());
        traps = more_traps;
        plains = more_plains;
    }
}

TEST(a_store_that_traps_now_and_then_keeps_its_form)
{
    assert_int_equal(stores_to_change(TABLE, 2000, 100), 0);
    assert_int_not_equal(stores_to_change(TABLE, 0, 100), 0);
    for (unsigned i = 0; i < 30; i++)
        assert_int_equal(stores_to_change(PLAIN, 0, 10) + stores_to_change(TABLE, 0, 1), 0);
}

TEST(each_use_of_a_device_is_made_once_and_reported)
{
    PUT_CODE(WINDOW, "\x03\x07\xeb\xfc"); /* add eax, [rdi]; jmp to the start */
    guest.pages[2].gpa = DEVICE;
    guest.device_value = 3;
    GPR(RDI) = PAGE(2);
    emul_hold_state(&guest.emul);
    for (unsigned i = 1; i <= 40; i++) {
        assert_int_equal(translator_run(&translator, RIG_BUDGET), TRANSLATOR_SAVED_EXIT);
        assert_int_equal(translator.stopped_at, WINDOW);
        assert_int_equal(guest.logged, i);
        assert_int_equal(GPR(RAX), 3 * i);
    }
    assert_int_equal(counters->adaptations, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_unit_that_rewrites_itself_runs_the_new_code, rig_start),
        cmocka_unit_test_setup(a_unit_that_rewrites_the_one_it_is_chained_to_runs_the_new_code,
                               rig_start),
        cmocka_unit_test_setup(a_page_of_data_that_becomes_code_is_no_longer_written_inline,
                               rig_start),
        cmocka_unit_test_setup(a_string_instruction_may_rewrite_what_follows_it, rig_start),
        cmocka_unit_test_setup(each_byte_that_another_writer_changes_is_seen_and_no_other,
                               rig_start),
        cmocka_unit_test_setup(an_instruction_across_two_pages_is_fetched_from_both_each_time,
                               rig_start),
        cmocka_unit_test_setup(the_same_bytes_are_translated_anew_for_another_size_of_code,
                               rig_start),
        cmocka_unit_test_setup(the_budget_ends_an_endless_loop, rig_start),
        cmocka_unit_test_setup(a_long_repeat_can_be_paused, rig_start),
        cmocka_unit_test_setup(code_that_is_rewritten_for_ever_leaves_no_long_trail_of_jumps,
                               rig_start),
        cmocka_unit_test_setup(a_cache_that_cannot_grow_is_emptied, rig_start),
        cmocka_unit_test_setup(a_cache_that_fills_its_window_is_emptied, rig_start),
        cmocka_unit_test_setup(without_memory_nothing_is_translated_or_kept, rig_start),
        cmocka_unit_test_setup(a_check_is_not_shared_once_a_high_byte_of_its_base_has_changed,
                               rig_start),
        cmocka_unit_test_setup(what_the_processor_lacks_is_never_emitted, rig_start),
        cmocka_unit_test_setup(what_is_not_known_or_not_ram_is_refused, rig_start),
        cmocka_unit_test_setup(address_zero_is_not_mistaken_for_an_empty_slot, rig_start),
        cmocka_unit_test_setup(only_a_kernel_with_flat_segments_and_no_debugger_is_fit, rig_start),
        cmocka_unit_test_setup(
            a_store_that_keeps_trapping_is_adapted_and_goes_back_ever_more_slowly, rig_start),
        cmocka_unit_test_setup(a_store_that_traps_now_and_then_keeps_its_form, rig_start),
        cmocka_unit_test_setup(each_use_of_a_device_is_made_once_and_reported, rig_start),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
