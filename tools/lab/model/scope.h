// Which translations each invalidating operation covers: no more than the manuals promise (Intel
// SDM volume 3, "Operations that Invalidate Cached Mappings"; AMD APM volume 2, "TLB Control").
#pragma once

#include <optional>

#include "translation.h"

namespace lab
{

// A field left empty matches everything, so the default scope is the whole TLB.
struct Scope {
    std::optional<uint16_t> asid;
    std::optional<uint16_t> pcid; // a global translation belongs to every PCID
    std::optional<uint64_t> address;
    std::optional<uint64_t> ept_tag;
    bool spare_globals = false;
    bool spare_host = false;
    bool only_ept = false;
    bool nested_tlb = true; // covers guest-physical translations too

    bool covers(const Translation &translation) const;
};

constexpr uint64_t CR3_NO_FLUSH = uint64_t{1} << 63;

Scope scope_of_address_space(uint16_t asid);
Scope scope_of_invlpg(const Context &context, uint64_t address);
Scope scope_of_invlpga(uint16_t asid, uint64_t address);
Scope scope_of_cr3_load(const Context &loaded);
std::optional<Scope> scope_of_cr0_write(uint16_t asid, uint64_t before, uint64_t after);
std::optional<Scope> scope_of_cr4_write(const Context &context, uint64_t before, uint64_t after);
Scope scope_of_invpcid(uint16_t asid, uint64_t type, uint16_t pcid, uint64_t address);
Scope scope_of_invvpid(uint64_t type, uint16_t vpid, uint64_t address);
Scope scope_of_invept(uint64_t type, uint64_t pointer);
std::optional<Scope> scope_of_tlb_control(uint8_t control, uint16_t asid);

} // namespace lab
