/* Shadow superpages: what is promoted and when, what demotes it, and where the pages go. */
#include "unit.h"

#include "fakes/fake_memory.h"
#include "kernel.h"
#include "mmu/probe.h"
#include "mmu/shadow/superpage.h"
#include "mmu/superpages.h"

#define RANGES 4
#define PAGES  (RANGES * TABLE_ENTRIES)
#define TICK   UINT64_C(3000000) /* cycles between reviews */
#define SKEW   (5 * PAGE_SIZE)   /* so that no range begins gathered */

static struct processor *const cpu = machine.cpu, *const other = machine.cpu + 1;
static const struct mmu_counters *const counters = &machine.cpu[0].mmu.counters;
static u64 root, now;

static u64 *entry_of(u64 page)
{
    return slot_for(root, 4, page * PAGE_SIZE, 1);
}

/* `step` is odd. Every page of data begins with its own address. */
static void start_with(struct mmu_settings settings, u64 step, u64 flags)
{
    settings.vcpus = 2;
    kernel_start(settings, MODE_SHADOW);
    root = new_space(PAGES, PAGE_SIZE);
    for (u64 gpa = DATA; gpa < MEMORY; gpa += PAGE_SIZE)
        *(u64 *)machine_ram(gpa) = gpa;
    for (u64 page = 0; page < PAGES; page++)
        *entry_of(page) = (DATA + (SKEW + page * step * PAGE_SIZE) % (MEMORY - DATA)) | flags;
    run_in(cpu, root);
    run_in(other, root);
}

static void start(u64 step, u64 flags)
{
    start_with((struct mmu_settings){.options.force_superpages = true}, step, flags);
}

static u64 superpages(void)
{
    return superpages_status(&machine.mmu).bytes / LARGE_PAGE_SIZE;
}

/* Every page of the first `ranges` misses the TLB once, and then come a review and its pauses. */
static void run_for_a_tick(unsigned ranges)
{
    fake_tlb_flush(&cpu->linear, true);
    for (u64 page = 0; page < ranges * TABLE_ENTRIES; page++) {
        struct mmu_inspection found;

        read_pages(cpu, page * PAGE_SIZE, 1, 0);
        fake_tlb_flush(&cpu->linear, true);
        mmu_inspect(&cpu->mmu, GVA(page * PAGE_SIZE), &found);
        if (found.shadow_count == WALK_LEVELS) /* as a processor's walk would */
            ((u64 *)hpa_to_pointer(HPA(found.shadow[2] & PTE_ADDRESS)))[page % TABLE_ENTRIES] |=
                PTE_ACCESSED;
    }
    now += TICK;
    for (unsigned pause = 0; machine_tend_superpages(now) == NEED_GATHERING; pause++)
        assert_true(pause < RANGES);
}

static void assert_intact(void)
{
    for (u64 gpa = DATA; gpa < MEMORY; gpa += PAGE_SIZE)
        assert_int_equal(*(u64 *)machine_ram(gpa), gpa);
    read_pages(other, 0, PAGES / 8, 8 * PAGE_SIZE);
    read_pages(other, WINDOW + DATA, 256, 31 * PAGE_SIZE);
    mmu_audit(&machine.mmu);
}

static void write_leaf_entry(u64 page, u64 value)
{
    u64 gpa = (*slot_for(root, 4, page * PAGE_SIZE, 2) & PTE_ADDRESS) + page % TABLE_ENTRIES * 8;
    struct outcome outcome = machine_access(cpu, &(struct access){WINDOW + gpa, .write = true});

    machine_store(cpu, &outcome, value, 8);
}

static void a_range_takes_one_exchange_for_each_page_at_most(void **state)
{
    (void)state;
    for (u64 step = 1; step <= 37; step += 36) {
        start(step, PAGE);
        assert_intact();
        run_for_a_tick(RANGES);
        assert_int_equal(superpages(), RANGES);
        assert_in_range(counters->pages_moved, PAGES, 2 * PAGES);
        assert_int_equal(read_pages(cpu, 0, PAGES, PAGE_SIZE), 0);
        assert_int_equal(fake_tlb_find_page(&cpu->linear, 0, 0)->size, LARGE_PAGE_SIZE);
        assert_intact();
    }
}

static void a_run_of_pages_disturbs_only_the_regions_that_it_lies_in(void **state)
{
    (void)state;
    start(1, PAGE);
    run_for_a_tick(RANGES);
    assert_int_equal(superpages_status(&machine.mmu).displaced_bytes,
                     (RANGES + 1) * LARGE_PAGE_SIZE);
}

static void a_write_to_the_leaf_demotes_and_the_way_back_is_cheap(void **state)
{
    (void)state;
    start(1, PAGE);
    run_for_a_tick(RANGES);
    assert_intact();

    u64 moved = counters->pages_moved;

    write_leaf_entry(7, *entry_of(7) & ~PTE_ACCESSED);
    assert_int_equal(superpages(), RANGES - 1);
    machine_invlpg(cpu, 7 * PAGE_SIZE, true);
    read_pages(cpu, 0, 7, PAGE_SIZE);
    machine_tend_superpages(now);
    assert_false(*entry_of(7) & PTE_ACCESSED);
    run_for_a_tick(RANGES);
    assert_true(*entry_of(7) & PTE_ACCESSED);
    assert_int_equal(superpages(), RANGES);
    assert_int_equal(counters->pages_moved, moved);

    write_leaf_entry(7, (MEMORY - PAGE_SIZE) | PAGE); /* as a copy on write does */
    machine_invlpg(cpu, 7 * PAGE_SIZE, true);
    run_for_a_tick(RANGES);
    assert_int_equal(superpages(), RANGES);
    assert_int_equal(counters->pages_moved, moved + 2);
    assert_intact();
}

static void a_write_to_a_clean_range_dirties_one_page(void **state)
{
    (void)state;
    start(1, PAGE & ~PTE_DIRTY);
    run_for_a_tick(RANGES);
    assert_int_equal(superpages(), RANGES);
    machine_access(other, &(struct access){9 * PAGE_SIZE, .write = true});
    run_for_a_tick(RANGES);
    assert_int_equal(superpages(), RANGES - 1);
    for (u64 page = 0; page < PAGES; page++)
        assert_int_equal(!!(*entry_of(page) & PTE_DIRTY), page == 9);
}

/* With a flush or without one, and whether the writer is still in nested mode or not. */
static void a_right_that_a_nested_vcpu_adds_is_given(void **state)
{
    static const struct {
        u64 flags, toggled;
        struct access access;
    } cases[] = {
        {PAGE | PTE_NO_EXECUTE, PTE_NO_EXECUTE, {9 * PAGE_SIZE, .fetch = true}},
        {PAGE & ~PTE_USER, PTE_USER, {9 * PAGE_SIZE, .user = true}},
        {PAGE & ~PTE_WRITABLE, PTE_WRITABLE, {9 * PAGE_SIZE, .write = true}},
    };

    (void)state;
    for (unsigned i = 0; i < 3 * COUNT_OF(cases); i++) {
        unsigned which = i % COUNT_OF(cases), then = i / COUNT_OF(cases);

        start(1, cases[which].flags);

        struct paging paging = cpu->guest;

        paging.efer |= EFER_NXE;
        machine_set_state(cpu, &paging);
        run_for_a_tick(RANGES);
        machine_mix(BIT(0));
        *entry_of(9) ^= cases[which].toggled;
        if (then == 1)
            machine_invlpg(cpu, 9 * PAGE_SIZE, true);
        if (then == 2)
            machine_switch(MODE_SHADOW);
        assert_int_equal(machine_access(cpu, &cases[which].access).ending, REACHED);
        assert_int_equal(superpages(), RANGES - 1);
    }
}

static void odd_ranges_are_left_alone(void **state)
{
    (void)state;
    start(1, PAGE);
    *entry_of(100) = *entry_of(101);
    *entry_of(TABLE_ENTRIES + 100) = root | PAGE;
    *entry_of(2 * TABLE_ENTRIES + 100) = GIB | PAGE;
    *entry_of(3 * TABLE_ENTRIES + 100) &= ~PTE_USER;
    run_for_a_tick(RANGES);
    assert_int_equal(counters->promotions + counters->pages_moved, 0);
    assert_int_equal(machine_tend_superpages(now), NEED_REVIEW);
}

static void a_page_that_becomes_a_table_demotes_its_range(void **state)
{
    (void)state;
    start(1, PAGE);
    run_for_a_tick(RANGES);
    run_in(other, *entry_of(3) & PTE_ADDRESS);
    assert_int_equal(superpages(), RANGES - 1);
    mmu_audit(&machine.mmu);
}

static void a_superpage_that_cost_no_copy_gives_way(void **state)
{
    (void)state;
    start(1, PAGE);
    for (u64 page = 0; page < TABLE_ENTRIES; page++)
        *entry_of(PAGES + page) = (DATA + page * PAGE_SIZE) | PAGE;
    read_pages(cpu, PAGES * PAGE_SIZE, 1, 0);
    assert_int_equal(superpages(), 1);
    run_for_a_tick(RANGES);
    assert_int_equal(superpages(), RANGES);
    for (unsigned tick = 0; tick < 3; tick++) { /* but the copies stay */
        read_pages(cpu, PAGES * PAGE_SIZE, 1, 0);
        run_for_a_tick(RANGES);
    }
    assert_int_equal(counters->promotions, 1 + RANGES);
    assert_intact();
}

static void the_superpages_of_a_process_that_ended_unseen_give_way(void **state)
{
    (void)state;
    start(1, PAGE);
    run_for_a_tick(RANGES);
    machine_switch(MODE_NESTED);

    u64 heir = new_space(0, 0);

    for (u64 page = 0; page < PAGES; page++)
        *slot_for(heir, 4, page * PAGE_SIZE, 1) = *entry_of((page + 7) % PAGES);
    run_in(cpu, heir);
    run_in(other, heir);
    machine_switch(MODE_SHADOW);
    run_for_a_tick(RANGES);
    assert_int_equal(counters->promotions, 2 * RANGES);
    assert_int_equal(superpages(), RANGES);
    assert_intact();
}

static void a_range_that_was_refused_gets_another_try_in_time(void **state)
{
    unsigned catch_ups = 0;

    (void)state;
    start(1, PAGE);
    run_in(other, *entry_of(3) & PTE_ADDRESS); /* which guards that page */
    run_for_a_tick(RANGES);
    assert_int_equal(superpages(), RANGES - 1);
    run_in(other, root);
    machine_switch(MODE_NESTED);
    machine_switch(MODE_SHADOW);
    run_for_a_tick(RANGES);
    for (; superpages() < RANGES && catch_ups < 1000; catch_ups++) {
        machine_catch_up(cpu);
        machine_tend_superpages(now += TICK);
    }
    assert_in_range(catch_ups, 64, 200);
}

static void a_gathered_range_is_refilled_as_one_page(void **state)
{
    (void)state;
    start(1, PAGE);
    run_for_a_tick(RANGES);

    u64 moved = counters->pages_moved, prefetched = counters->prefetched;
    u64 fork = new_space(0, 0);

    for (u64 page = 0; page < PAGES; page++)
        *slot_for(fork, 4, page * PAGE_SIZE, 1) = *entry_of(page) & ~PTE_WRITABLE;
    run_in(cpu, fork);
    assert_int_equal(read_pages(cpu, 0, PAGES, PAGE_SIZE), RANGES);
    assert_int_equal(superpages(), 2 * RANGES);
    assert_int_equal(counters->pages_moved, moved);
    assert_int_equal(counters->prefetched, prefetched);
    mmu_audit(&machine.mmu);
}

/* A guest can promote its whole pool on one block, and then drop it all in one exit. The newest
 * leaf is hidden meanwhile, so that a search of the block's leaves would fail. */
static void a_demotion_does_not_search_the_leaves_that_share_its_block(void **state)
{
    enum {
        SHARERS = 8
    };

    (void)state;
    start(1, PAGE);
    for (u64 page = 0; page < SHARERS * TABLE_ENTRIES; page++)
        *entry_of(page) = (DATA + page % TABLE_ENTRIES * PAGE_SIZE) | PAGE;
    read_pages(cpu, 0, SHARERS, LARGE_PAGE_SIZE);
    read_pages(cpu, WINDOW, 64, PAGE_SIZE); /* the tables, while every guard can be seen */
    assert_int_equal(superpages(), SHARERS);

    struct shadow *shadow = machine.mmu.shadow;
    struct shadow_table *newest = superpage_on(shadow, DATA / LARGE_PAGE_SIZE);
    struct shadow_table **place = &shadow->tables[newest->first_slot / TABLE_ENTRIES];

    *place = NULL;
    for (u64 range = 0; range < 6; range += 2)
        write_leaf_entry(range * TABLE_ENTRIES, 0);
    write_leaf_entry(3 * TABLE_ENTRIES, 0);
    *place = newest;
    write_leaf_entry((SHARERS - 1) * TABLE_ENTRIES, 0);
    assert_int_equal(superpages(), SHARERS - 5);
    mmu_audit(&machine.mmu);
    run_in(other, DATA); /* which demotes all that are left on the block */
    assert_int_equal(superpages(), 0);
}

static void nested_pages_follow_and_grow_large_again(void **state)
{
    struct nested_format format = machine_nested_format;
    struct probe probe;
    struct error error;

    (void)state;
    format.accessed = BIT(9); /* the probe needs one */
    start_with((struct mmu_settings){.options.force_superpages = true, .nested_format = &format},
               37, PAGE);
    assert_true(probe_create(&probe, &machine.mmu, true, &error));
    run_for_a_tick(RANGES);
    machine_switch(MODE_NESTED);
    assert_int_equal(nested_find(machine.mmu.nested.root, GPA(DATA)).size, PAGE_SIZE);
    do {
        assert_intact();
        assert_true(probe_begin(&probe, &other->mmu));
        core_kick(1);
        machine_tend_superpages(now); /* which must wait for the probe */
        assert_intact();
        probe_end(&probe, &other->mmu);
        core_kick(1);
    } while (machine_tend_superpages(now) != NEED_NOTHING);
    for (u64 gpa = 0; gpa < MEMORY; gpa += LARGE_PAGE_SIZE)
        assert_int_equal(nested_find(machine.mmu.nested.root, GPA(gpa)).size, LARGE_PAGE_SIZE);
    probe_destroy(&probe);
}

static unsigned ticks_until_promoted(void)
{
    unsigned ticks = 0;

    for (; !superpages(); ticks++) {
        assert_true(ticks < 1000);
        run_for_a_tick(1);
    }
    return ticks;
}

static void only_hot_ranges_are_promoted(void **state)
{
    (void)state;
    start_with((struct mmu_settings){0}, 1, PAGE);
    read_pages(cpu, 0, RANGES, LARGE_PAGE_SIZE);
    assert_in_range(ticks_until_promoted(), 3, 10);
    for (unsigned tick = 0; tick < 100; tick++)
        machine_tend_superpages(now += TICK);
    assert_int_equal(counters->promotions, 1);
}

/* The range needs no copy, so the test does not depend on how fast this host makes one. */
static void churn_makes_promotion_wait_longer_and_rest_mends_that(void **state)
{
    unsigned ticks = 0;

    (void)state;
    start_with((struct mmu_settings){0}, 1, PAGE);
    for (u64 page = 0; page < TABLE_ENTRIES; page++)
        *entry_of(page) = (DATA + page * PAGE_SIZE) | PAGE;
    assert_int_equal(ticks_until_promoted(), 1);
    for (unsigned round = 0; round < 400 && ticks < 3; round++) {
        write_leaf_entry(0, *entry_of(0));
        ticks = ticks_until_promoted();
    }
    assert_int_equal(ticks, 3);
    machine_tend_superpages(now += 10000 * TICK);
    write_leaf_entry(0, *entry_of(0));
    assert_int_equal(ticks_until_promoted(), 2);
}

static void the_survey_tells_what_could_be_promoted(void **state)
{
    (void)state;
    start(1, PAGE);
    *entry_of(0) &= ~PTE_ACCESSED;
    for (u64 page = TABLE_ENTRIES; page < 2 * TABLE_ENTRIES; page++)
        *entry_of(page) = (DATA + page * PAGE_SIZE) | PAGE;
    for (u64 address = 0; address < MEMORY; address += LARGE_PAGE_SIZE)
        *slot_for(root, 4, WINDOW + address, 2) |= PTE_USER;

    struct superpage_survey survey = superpages_survey(&cpu->mmu);

    assert_int_equal(survey.small_bytes, RANGES * LARGE_PAGE_SIZE);
    assert_int_equal(survey.promotable_bytes, (RANGES - 1) * LARGE_PAGE_SIZE);
    assert_int_equal(survey.scattered_bytes, (RANGES - 2) * LARGE_PAGE_SIZE);
}

static void the_index_of_places_is_given_back_and_done_without(void **state)
{
    (void)state;
    machine_destroy();

    u64 free = fake_memory_free;

    start(37, PAGE);
    run_for_a_tick(RANGES);
    machine_destroy();
    assert_int_equal(fake_memory_free, free);

    fake_memory_free = MEMORY + 2 * MIB;
    start(1, PAGE);
    run_for_a_tick(RANGES);
    assert_int_equal(superpages_status(&machine.mmu).price + counters->promotions, 0);
    assert_intact();
    machine_destroy();
    assert_int_equal(fake_memory_free, MEMORY + 2 * MIB);
    fake_memory_free = free;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_range_takes_one_exchange_for_each_page_at_most),
        cmocka_unit_test(a_run_of_pages_disturbs_only_the_regions_that_it_lies_in),
        cmocka_unit_test(a_write_to_the_leaf_demotes_and_the_way_back_is_cheap),
        cmocka_unit_test(a_write_to_a_clean_range_dirties_one_page),
        cmocka_unit_test(a_right_that_a_nested_vcpu_adds_is_given),
        cmocka_unit_test(odd_ranges_are_left_alone),
        cmocka_unit_test(a_page_that_becomes_a_table_demotes_its_range),
        cmocka_unit_test(a_superpage_that_cost_no_copy_gives_way),
        cmocka_unit_test(the_superpages_of_a_process_that_ended_unseen_give_way),
        cmocka_unit_test(a_range_that_was_refused_gets_another_try_in_time),
        cmocka_unit_test(a_gathered_range_is_refilled_as_one_page),
        cmocka_unit_test(a_demotion_does_not_search_the_leaves_that_share_its_block),
        cmocka_unit_test(nested_pages_follow_and_grow_large_again),
        cmocka_unit_test(only_hot_ranges_are_promoted),
        cmocka_unit_test(churn_makes_promotion_wait_longer_and_rest_mends_that),
        cmocka_unit_test(the_survey_tells_what_could_be_promoted),
        cmocka_unit_test(the_index_of_places_is_given_back_and_done_without),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
