// What an access to the memory hierarchy costs.
#include "cache.h"

#include <algorithm>

namespace lab
{

Cache::Cache(const CacheProfile &profile)
    : set_mask(profile.lines.entries ? profile.lines.entries / profile.lines.ways - 1 : 0),
      ways(profile.lines.entries ? profile.lines.ways : 0), cycles(profile.cycles),
      lines(profile.lines.entries, UINT32_MAX)
{
}

Hierarchy::Hierarchy(const Profile &profile, Cache &shared)
    : l1(profile.l1), l2(profile.l2), l3(shared), memory_cycles(profile.memory_cycles),
      stream_cycles(profile.stream_cycles)
{
}

unsigned Hierarchy::beyond_l1(uint32_t line)
{
    if (l2.touch(line))
        return l2.cycles;
    return l3.touch(line) ? l3.cycles : memory_cycles;
}

// Stands in for the prefetchers: a miss next to a recent one is limited by bandwidth, not latency.
bool Hierarchy::continues_stream(uint32_t line)
{
    for (uint32_t &latest : streams) {
        if (line == latest + 1 || line == latest - 1) {
            latest = line;
            return true;
        }
    }
    streams[next_stream++ % STREAMS] = line;
    return false;
}

unsigned Hierarchy::access_data(uint64_t address)
{
    const uint32_t line = address >> LINE_SHIFT;

    if (l1.touch(line))
        return 0;

    const unsigned cycles = beyond_l1(line);
    return continues_stream(line) ? std::min(cycles, stream_cycles) : cycles;
}

unsigned Hierarchy::access_entry(uint64_t address)
{
    return beyond_l1(address >> LINE_SHIFT);
}

} // namespace lab
