/* Fetches and decodes the instruction at RIP, through the cache of exit sites. */
#include "emul/fetch.h"

#include "emul/access.h"
#include "emul/site.h"
#include "emul/snapshot.h"
#include "lib/string.h"
#include "mmu/base/hash_tlb.h"

static unsigned fetch_kind(const struct emul *emul)
{
    return emul->cpl == 3 ? PF_FETCH | PF_USER : PF_FETCH;
}

static ALWAYS_INLINE enum emul_result find_code(struct emul *emul, u64 linear,
                                                struct translation *page)
{
    EMUL_TRY(access_translate(emul, linear, fetch_kind(emul), page));
    return likely(page->host) ? EMUL_DONE : EMUL_UNSUPPORTED;
}

/* The next page is touched only once the instruction is known to reach it. */
static enum emul_result decode_across_pages(struct emul *emul, struct emul_site *site,
                                            const u8 *start, u64 linear, unsigned room,
                                            enum decode_result *result)
{
    unsigned first = bytes_left_in_page(linear);
    u64 second = emul->code_size == 8 ? linear + first : (u32)(linear + first);
    u8 bytes[INSTRUCTION_MAX];
    struct translation page;

    if (!is_canonical(second))
        return emul_raise(emul, VECTOR_GP, 0);
    EMUL_TRY(find_code(emul, second, &page));
    memcpy(bytes, start, first);
    memcpy(bytes + first, page.host, room - first);
    *result = decode_instruction(bytes, room, emul->code_size, &site->instruction);
    return EMUL_DONE;
}

/* `room` is how long the instruction may be before it is a #GP. */
static NOINLINE enum emul_result decode_afresh(struct emul *emul, struct emul_site *site,
                                               const void *code, u64 linear, unsigned room)
{
    unsigned in_page = MIN(room, bytes_left_in_page(linear));
    const u8 *bytes = snapshot_take(site->words, code, in_page);
    enum decode_result result =
        decode_instruction(bytes, in_page, emul->code_size, &site->instruction);

    emul->counters.site_misses++;
    site->rip = linear;
    site->code_size = result == DECODE_OK && emul->keeps_sites ? emul->code_size : 0;
    site->word_count = (u8)snapshot_words(linear, site->instruction.length);
    if (result == DECODE_SHORT && in_page < room)
        EMUL_TRY(decode_across_pages(emul, site, bytes, linear, room, &result));
    if (result == DECODE_SHORT)
        return emul_raise(emul, VECTOR_GP, 0);
    return result == DECODE_OK ? EMUL_DONE : EMUL_UNSUPPORTED;
}

static ALWAYS_INLINE enum emul_result decode_at(struct emul *emul, u64 linear, unsigned room)
{
    struct translation page;

    EMUL_TRY(find_code(emul, linear, &page));

    struct emul_site *site = &emul->sites[code_hash(linear, SITE_BITS)];

    emul->instruction = &site->instruction;
    if (unlikely(site->rip != linear || site->code_size != emul->code_size ||
                 (room < INSTRUCTION_MAX && site->instruction.length > room) ||
                 !snapshot_matches(site->words, snapshot_origin(page.host), site->word_count)))
        return decode_afresh(emul, site, page.host, linear, room);
    return EMUL_DONE;
}

static NOINLINE enum emul_result decode_segmented(struct emul *emul)
{
    u64 eip = (u32)emul->registers->rip;
    struct segment code;

    emul->ops->get_segment(emul, SEG_CS, &code);
    if (eip > code.limit)
        return emul_raise(emul, VECTOR_GP, 0);
    return decode_at(emul, (u32)(code.base + eip),
                     (unsigned)MIN(code.limit - eip + 1, INSTRUCTION_MAX));
}

FLATTEN enum emul_result emul_decode(struct emul *emul)
{
    emul_read_mode(emul);
    if (unlikely(emul->code_size != 8))
        return decode_segmented(emul);
    /* The processor has just fetched from RIP, so it is canonical. */
    return decode_at(emul, emul->registers->rip, INSTRUCTION_MAX);
}

/* Exits come in runs from one page, so that is kept apart. False if the hash TLB lacks it. */
static bool recall_page(struct hash_tlb *tlb, gva_t rip)
{
    if (likely(tlb->code_tag == hash_tlb_tag(rip, PAGE_SHIFT)))
        return true;

    const struct hash_tlb_entry *page = hash_tlb_find_code(tlb, rip);

    if (!page || access_in(PF_FETCH, page->denied) || !guest_map_is_whole(page->host_offset))
        return false;
    tlb->code_tag = page->global ? hash_tlb_tag(rip, PAGE_SHIFT) : 0;
    tlb->code_offset = page->gpa_offset + page->host_offset;
    return true;
}

/* Only 64-bit code can run above 4 GiB, so the vendor need not be asked for the mode. Under nested
 * paging the hash TLB may have missed the guest's flushes. */
bool emul_recall(struct emul *emul)
{
    u64 rip = emul->registers->rip;
    const struct emul_site *site = &emul->sites[code_hash(rip, SITE_BITS)];
    struct hash_tlb *tlb = emul->mmu->hash_tlb;

    if (unlikely(site->rip != rip || site->code_size != 8 || !(rip >> 32) ||
                 !mmu_traps_paging(emul->mmu) || !recall_page(tlb, GVA(rip))))
        return false;

    const void *code = hpa_to_pointer(HPA(rip + tlb->code_offset));

    emul->instruction = &site->instruction;
    emul->code_size = 8;
    return snapshot_matches(site->words, snapshot_origin(code), site->word_count);
}
