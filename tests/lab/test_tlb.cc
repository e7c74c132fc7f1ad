// The TLBs: capacity, tags, splinters, loans, and the exact reach of each invalidation.
#include <set>

#include "rig.h"

namespace
{

void sweep(Rig &rig, unsigned pages, uint64_t stride)
{
    for (unsigned i = 0; i < pages; i++) {
        rig.map(GIB + i * stride, FRAME | OPEN);
        rig.touch(GIB + i * stride);
    }
}

void capacity_and_conflicts(void **)
{
    const struct {
        unsigned pages, stride, second_pass_walks;
    } cases[] = {{512, 1, 0}, {1024, 1, 1024}, {64, 128, 0}, {128, 128, 128}};

    for (const auto &each : cases) {
        Rig rig;

        rig.start(Paging::LONG);
        sweep(rig, each.pages, each.stride * PAGE);
        sweep(rig, each.pages, each.stride * PAGE);
        assert_int_equal(rig.walks(), each.pages + each.second_pass_walks);
    }
}

void a_page_in_use_stays_and_the_others_are_recalled(void **)
{
    Rig rig;

    rig.start(Paging::LONG);
    rig.map(ADDRESS + GIB, FRAME | OPEN);
    sweep(rig, 65, PAGE);
    for (unsigned i = 65; i < 2000; i++) {
        rig.map(GIB + i * PAGE, FRAME | OPEN);
        rig.touch(GIB + i * PAGE);
        rig.touch(ADDRESS + GIB);
    }
    assert_int_equal(rig.walks(), 2001);

    rig.cores[0]->flush({});
    assert_int_equal(std::set<uint64_t>(rig.recalled.begin(), rig.recalled.end()).size(), 2001);
}

void every_page_lent_from_a_large_entry_comes_back(void **)
{
    Rig rig;

    rig.start(Paging::LONG);
    rig.map(GIB, FRAME | OPEN, 21);
    for (unsigned i = 0; i < 512; i++)
        rig.touch(GIB + i * PAGE);
    rig.cores[0]->flush(scope_of_invlpg(rig.context, GIB + MIB));
    assert_int_equal(std::set<uint64_t>(rig.recalled.begin(), rig.recalled.end()).size(), 512);
}

void small_nested_pages_splinter_a_large_guest_page(void **)
{
    for (const unsigned nested_shift : {12, 21}) {
        Rig rig;
        const unsigned walks_a_pass = nested_shift == 12 ? 8 : 1;

        rig.start(Paging::LONG, Nesting::EPT, nested_shift);
        rig.map(GIB, FRAME | OPEN, 21);
        for (unsigned pass = 1; pass <= 2; pass++) {
            for (unsigned i = 0; i < 8; i++)
                assert_int_equal(rig.touch(GIB + i * PAGE), GUEST_BASE + FRAME + i * PAGE);
            assert_int_equal(rig.walks(), pass * walks_a_pass);
            rig.cores[0]->flush(scope_of_invlpg(rig.context, GIB + MIB));
        }
    }
}

void a_stale_entry_is_served_but_a_missing_right_is_looked_up(void **)
{
    Rig rig;

    rig.start(Paging::LONG);
    rig.map(ADDRESS, FRAME | PRESENT);
    rig.touch(ADDRESS);
    rig.map(ADDRESS, (FRAME + PAGE) | OPEN);
    assert_int_equal(rig.touch(ADDRESS), FRAME);
    assert_int_equal(rig.touch(ADDRESS, STORE), FRAME + PAGE);
    assert_int_equal(rig.touch(ADDRESS), FRAME + PAGE);
}

void the_first_store_to_a_clean_page_walks_again(void **)
{
    for (const uint64_t dirty : {uint64_t{0}, DIRTY}) {
        Rig rig;

        rig.start(Paging::LONG);
        rig.map(ADDRESS, FRAME | OPEN | dirty);
        for (const Access access : {LOAD, STORE, STORE})
            rig.touch(ADDRESS, access);
        assert_int_equal(rig.walks(STORE), dirty ? 0 : 1);
    }
}

// Fills the TLB with one entry of each kind, flushes, and names those that have gone:
//   p plain (ASID 1, PCID 5)   g global   n next page   c PCID 6   a ASID 2   h host   e, f EPT
std::string lost_to(const std::optional<Scope> &scope)
{
    const auto make = [](uint16_t asid, uint16_t pcid, uint64_t ept = 0) {
        Context context{Paging::LONG, ept ? Nesting::EPT : Nesting::NONE, 0, ept};

        context.asid = asid;
        context.pcid = pcid;
        return context;
    };
    const struct {
        char name;
        Context context;
        uint64_t page;
    } kinds[] = {
        {'p', make(1, 5), 0},      {'g', make(1, 7), 2 * PAGE}, {'n', make(1, 5), PAGE},
        {'c', make(1, 6), 0},      {'a', make(2, 5), 0},        {'h', make(0, 5), 0},
        {'e', make(1, 5, MIB), 0}, {'f', make(2, 5, GIB), 0},
    };
    Tlb tlb(test_profile().data_tlb, [](uint64_t) {});
    std::string lost;

    for (const auto &[name, context, page] : kinds) {
        Translation entry{page};

        entry.ept_tag = context.ept_tag();
        entry.asid = context.asid;
        entry.pcid = context.pcid;
        entry.shift = entry.guest_shift = PAGE_SHIFT;
        entry.global = name == 'g';
        assert_null(tlb.find(context, page).translation);
        tlb.insert(entry, page);
    }
    assert_non_null(tlb.find(make(1, 5), 2 * PAGE).translation);
    if (scope)
        tlb.flush(*scope);
    for (const auto &[name, context, page] : kinds)
        if (!tlb.find(context, page).translation)
            lost += name;
    return lost;
}

void invalidations_reach_exactly_as_far_as_promised(void **)
{
    constexpr uint64_t CR0_PG = 1U << 31, CR0_WP = 1 << 16, CR4_PGE = 1 << 7, CR4_SMEP = 1 << 20;
    Context now;
    now.asid = 1;
    now.pcid = 5;
    const std::pair<std::optional<Scope>, const char *> cases[] = {
        {scope_of_invlpg(now, 8), "pe"},
        {scope_of_invlpg(now, 2 * PAGE), "g"},
        {scope_of_cr3_load(now), "pne"},
        {scope_of_cr0_write(1, CR0_PG, 0), "pgnce"},
        {scope_of_cr0_write(1, CR0_WP, 0), ""},
        {scope_of_cr4_write(now, CR4_PGE, 0), "pgnce"},
        {scope_of_cr4_write(now, 0, CR4_SMEP), "pgne"},
        {scope_of_cr4_write(now, CR4_SMEP, 0), ""},
        {scope_of_invpcid(1, 0, 6, 0), "c"},
        {scope_of_invpcid(1, 0, 7, 2 * PAGE), ""},
        {scope_of_invpcid(1, 1, 5, 0), "pne"},
        {scope_of_invpcid(1, 2, 0, 0), "pgnce"},
        {scope_of_invpcid(1, 3, 0, 0), "pnce"},
        {scope_of_invvpid(0, 1, 0), "pce"},
        {scope_of_invvpid(1, 2, 0), "af"},
        {scope_of_invvpid(2, 0, 0), "pgncaef"},
        {scope_of_invvpid(3, 1, 0), "pnce"},
        {scope_of_invept(1, MIB | 0x1e), "e"},
        {scope_of_invept(2, 0), "ef"},
        {scope_of_invlpga(1, PAGE), "n"},
        {scope_of_tlb_control(0, 1), ""},
        {scope_of_tlb_control(1, 1), "pgncahef"},
        {scope_of_tlb_control(3, 1), "pgnce"},
        {scope_of_tlb_control(7, 1), "pnce"},
    };

    for (const auto &[scope, expected] : cases)
        assert_string_equal(lost_to(scope).c_str(), expected);
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(capacity_and_conflicts),
        cmocka_unit_test(a_page_in_use_stays_and_the_others_are_recalled),
        cmocka_unit_test(every_page_lent_from_a_large_entry_comes_back),
        cmocka_unit_test(small_nested_pages_splinter_a_large_guest_page),
        cmocka_unit_test(a_stale_entry_is_served_but_a_missing_right_is_looked_up),
        cmocka_unit_test(the_first_store_to_a_clean_page_walks_again),
        cmocka_unit_test(invalidations_reach_exactly_as_far_as_promised),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
