// When the hypervisor wrote each word of memory, and whether it has finished with that change.
//
// A core's time in the hypervisor is cut into episodes, each ending when it enters a guest or
// halts. Until then the core may still be about to flush, or to ask other cores to; after that its
// writes are *published*. The tables are hashed without tags. A collision makes a write look later
// than it was, which can hide a missing flush but not invent one.
#pragma once

#include <cstdint>
#include <vector>

#include "translation.h"

namespace lab
{

class History
{
  public:
    using Episode = uint64_t;             // ordered by start; the low bits name the core
    using Horizon = std::vector<Episode>; // each core's latest published episode

    explicit History(unsigned cores) : open(cores), closed(cores)
    {
        for (unsigned core = 0; core < cores; core++)
            begin_episode(core);
    }

    void begin_episode(unsigned core)
    {
        open[core] = ++serial << CORE_BITS | core;
    }

    void publish(unsigned core)
    {
        closed[core] = open[core];
    }

    const Horizon &horizon() const
    {
        return closed;
    }

    void note_write(unsigned core, uint64_t address)
    {
        writes[word_index(address)] = open[core];
    }

    void note_visit(unsigned core, uint64_t address)
    {
        visits[frame_index(address)] = {address >> PAGE_SHIFT, open[core]};
    }

    bool published(uint64_t address, const Horizon &by) const
    {
        const Episode write = writes[word_index(address)];

        return write <= by[write & low_bits(CORE_BITS)];
    }

    // Whether the hypervisor has used a frame in or after the episode that last wrote a word.
    bool visited_since_write(uint64_t frame, uint64_t word) const
    {
        const Visit &visit = visits[frame_index(frame)];

        return visit.frame == frame >> PAGE_SHIFT && visit.episode >= writes[word_index(word)];
    }

  private:
    static constexpr unsigned CORE_BITS = 8;
    static constexpr unsigned WORD_BITS = 20;
    static constexpr unsigned FRAME_BITS = 16;

    struct Visit {
        uint64_t frame;
        Episode episode;
    };

    static size_t word_index(uint64_t address)
    {
        return address / sizeof(uint64_t) & low_bits(WORD_BITS);
    }

    static size_t frame_index(uint64_t address)
    {
        return address >> PAGE_SHIFT & low_bits(FRAME_BITS);
    }

    uint64_t serial = 0;
    Horizon open;
    Horizon closed;
    std::vector<Episode> writes = std::vector<Episode>(size_t{1} << WORD_BITS);
    std::vector<Visit> visits = std::vector<Visit>(size_t{1} << FRAME_BITS);
};

} // namespace lab
