// Replays a walk's references through the page-walk cache, the nested TLB and the hierarchy.
#include "walk_cache.h"

#include <algorithm>

namespace lab
{

WalkCache::WalkCache(const Profile &profile, Hierarchy &memory)
    : design(profile.design), lookup_cycles(profile.walk_cache_cycles), hierarchy(memory),
      addresses(profile.walk_cache_entries, UINT64_MAX),
      nested_tlb(design == WalkCacheDesign::TWO_D_NESTED_TLB ? profile.nested_tlb_entries : 0)
{
}

bool WalkCache::caches(Reference::Kind kind) const
{
    if (design == WalkCacheDesign::NONE || kind == Reference::GUEST_LAST)
        return false;
    return kind == Reference::GUEST_UPPER || design != WalkCacheDesign::ONE_D;
}

void WalkCache::charge_reference(const Reference &reference, WalkCost &cost)
{
    const bool cacheable = caches(reference.kind);
    unsigned cycles = cacheable ? lookup_cycles : 0;

    if (!cacheable || !move_to_front(addresses.data(), addresses.size(), reference.address)) {
        cycles += hierarchy.access_entry(reference.address);
        cost.memory_references++;
    }
    cost.references++;
    cost.cycles += cycles;
    if (reference.kind >= Reference::NESTED_FOR_TABLE)
        cost.nested_cycles += cycles;
}

bool WalkCache::nested_tlb_hits(const Context &context, const Reference &guest_entry,
                                WalkCost &cost)
{
    const NestedEntry wanted = {guest_entry.guest_address >> PAGE_SHIFT, context.ept_tag(),
                                context.ept_tag() ? uint16_t{0} : context.asid};

    cost.cycles += lookup_cycles;
    cost.nested_cycles += lookup_cycles;
    return move_to_front(nested_tlb.data(), nested_tlb.size(), wanted);
}

WalkCost WalkCache::charge(const Context &context, const Walk &walk)
{
    WalkCost cost;

    // Each step is one reference, with the nested ones that locate it if it is a guest entry.
    for (const Reference *step = walk.begin(); step != walk.end();) {
        const Reference *last = step;

        while (last->kind == Reference::NESTED_FOR_TABLE && last + 1 != walk.end())
            last++;

        const bool located = last != step && last->kind != Reference::NESTED_FOR_TABLE;
        if (located && !nested_tlb.empty() && nested_tlb_hits(context, *last, cost))
            step = last;
        while (step <= last)
            charge_reference(*step++, cost);
    }
    return cost;
}

// Entries are tagged by physical address, not by owner, so any invalidation takes them all.
void WalkCache::flush(const Scope &scope)
{
    std::fill(addresses.begin(), addresses.end(), UINT64_MAX);
    if (!scope.nested_tlb)
        return;

    const auto spared =
        std::remove_if(nested_tlb.begin(), nested_tlb.end(), [&](const auto &entry) {
            Translation tags;

            tags.asid = entry.asid;
            tags.ept_tag = entry.ept_tag;
            return scope.covers(tags);
        });
    std::fill(spared, nested_tlb.end(), NestedEntry{});
}

} // namespace lab
