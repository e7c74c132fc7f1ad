/* What each of the shadow MMU's techniques saves, counted in exits, with it on and with it off.
 * That they are right is the model test's business. */
#include <string.h>

#include "unit.h"

#include "fakes/fake_memory.h"
#include "kernel.h"
#include "mmu/shadow/shadow.h"
#include "mmu/superpages.h"

#define ALL_ON MMU_TECHNIQUES

static struct processor *const cpu = machine.cpu;

static void start(enum mmu_technique off, u64 pool_size)
{
    kernel_start(
        (struct mmu_settings){.vcpus = 1, .has_pcid = true, .options = {1U << off, pool_size}},
        MODE_SHADOW);
}

static u64 exits_on_returning_to_a_space(enum mmu_technique off)
{
    start(off, 0);

    u64 first = new_space(4, LARGE_PAGE_SIZE), second = new_space(1, 0);

    run_in(cpu, first);
    assert_int_equal(read_pages(cpu, 0, 4, LARGE_PAGE_SIZE), 4);
    run_in(cpu, second);
    run_in(cpu, first);
    return read_pages(cpu, 0, 4, LARGE_PAGE_SIZE);
}

static void cached_roots_survive_cr3_loads(void **state)
{
    (void)state;
    assert_int_equal(exits_on_returning_to_a_space(ALL_ON), 0);
    assert_int_equal(exits_on_returning_to_a_space(MMU_CACHED_ROOTS), 4);
}

static u64 exits_for_rewriting_a_leaf(enum mmu_technique off)
{
    u64 exits = 0;

    start(off, 0);
    run_in(cpu, new_space(100, PAGE_SIZE));
    read_pages(cpu, 0, 100, PAGE_SIZE);
    read_pages(cpu, WINDOW, 1, 0);
    for (unsigned i = 0; i < 100; i++) /* long enough for a quiet table to be guarded */
        run_in(cpu, cpu->guest.cr3);
    for (u64 page = 0; page < 100; page++)
        exits += write_entry(cpu, slot_for(cpu->guest.cr3, 4, page * PAGE_SIZE, 1), DATA | PAGE);
    run_in(cpu, cpu->guest.cr3);
    assert_int_equal(read_pages(cpu, 0, 100, PAGE_SIZE), 0);
    return exits;
}

static void a_leaf_that_is_being_written_traps_once(void **state)
{
    (void)state;
    /* And once more here, since this TLB keeps the read-only entry that caused the fault. */
    assert_int_equal(exits_for_rewriting_a_leaf(ALL_ON), 2);
    assert_int_equal(exits_for_rewriting_a_leaf(MMU_UNSYNC), 100);
}

static u64 exits_for_new_neighbours(enum mmu_technique off)
{
    start(off, 0);
    run_in(cpu, new_space(1, 0));
    read_pages(cpu, 0, 1, 0);
    for (u64 page = 1; page <= 50; page++)
        write_entry(cpu, slot_for(cpu->guest.cr3, 4, page * PAGE_SIZE, 1), DATA | PAGE);
    return read_pages(cpu, PAGE_SIZE, 50, PAGE_SIZE);
}

static void one_fault_fills_its_neighbours(void **state)
{
    (void)state;
    assert_int_equal(exits_for_new_neighbours(ALL_ON), 1);
    assert_int_equal(exits_for_new_neighbours(MMU_PREFETCH), 50);
}

static u64 exits_for_the_kernel_in_a_new_space(enum mmu_technique off)
{
    start(off, 0);

    u64 first = new_space(0, 0), second = new_space(0, 0);

    run_in(cpu, first);
    read_pages(cpu, WINDOW + DATA, 1, 0);
    run_in(cpu, second);
    fake_tlb_flush(&cpu->linear, true);
    return read_pages(cpu, WINDOW + DATA, 1, 0);
}

static void a_new_root_inherits_what_is_shared(void **state)
{
    (void)state;
    assert_int_equal(exits_for_the_kernel_in_a_new_space(ALL_ON), 0);
    assert_int_equal(exits_for_the_kernel_in_a_new_space(MMU_PREFILL), 1);
}

static unsigned shadow_depth(u64 address)
{
    u64 entries[WALK_LEVELS];

    read_pages(cpu, address, 1, 0);
    return shadow_walk(&cpu->mmu, GVA(address), entries);
}

static void large_pages_are_kept_unless_they_cover_a_table(void **state)
{
    (void)state;
    start(ALL_ON, 0);
    run_in(cpu, new_space(0, 0));
    assert_int_equal(shadow_depth(WINDOW + DATA), 3);
    assert_int_equal(shadow_depth(WINDOW), 4);
    start(MMU_LARGE_PAGES, 0);
    run_in(cpu, new_space(0, 0));
    assert_int_equal(shadow_depth(WINDOW + DATA), 4);
}

static u64 exits_for_recycling_a_root(enum mmu_technique off)
{
    u64 exits = 0;

    start(off, 0);

    u64 dead = new_space(1, 0), alive = new_space(0, 0);

    run_in(cpu, dead);
    read_pages(cpu, 0, 1, 0);
    run_in(cpu, alive);
    for (u64 i = 0; i < 50; i++)
        exits += write_entry(cpu, machine_ram(dead + 8 * i), 0);
    return exits;
}

static void a_freed_root_traps_once(void **state)
{
    (void)state;
    assert_int_equal(exits_for_recycling_a_root(ALL_ON), 1);
    assert_int_equal(exits_for_recycling_a_root(MMU_RECLAIM), 50);
}

/* Whether the processor still has `address` after the guest has been to another space and back. */
static bool tlb_survives(enum mmu_technique off, bool has_pcid, u64 address)
{
    u64 gpa;

    start(off, 0);
    machine.mmu.settings.has_pcid = has_pcid;

    u64 first = new_space(1, 0), second = new_space(0, 0);

    for (unsigned round = 0; round < 2; round++) {
        run_in(cpu, first);
        read_pages(cpu, address, 1, 0);
        run_in(cpu, second);
    }
    run_in(cpu, first);
    return machine_tlb_allows(cpu, &(struct access){.address = address}, &gpa);
}

static void tags_and_global_pages_keep_the_tlb_warm(void **state)
{
    (void)state;
    assert_true(tlb_survives(ALL_ON, true, 0));
    assert_false(tlb_survives(MMU_ROOT_TAGS, true, 0));
    assert_true(tlb_survives(ALL_ON, false, WINDOW + DATA));
    assert_false(tlb_survives(MMU_GLOBAL_PAGES, false, WINDOW + DATA));
}

static u64 walks_for_translating_twice(enum mmu_technique off)
{
    start(off, 0);
    run_in(cpu, new_space(20, PAGE_SIZE));
    for (u64 i = 0; i < 40; i++)
        machine_emulate(cpu, &(struct access){.address = i % 20 * PAGE_SIZE});
    return cpu->mmu.counters.hash_misses;
}

static void the_hash_tlb_saves_walks(void **state)
{
    (void)state;
    assert_int_equal(walks_for_translating_twice(ALL_ON), 20);
    assert_int_equal(walks_for_translating_twice(MMU_HASH_TLB), 40);
}

static void a_full_pool_evicts_and_the_guest_goes_on(void **state)
{
    (void)state;
    start(ALL_ON, 400 * KIB);
    run_in(cpu, new_space(400, LARGE_PAGE_SIZE));
    read_pages(cpu, 0, 400, LARGE_PAGE_SIZE);
    read_pages(cpu, 0, 400, LARGE_PAGE_SIZE);
    assert_true(cpu->mmu.counters.evictions > 400);
    mmu_audit(&machine.mmu);
}

/* Of 400 leaves with `pages` entries each, after one catch-up. */
static unsigned leaves_guarded(unsigned pages)
{
    unsigned guarded = 0;

    start(ALL_ON, 0);

    u64 root = new_space(0, 0);

    for (u64 leaf = 0; leaf < 400; leaf++) {
        u64 *entries = slot_for(root, 4, leaf * LARGE_PAGE_SIZE, 1);

        for (unsigned page = 0; page < pages; page++)
            entries[page] = DATA | LINK;
    }
    run_in(cpu, root);
    read_pages(cpu, 0, 400, LARGE_PAGE_SIZE);
    machine_catch_up(cpu);
    for (u64 leaf = 0; leaf < 400; leaf++)
        guarded += mmu_is_guarded(&cpu->mmu,
                                  GPA(*slot_for(root, 4, leaf * LARGE_PAGE_SIZE, 2) & PTE_ADDRESS));
    mmu_audit(&machine.mmu);
    return guarded;
}

static void only_so_many_entries_stay_unsynchronised(void **state)
{
    (void)state;
    assert_int_equal(leaves_guarded(1), 0);
    assert_int_equal(leaves_guarded(TABLE_ENTRIES), 400);
}

/* The true fault leaves the vCPU with a path that ends at the directory. */
static void a_remembered_path_follows_the_links(void **state)
{
    struct access access = {.address = LARGE_PAGE_SIZE};

    (void)state;
    start(ALL_ON, 0);

    u64 root = new_space(1, 0), other = new_space(2, LARGE_PAGE_SIZE);
    const u64 *link = slot_for(root, 4, LARGE_PAGE_SIZE, 2);

    run_in(cpu, root);
    read_pages(cpu, 0, 1, 0);
    assert_int_equal(machine_access(cpu, &access).ending, FAULTED);
    run_in(cpu, other);
    read_pages(cpu, LARGE_PAGE_SIZE, 1, 0);
    run_in(cpu, root);
    assert_int_equal(machine_access(cpu, &access).ending, FAULTED);
    write_entry(cpu, link, *slot_for(other, 4, LARGE_PAGE_SIZE, 2));
    read_pages(cpu, LARGE_PAGE_SIZE, 1, 0);
    write_entry(cpu, slot_for(root, 4, LARGE_PAGE_SIZE, 1), 0);
    machine_invlpg(cpu, LARGE_PAGE_SIZE, true);
    assert_int_equal(machine_access(cpu, &access).ending, FAULTED);
}

static void a_page_with_many_writers_is_guarded_from_all(void **state)
{
    (void)state;
    start(ALL_ON, 0);

    u64 root = new_space(0, 0), next = new_space(0, 0);

    for (u64 alias = 0; alias < 20; alias++)
        *slot_for(root, 4, alias * LARGE_PAGE_SIZE, 1) = next | PAGE;
    run_in(cpu, root);
    read_pages(cpu, 0, 20, LARGE_PAGE_SIZE);
    run_in(cpu, next);
    run_in(cpu, root);
    assert_true(mmu_is_guarded(&cpu->mmu, GPA(next)));
    for (u64 alias = 0; alias < 20; alias++) {
        u64 entries[WALK_LEVELS];

        assert_int_equal(shadow_walk(&cpu->mmu, GVA(alias * LARGE_PAGE_SIZE), entries), 4);
        assert_int_equal(entries[3] & (PTE_PRESENT | PTE_WRITABLE), PTE_PRESENT);
    }
}

static void a_large_page_with_many_writers_is_taken_from_all(void **state)
{
    (void)state;
    start(ALL_ON, 0);

    u64 root = new_space(0, 0), entries[WALK_LEVELS];

    for (u64 alias = 0; alias < 20; alias++)
        *slot_for(root, 4, alias * LARGE_PAGE_SIZE, 2) = DATA | PAGE | PTE_LARGE;
    run_in(cpu, root);
    read_pages(cpu, 0, 20, LARGE_PAGE_SIZE);
    run_in(cpu, DATA);
    run_in(cpu, root);
    for (u64 alias = 0; alias < 20; alias++) {
        assert_int_equal(shadow_walk(&cpu->mmu, GVA(alias * LARGE_PAGE_SIZE), entries), 3);
        assert_int_equal(entries[2], 0);
    }
}

static void an_intercepted_invlpg_empties_the_walk_caches_under_nested_paging(void **state)
{
    (void)state;
    start(ALL_ON, 0);
    run_in(cpu, new_space(1, 0));
    machine_switch(MODE_NESTED);
    fake_tlb_add(&cpu->linear, 0, 0, &(struct stage){.level = 1, .size = LARGE_PAGE_SIZE});
    machine_invlpg(cpu, WINDOW, true);
    assert_int_equal(cpu->linear.count, 0);
}

/* The second root for unpaged memory stands where the first did, and so has its tag. */
static void an_unpaged_guest_cannot_write_a_table_through_an_old_nested_mapping(void **state)
{
    (void)state;
    kernel_start((struct mmu_settings){.vcpus = 1,
                                       .unpaged_needs_nested = true,
                                       .options.disabled = 1U << MMU_RECLAIM},
                 MODE_SHADOW);

    struct paging unpaged = cpu->guest;
    u64 root = new_space(0, 0), first_tag = cpu->hardware.nested_root.addr;
    struct access write = {root + 64, .write = true};

    assert_false(machine_access(cpu, &write).emulated);
    run_in(cpu, root);
    for (unsigned i = 0; i < 3;
         i++) /* a shootdown frees the three old tables; take the other two */
        run_in(cpu, new_space(0, 0));
    machine_set_state(cpu, &unpaged);
    assert_int_equal(cpu->hardware.nested_root.addr, first_tag);
    assert_true(machine_access(cpu, &write).emulated);
}

static void the_mmu_takes_8_mib_and_a_few_per_cent_and_gives_it_back(void **state)
{
    (void)state;
    machine_destroy();
    for (u64 memory = 256 * MIB; memory <= 4 * GIB; memory *= 4) {
        u64 before = fake_memory_free;

        machine_create(
            (struct mmu_settings){.memory = memory, .vcpus = 3, .nested_page = PAGE_SIZE},
            MODE_SHADOW);
        assert_in_range(before - fake_memory_free, memory, memory + 8 * MIB + memory / 40);
        machine_destroy();
        assert_int_equal(fake_memory_free, before);
    }
}

/* AMD-V reads the PDPTEs from memory at each nested walk, so a guest can run with a bad one. */
static void a_bad_pdpte_spoils_only_its_own_gigabyte(void **state)
{
    struct paging_state real = {CR0_PG | CR0_WP, 0x1000, CR4_PAE, 0, {0}};
    struct mmu_cpu *own = &machine.cpu->mmu;

    (void)state;
    kernel_start((struct mmu_settings){.vcpus = 1}, MODE_NESTED);

    u64 *pdpte = machine_ram(real.cr3);

    pdpte[0] = 0x2000 | PTE_PRESENT;
    pdpte[1] = 0x2000 | PTE_PRESENT | PTE_WRITABLE;
    *(u64 *)machine_ram(0x2000) = PTE_PRESENT | PTE_LARGE;
    mmu_read_back(own, &(struct controls){.cr0_owned = ~0U, .cr4_owned = ~0U}, real);
    real = own->walker.state;
    mmu_switch(&machine.mmu, BIT(0));
    mmu_attach(own, &real);

    struct fault good = {.gva = GVA(0)}, bad = {.gva = GVA(GIB)};

    assert_int_equal(mmu_page_fault(own, &good), FAULT_RESUME);
    assert_int_equal(mmu_page_fault(own, &bad), FAULT_INJECT);
    assert_int_equal(bad.error_code, PF_PRESENT | PF_RESERVED);
    assert_int_equal(((u64 *)hpa_to_pointer(HPA(own->hardware.cr3)))[1], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_pdpte_spoils_only_its_own_gigabyte),
        cmocka_unit_test(cached_roots_survive_cr3_loads),
        cmocka_unit_test(a_leaf_that_is_being_written_traps_once),
        cmocka_unit_test(one_fault_fills_its_neighbours),
        cmocka_unit_test(a_new_root_inherits_what_is_shared),
        cmocka_unit_test(large_pages_are_kept_unless_they_cover_a_table),
        cmocka_unit_test(a_freed_root_traps_once),
        cmocka_unit_test(tags_and_global_pages_keep_the_tlb_warm),
        cmocka_unit_test(the_hash_tlb_saves_walks),
        cmocka_unit_test(a_full_pool_evicts_and_the_guest_goes_on),
        cmocka_unit_test(only_so_many_entries_stay_unsynchronised),
        cmocka_unit_test(a_remembered_path_follows_the_links),
        cmocka_unit_test(a_page_with_many_writers_is_guarded_from_all),
        cmocka_unit_test(a_large_page_with_many_writers_is_taken_from_all),
        cmocka_unit_test(an_intercepted_invlpg_empties_the_walk_caches_under_nested_paging),
        cmocka_unit_test(an_unpaged_guest_cannot_write_a_table_through_an_old_nested_mapping),
        cmocka_unit_test(the_mmu_takes_8_mib_and_a_few_per_cent_and_gives_it_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
