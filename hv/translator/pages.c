/* The tables through which translated code finds guest pages. They are filled from the hash TLB,
 * and forget whatever it is told to. */
#include "emul/access.h"
#include "mmu/base/hash_tlb.h"
#include "translator/cache.h"

static u16 *frames_like(struct page_table *table, const u8 *host)
{
    return &table->frames[(uintptr_t)host / PAGE_SIZE % FRAME_CLASSES];
}

static void forget(struct page_table *table, unsigned slot)
{
    *frames_like(table, table->host[slot]) -= table->sets[SLOTS_LIVE][slot / 64] >> slot % 64 & 1;
    table->guest[slot] = (slot ^ PAGE_SLOTS / 2) * PAGE_SIZE;
    for (unsigned set = 0; set < SLOT_SETS; set++)
        table->sets[set][slot / 64] &= ~BIT(slot % 64);
}

/* Visits the slots that were in the set when their word was reached. */
#define for_each_slot(slot, table, set)                                                            \
    for (unsigned word = 0, bit; word < SLOT_WORDS; word++)                                        \
        for_each_bit (bit, (table)->sets[set][word])                                               \
            if (((slot) = 64 * word + bit), true)

static void forget_set(struct pages *pages, enum slot_set set)
{
    unsigned slot;

    for (struct page_table *table = pages->table; table < pages->table + PAGE_USES; table++)
        for_each_slot (slot, table, set)
            forget(table, slot);
}

void pages_reset(struct pages *pages)
{
    for (unsigned use = 0; use < PAGE_USES; use++)
        for (unsigned slot = 0; slot < PAGE_SLOTS; slot++)
            forget(&pages->table[use], slot);
}

static u64 region_bit(u64 address)
{
    return BIT(hash_tlb_filter_bit(GVA(address)));
}

/* An INVLPG covers the whole of a large page, and none is larger than a region. */
static void forget_regions(struct pages *pages, u64 regions)
{
    unsigned slot;

    for (struct page_table *table = pages->table; table < pages->table + PAGE_USES; table++)
        for_each_slot (slot, table, SLOTS_LIVE)
            if (region_bit(table->guest[slot]) & regions)
                forget(table, slot);
    pages->regions &= ~regions;
}

static NOINLINE void follow_flushes(struct pages *pages, struct hash_tlb *tlb)
{
    if (pages->epoch[1] != tlb->epoch[1]) {
        forget_set(pages, SLOTS_LIVE);
        pages->regions = 0;
    } else if (pages->epoch[0] != tlb->epoch[0]) {
        forget_set(pages, SLOTS_NOT_GLOBAL);
    }
    if (pages->regions & tlb->forgotten)
        forget_regions(pages, tlb->forgotten);
    pages->epoch[0] = tlb->epoch[0];
    pages->epoch[1] = tlb->epoch[1];
    tlb->forgotten = 0;
}

void pages_follow_guest(struct translator *translator)
{
    struct pages *pages = &translator->cache->pages;
    struct hash_tlb *tlb = translator->emul->mmu->hash_tlb;

    if (unlikely(pages->epoch[0] != tlb->epoch[0] || tlb->forgotten))
        follow_flushes(pages, tlb);
    if (unlikely(pages->needs_ac) && !(translator->emul->registers->rflags & RFLAGS_AC)) {
        forget_set(pages, SLOTS_NEED_AC);
        pages->needs_ac = false;
    }
}

static NOINLINE void forget_guarded(struct pages *pages, const struct mmu_cpu *mmu)
{
    struct page_table *table = &pages->table[PAGES_WRITTEN];
    unsigned slot;

    for_each_slot (slot, table, SLOTS_LIVE)
        if (mmu_may_be_guarded(mmu, pages->written[slot]))
            forget(table, slot);
}

void pages_begin_stores(struct translator *translator)
{
    if (unlikely(mmu_begin_stores(translator->emul->mmu)))
        forget_guarded(&translator->cache->pages, translator->emul->mmu);
}

/* Invariant 3: a page that is about to be written is no longer fetched, and the reverse. */
static void keep_apart(struct pages *pages, enum page_use use, const u8 *host)
{
    struct page_table *other = &pages->table[use == PAGES_WRITTEN ? PAGES_FETCHED : PAGES_WRITTEN];
    unsigned slot;

    if (likely(!*frames_like(other, host)))
        return;
    for_each_slot (slot, other, SLOTS_LIVE)
        if (other->host[slot] == host)
            forget(other, slot);
}

static void insert(struct translator *translator, enum page_use use, u64 page, u8 *host)
{
    const struct emul *emul = translator->emul;
    const struct hash_tlb_entry *entry = hash_tlb_find(emul->mmu->hash_tlb, GVA(page));
    struct pages *pages = &translator->cache->pages;
    struct page_table *table = &pages->table[use];
    unsigned slot = pages_slot(page);
    bool needs_ac = use != PAGES_FETCHED && emul->registers->rflags & RFLAGS_AC &&
                    (!entry || access_in(use == PAGES_WRITTEN ? PF_WRITE : 0, entry->denied));

    if (use != PAGES_READ)
        keep_apart(pages, use, host);
    forget(table, slot);
    table->guest[slot] = page;
    table->host[slot] = host;
    ++*frames_like(table, host);
    table->sets[SLOTS_LIVE][slot / 64] |= BIT(slot % 64);
    table->sets[SLOTS_NOT_GLOBAL][slot / 64] |= (u64)(!entry || !entry->global) << slot % 64;
    table->sets[SLOTS_NEED_AC][slot / 64] |= (u64)needs_ac << slot % 64;
    pages->needs_ac |= needs_ac;
    pages->regions |= region_bit(page);
}

enum emul_result pages_fill(struct translator *translator, enum page_use use, u64 address,
                            u64 running)
{
    static const unsigned kinds[PAGE_USES] = {ACCESS_READ, PF_WRITE, PF_FETCH};
    struct emul *emul = translator->emul;
    struct translation found;

    if (!is_canonical(address))
        return EMUL_UNSUPPORTED;
    EMUL_TRY(access_translate(emul, address, kinds[use] | access_privilege(emul), &found));
    if (!found.host)
        return EMUL_UNSUPPORTED;

    u8 *host = (u8 *)found.host - address % PAGE_SIZE;

    if (use == PAGES_WRITTEN) {
        if (host ==
                pages_look_up(translator->cache, PAGES_FETCHED, align_down(running, PAGE_SIZE)) ||
            mmu_is_guarded(emul->mmu, found.gpa))
            return EMUL_UNSUPPORTED;
        translator->cache->pages.written[pages_slot(address)] = found.gpa;
    }
    insert(translator, use, align_down(address, PAGE_SIZE), host);
    return EMUL_DONE;
}

const u8 *pages_find_code(struct translator *translator, u64 rip)
{
    if (!pages_look_up(translator->cache, PAGES_FETCHED, rip))
        translator->failure = pages_fill(translator, PAGES_FETCHED, rip, rip);
    return pages_look_up(translator->cache, PAGES_FETCHED, rip);
}
