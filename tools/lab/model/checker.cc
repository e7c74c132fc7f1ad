// Decides whether a stale translation is the hypervisor's fault, and words the alarm.
#include "checker.h"

#include <algorithm>
#include <sstream>

namespace lab
{
namespace
{

// How the tables now differ from a cached translation, as far as this request can tell.
const char *difference(const Context &context, const Request &request, const Translation &cached,
                       const Walk &now, uint64_t walked)
{
    if (!now.present)
        return "presence";
    if (now.translation.physical(walked) != cached.physical(request.linear))
        return "frame";
    return permits(now.translation.rights, context, request) ? nullptr : "permissions";
}

std::string describe(const char *change, const std::string &cause, const Request &request,
                     const Translation &cached, const Walk &now)
{
    static const char *const verbs[] = {"load from", "store to", "fetch from"};
    std::ostringstream text;

    text << std::hex << std::showbase << change << " changed, and no flush followed " << cause
         << ": " << verbs[request.access] << ' ' << request.linear << " still reaches "
         << cached.physical(request.linear) << " (ASID " << cached.asid << ", PCID " << cached.pcid
         << (cached.global ? ", global" : "") << ", root " << cached.root << ')';
    if (now.count)
        text << "; the walk now ends at the entry at " << (now.end() - 1)->address;
    return text.str();
}

} // namespace

Checker::Checker(unsigned index, const Memory &tables, const History &writes, Sweep sweep_tlbs)
    : core(index), memory(tables), history(writes), sweep(std::move(sweep_tlbs)),
      horizon_at_exit(writes.horizon()), debts(DEBTS_KEPT)
{
}

void Checker::guest_exited(const Context &context, const std::optional<Intercept> &intercept)
{
    at_last_exit[context.asid] = context;
    exited_asid = context.asid;
    intercepted = intercept;
    horizon_at_exit = history.horizon();
}

// What other cores published after the exit may have come too late for this flush.
uint64_t Checker::add_debt(const char *cause)
{
    Debt &debt = debts[++latest_debt % DEBTS_KEPT];

    debt.cause = cause;
    debt.horizon = horizon_at_exit;
    debt.horizon[core] = history.horizon()[core];
    return latest_debt;
}

void Checker::owe(const Scope &scope, const char *cause)
{
    sweep(scope, [debt = add_debt(cause)](Translation &survivor) { survivor.debt = debt; });
}

void Checker::owe_for_changes(const Context &before, const Context &after)
{
    if (before.paging != after.paging || before.nesting != after.nesting)
        return owe(scope_of_address_space(after.asid), "a change of paging mode");
    if (before.root == after.root)
        return;

    sweep(scope_of_cr3_load(after),
          [root = after.root, debt = add_debt("a change of root")](Translation &survivor) {
              if (survivor.root != root)
                  survivor.debt = debt;
          });
}

void Checker::guest_entered(const Context &context, uint64_t rip)
{
    // A guest that resumes at the same instruction has not executed it.
    if (intercepted && context.asid == exited_asid && rip != intercepted->rip)
        owe(intercepted->scope.value_or(scope_of_cr3_load(context)), intercepted->name);
    intercepted.reset();

    if (const auto last = at_last_exit.find(context.asid); last != at_last_exit.end())
        owe_for_changes(last->second, context);
}

bool Checker::published(const Walk &walk, const History::Horizon &horizon) const
{
    return std::all_of(walk.begin(), walk.end(), [&](const Reference &reference) {
        return history.published(reference.address, horizon);
    });
}

std::optional<std::string> Checker::check_nested(const Context &context, const Request &request,
                                                 const Translation &cached) const
{
    const uint64_t address = cached.guest_frame | cached.offset(request.linear);
    Walk now;

    walk_guest_physical(memory, context, address, now);
    now.translation.rights &= cached.rights;

    const char *change = difference(context, request, cached, now, address);
    if (!change || !published(now, history.horizon()))
        return std::nullopt;
    return describe(change, "a change to the nested tables", request, cached, now);
}

// If every entry on the present walk was published by the time of the debt, then the walk gave the
// same result then, and the flush was needed.
std::optional<std::string> Checker::check_debt(const Context &context, const Request &request,
                                               Translation &cached) const
{
    const Debt &debt = debts[cached.debt % DEBTS_KEPT];
    Walk now;

    walk_linear(memory, context, request.linear, now);

    const char *change = difference(context, request, cached, now, request.linear);
    if (!change && !(cached.rights & ~now.translation.rights) &&
        cached.shift <= now.translation.shift)
        cached.debt = 0;
    if (!change || !published(now, debt.horizon))
        return std::nullopt;
    return describe(change, debt.cause, request, cached, now);
}

std::optional<std::string> Checker::check_protection(const Context &context, const Request &request,
                                                     const Translation &cached) const
{
    const uint64_t physical = cached.physical(request.linear);
    Walk now;

    walk_linear(memory, context, request.linear, now);
    if (!now.present || now.translation.physical(request.linear) != physical ||
        (now.translation.rights & MAY_WRITE) || !(cached.rights & MAY_WRITE))
        return std::nullopt;
    if (!published(now, history.horizon()) ||
        !history.visited_since_write(physical, (now.end() - 1)->address))
        return std::nullopt;
    return describe("permissions", "the write protection of a page that the hypervisor reads",
                    request, cached, now);
}

std::optional<std::string> Checker::check_hit(const Context &context, const Request &request,
                                              Translation &cached) const
{
    if (cached.debt && latest_debt - cached.debt < DEBTS_KEPT)
        if (auto alarm = check_debt(context, request, cached))
            return alarm;
    if (context.nested())
        return cached.nested ? check_nested(context, request, cached) : std::nullopt;
    return request.access == STORE ? check_protection(context, request, cached) : std::nullopt;
}

bool Checker::moved(const Context &context, uint64_t guest_address, uint64_t host_address)
{
    const Placement now = {context.ept_tag(), guest_address >> PAGE_SHIFT,
                           host_address >> PAGE_SHIFT};
    Placement &kept = placements[now.guest_page % PLACEMENTS_KEPT];
    Walk walk;

    if (kept.ept_tag != now.ept_tag || kept.guest_page != now.guest_page)
        kept = now;
    if (kept.host_page == now.host_page)
        return false;
    walk_guest_physical(memory, context, guest_address, walk);
    return published(walk, history.horizon());
}

// INVVPID makes the processor walk again, but lets it use the guest-physical translations it has.
std::optional<std::string> Checker::check_walk(const Context &context, const Walk &walk)
{
    if (!context.ept_tag() || !walk.present)
        return std::nullopt;

    const auto table_moved = [&](const Reference &entry) {
        return entry.kind <= Reference::GUEST_LAST &&
               moved(context, entry.guest_address, entry.address);
    };
    if (!moved(context, walk.translation.guest_frame, walk.translation.frame) &&
        std::none_of(walk.begin(), walk.end(), table_moved))
        return std::nullopt;

    std::ostringstream text;
    text << std::hex << std::showbase
         << "frame changed, and no INVEPT followed a change to the nested tables at "
         << context.nested_root << ", on the walk for " << walk.translation.page;
    return text.str();
}

void Checker::flush(const Scope &scope)
{
    if (!scope.only_ept && (scope.asid || scope.spare_host)) // neither INVEPT nor a reset
        return;
    for (Placement &kept : placements)
        if (!scope.ept_tag || *scope.ept_tag == kept.ept_tag)
            kept = {};
}

} // namespace lab
