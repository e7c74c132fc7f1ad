// The memory hierarchy that data and page entries share: two private levels, a shared third, and
// memory. It keeps tags only.
#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "profile.h"

namespace lab
{

// Makes `item` the first of a list kept newest first, and says whether it was in the list already.
// If it was not, the oldest falls out.
template <typename Item> bool move_to_front(Item *list, unsigned length, const Item item)
{
    Item carried = item;

    for (unsigned i = 0; i < length; i++) {
        std::swap(carried, list[i]);
        if (carried == item)
            return true;
    }
    return false;
}

// One level, with least-recently-used replacement.
struct Cache {
    explicit Cache(const CacheProfile &profile);

    // Says whether the line was there; it is afterwards.
    bool touch(uint32_t line)
    {
        return move_to_front(lines.data() + size_t{line & set_mask} * ways, ways, line);
    }

    uint32_t set_mask;
    uint32_t ways;
    unsigned cycles;
    std::vector<uint32_t> lines;
};

class Hierarchy
{
  public:
    static constexpr unsigned LINE_SHIFT = 6;

    Hierarchy(const Profile &profile, Cache &shared);

    // The cycles that a load or store waits. A first-level hit is part of the instruction's cycle.
    unsigned access_data(uint64_t address);

    // The cycles that the walker waits for an entry. It reads from the second level.
    unsigned access_entry(uint64_t address);

    const Cache &first_level() const
    {
        return l1;
    }

  private:
    static constexpr unsigned STREAMS = 8;

    unsigned beyond_l1(uint32_t line);
    bool continues_stream(uint32_t line);

    Cache l1;
    Cache l2;
    Cache &l3;
    unsigned memory_cycles;
    unsigned stream_cycles;
    std::array<uint32_t, STREAMS> streams{}; // the latest line of each
    unsigned next_stream = 0;
};

} // namespace lab
