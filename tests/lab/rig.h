// A bench for the model: fake memory, a builder of page tables, and cores driven as Bochs would.
#pragma once

#include <csetjmp>
#include <cstdarg>
#include <memory>
#include <unordered_map>

#include "model/core.h"

extern "C" {
#include <cmocka.h>
}

using namespace lab;

constexpr uint64_t PAGE = 1 << 12;
constexpr uint64_t MIB = 1 << 20;
constexpr uint64_t GIB = 1 << 30;

constexpr uint64_t PRESENT = 1;
constexpr uint64_t WRITABLE = 2;
constexpr uint64_t ACCESSED = 0x20;
constexpr uint64_t GLOBAL = 0x100;
constexpr uint64_t DIRTY = 0x40;
constexpr uint64_t OPEN = 7; // every right, in guest and nested formats alike
constexpr uint64_t NO_EXECUTE = uint64_t{1} << 63;

constexpr uint64_t GUEST_BASE = 2 * GIB; // where nested tables put guest-physical 0
constexpr uint64_t ADDRESS = 0x40201000;
constexpr uint64_t FRAME = 0x600000;

// The Opteron of Bhargava et al., with round numbers for the rest.
Profile test_profile(WalkCacheDesign design = WalkCacheDesign::TWO_D_NESTED_TLB);

struct Rig : Memory {
    explicit Rig(const Profile &profile = test_profile(), Vendor vendor = Vendor::INTEL);

    uint64_t read(uint64_t address) const override;

    // Sets `context` up with empty guest tables, over 8 MiB of nested pages of the given size.
    void start(Paging paging, Nesting nesting = Nesting::NONE, unsigned nested_shift = 12);
    uint64_t new_root();

    // Each returns the host address of the last entry.
    uint64_t map(uint64_t linear, uint64_t entry, unsigned shift = 12);
    uint64_t map_nested(uint64_t address, uint64_t entry, unsigned shift = 12);

    // A store by the code that a core is running.
    void store(uint64_t address, uint64_t value, unsigned core = 0);

    // The address that an access reaches, or FAULT.
    static constexpr uint64_t FAULT = UINT64_MAX;
    uint64_t touch(uint64_t linear, Access access = LOAD, unsigned core = 0);

    uint64_t walks(Access access = LOAD) const;

    std::unordered_map<uint64_t, uint64_t> words;
    System system;
    std::vector<std::unique_ptr<Core>> cores;
    Context context;
    std::vector<std::string> alarms;
    std::vector<uint64_t> recalled;

  private:
    uint64_t next_table = PAGE;
    uint64_t next_nested_table = GIB;
};
