/* Adaptive translation. An access starts out inline, where a device or a protected table makes its
 * check fail, and the instruction has to be fetched and decoded. One that keeps failing is
 * retranslated as a call-out, and goes back once it has long found plain memory. Each reversal
 * doubles the evidence that the next change needs. */
#include "emul/snapshot.h"
#include "translator/cache.h"

#define TRAPS_TO_ADAPT   8
#define PLAINS_TO_REVERT 64
#define REVERSALS_MAX    8
#define LONGEST_GAP      512 /* instructions, between traps that count as a row */

bool adapt_wants_call(const struct cache *cache, u64 rip)
{
    const struct heat *heat = &cache->heat[code_hash(rip, HEAT_BITS)];

    return heat->adapted && heat->rip == rip;
}

/* Returns whether the instruction is to change its form. */
static bool weigh(struct heat *heat, bool trapped, u64 now)
{
    if (heat->adapted) {
        heat->level = trapped ? 0 : heat->level + 1;
        return heat->level == PLAINS_TO_REVERT << heat->reversals;
    }
    heat->level = now - heat->last_trap <= LONGEST_GAP ? heat->level + 1 : 1;
    heat->last_trap = now;
    return heat->level == TRAPS_TO_ADAPT << heat->reversals;
}

void adapt_note(struct translator *translator, const struct site *site, bool trapped)
{
    struct heat *heat = &translator->cache->heat[code_hash(site->rip, HEAT_BITS)];
    struct emul_counters *counters = &translator->emul->counters;
    bool adapted = site->kind == SITE_ADAPTED;

    if (!adapted && !trapped)
        return;
    if (heat->rip != site->rip || heat->adapted != adapted)
        *heat = (struct heat){site->rip, .adapted = adapted};
    if (!weigh(heat, trapped, counters->cluster_instructions))
        return;
    heat->adapted = !adapted;
    heat->level = 0;
    heat->reversals = (u8)MIN(heat->reversals + adapted, REVERSALS_MAX);
    counters->adaptations++;
    cache_replace(translator, site_unit(site));
}
