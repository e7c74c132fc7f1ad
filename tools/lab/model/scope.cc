// The reach of each invalidating operation.
#include "scope.h"

namespace lab
{
namespace
{

constexpr uint64_t CR0_PG = uint64_t{1} << 31;
constexpr uint64_t CR4_PSE = 1 << 4;
constexpr uint64_t CR4_PAE = 1 << 5;
constexpr uint64_t CR4_PGE = 1 << 7;
constexpr uint64_t CR4_PCIDE = 1 << 17;
constexpr uint64_t CR4_SMEP = 1 << 20;

// The types of INVPCID, INVVPID and INVEPT.
enum {
    ONE_ADDRESS,
    ONE_CONTEXT,
    ALL_CONTEXTS,
    RETAINING_GLOBALS
};

enum {
    TLB_CONTROL_ALL = 1,
    TLB_CONTROL_ASID = 3,
    TLB_CONTROL_ASID_NON_GLOBAL = 7
};

} // namespace

bool Scope::covers(const Translation &translation) const
{
    // Invalidating an address takes all the splinters of the guest's page.
    return (!asid || *asid == translation.asid) && !(spare_host && translation.asid == 0) &&
           (translation.global ? !spare_globals : !pcid || *pcid == translation.pcid) &&
           (!address || (*address ^ translation.page) >> translation.guest_shift == 0) &&
           (!ept_tag || *ept_tag == translation.ept_tag) && !(only_ept && !translation.ept_tag);
}

Scope scope_of_address_space(uint16_t asid)
{
    Scope scope;

    scope.asid = asid;
    scope.nested_tlb = false;
    return scope;
}

Scope scope_of_invlpga(uint16_t asid, uint64_t address)
{
    Scope scope = scope_of_address_space(asid);

    scope.address = address;
    return scope;
}

Scope scope_of_invlpg(const Context &context, uint64_t address)
{
    Scope scope = scope_of_invlpga(context.asid, address);

    scope.pcid = context.pcid;
    return scope;
}

Scope scope_of_cr3_load(const Context &loaded)
{
    return scope_of_invpcid(loaded.asid, ONE_CONTEXT, loaded.pcid, 0);
}

std::optional<Scope> scope_of_cr0_write(uint16_t asid, uint64_t before, uint64_t after)
{
    if ((before ^ after) & CR0_PG)
        return scope_of_address_space(asid);
    return std::nullopt;
}

std::optional<Scope> scope_of_cr4_write(const Context &context, uint64_t before, uint64_t after)
{
    Scope scope = scope_of_address_space(context.asid);

    if (((before ^ after) & CR4_PGE) || (before & ~after & CR4_PCIDE))
        return scope;
    scope.pcid = context.pcid;
    if (((before ^ after) & (CR4_PAE | CR4_PSE)) || (~before & after & CR4_SMEP))
        return scope;
    return std::nullopt;
}

Scope scope_of_invpcid(uint16_t asid, uint64_t type, uint16_t pcid, uint64_t address)
{
    Scope scope = scope_of_address_space(asid);

    scope.spare_globals = type != ALL_CONTEXTS;
    if (type <= ONE_CONTEXT)
        scope.pcid = pcid;
    if (type == ONE_ADDRESS)
        scope.address = address;
    return scope;
}

Scope scope_of_invvpid(uint64_t type, uint16_t vpid, uint64_t address)
{
    Scope scope = scope_of_address_space(vpid);

    scope.spare_host = true;
    scope.spare_globals = type == RETAINING_GLOBALS;
    if (type == ONE_ADDRESS)
        scope.address = address;
    if (type == ALL_CONTEXTS)
        scope.asid.reset();
    return scope;
}

Scope scope_of_invept(uint64_t type, uint64_t pointer)
{
    Scope scope;
    Context context;

    context.nesting = Nesting::EPT;
    context.nested_root = pointer & ~low_bits(PAGE_SHIFT);
    scope.only_ept = true;
    if (type == ONE_CONTEXT)
        scope.ept_tag = context.ept_tag();
    return scope;
}

std::optional<Scope> scope_of_tlb_control(uint8_t control, uint16_t asid)
{
    Scope scope;

    if (control == TLB_CONTROL_ALL)
        return scope;
    scope.asid = asid;
    scope.spare_globals = control == TLB_CONTROL_ASID_NON_GLOBAL;
    if (control == TLB_CONTROL_ASID || control == TLB_CONTROL_ASID_NON_GLOBAL)
        return scope;
    return std::nullopt;
}

} // namespace lab
