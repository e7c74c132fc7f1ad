/* Enters translated code, and does what each of its sites asks for. */
#include "emul/operand.h"
#include "translator/cache.h"

/* With the budget, this bounds the time of one translator_run. */
#define SITES_PER_RUN 32

#define DR7_WATCHES_REGISTERS BIT(13)

/* What is outside the translator's list, or is not RAM, is for the processor. */
static enum translator_stop stop_for(struct translator *translator, enum emul_result result)
{
    translator->failure = result;
    return result == EMUL_UNSUPPORTED ? TRANSLATOR_REFUSES : TRANSLATOR_FAULTED;
}

static enum translator_stop go_on_at(struct translator *translator, const u8 *code)
{
    translator->cache->resume = code;
    return code ? TRANSLATOR_GOES_ON : stop_for(translator, translator->failure);
}

static void count(struct translator *translator, unsigned instructions)
{
    translator->ran += instructions;
    translator->emul->counters.cluster_instructions += instructions;
}

/* ---- Call-outs ---- */

static enum emul_result execute(struct translator *translator)
{
    enum operation operation = translator->emul->instruction->operation;
    enum emul_result result = EMUL_UNSUPPORTED;

    if (operation == OP_MOVS || operation == OP_STOS)
        result = strings_execute(translator);
    return result == EMUL_UNSUPPORTED ? emul_execute(translator->emul) : result;
}

static NOINLINE enum translator_stop emulate(struct translator *translator, const struct site *site)
{
    struct emul *emul = translator->emul;

    emul->would_exit = false;

    enum emul_result result = execute(translator);
    bool trapped = emul->would_exit;

    if (result != EMUL_DONE && result != EMUL_AGAIN)
        return stop_for(translator, result);
    count(translator, result == EMUL_DONE);
    translator->stopped_at = site->rip;
    if (site->kind <= SITE_LOCKED || site->kind == SITE_ADAPTED)
        adapt_note(translator, site, trapped);
    if (trapped)
        return TRANSLATOR_SAVED_EXIT;
    return result == EMUL_DONE ? TRANSLATOR_GOES_ON : TRANSLATOR_PAUSED;
}

static enum translator_stop carry_out(struct translator *translator, const struct site *site)
{
    enum operation operation = translator->emul->instruction->operation;

    return operation > OP_PUSHF || operation == OP_INS || operation == OP_OUTS
               ? TRANSLATOR_CALLS
               : emulate(translator, site);
}

/* ---- Sites ---- */

static enum translator_stop at_call(struct translator *translator, const struct site *site)
{
    translator->emul->instruction = (const struct instruction *)(site + 1);
    return carry_out(translator, site);
}

static enum translator_stop at_decode(struct translator *translator, const struct site *site)
{
    if (!is_canonical(site->rip))
        return TRANSLATOR_REFUSES;

    enum emul_result result = emul_decode(translator->emul);

    return result == EMUL_DONE ? carry_out(translator, site) : stop_for(translator, result);
}

/* If the page is in the table already, the check failed for the range's other end, or for its
 * alignment, and would fail again. */
static enum translator_stop at_access(struct translator *translator, const struct site *site)
{
    struct cache *cache = translator->cache;
    enum page_use use = site->kind == SITE_READ ? PAGES_READ : PAGES_WRITTEN;
    u64 address = cache->address + site->lead;

    if (site->lead + site->size > bytes_left_in_page(cache->address) ||
        (site->kind == SITE_LOCKED && address % site->size) || pages_look_up(cache, use, address))
        return at_decode(translator, site);

    enum emul_result result = pages_fill(translator, use, address, site->rip);

    if (result != EMUL_DONE)
        return result == EMUL_UNSUPPORTED ? at_decode(translator, site)
                                          : stop_for(translator, result);
    cache->resumed_undone = site->undone;
    return go_on_at(translator, (const u8 *)site - site->to_resume);
}

static enum translator_stop at_entry(struct translator *translator, const struct site *site)
{
    const struct unit *unit = site_unit(site);

    if (translator->cache->budget < 0)
        return TRANSLATOR_PAUSED;
    if (pages_look_up(translator->cache, PAGES_FETCHED, site->rip))
        return go_on_at(translator, cache_replace(translator, unit));
    return go_on_at(translator, pages_find_code(translator, site->rip) ? unit->code : NULL);
}

static enum translator_stop at_link(struct translator *translator, const struct site *site)
{
    return go_on_at(translator, cache_chain(translator, site));
}

static enum translator_stop at_jump(struct translator *translator, const struct site *site)
{
    struct registers *registers = translator->emul->registers;

    if (!is_canonical(translator->cache->address))
        return at_decode(translator, site);
    if (site->size)
        stack_release(translator->emul, RSP, site->size);
    registers->rip = translator->cache->address;
    registers->rflags &= ~RFLAGS_RF;
    count(translator, 1);
    return TRANSLATOR_GOES_ON;
}

static enum translator_stop at_divide_error(struct translator *translator, const struct site *site)
{
    (void)site;
    translator->emul->fault = (struct emul_fault){.vector = VECTOR_DE};
    return stop_for(translator, EMUL_FAULT);
}

static enum translator_stop (*const handlers[SITE_KINDS])(struct translator *,
                                                          const struct site *) = {
    [SITE_READ... SITE_LOCKED] = at_access,
    [SITE_ENTRY] = at_entry,
    [SITE_LINK] = at_link,
    [SITE_CALL... SITE_ADAPTED] = at_call,
    [SITE_DECODE] = at_decode,
    [SITE_DIVIDE_ERROR] = at_divide_error,
    [SITE_JUMP] = at_jump,
};

/* ---- The loop ---- */

/* A unit pays for all its instructions as it begins, so a site gives back those that did not run,
 * and a check that is repeated takes them again. */
static const struct site *run_code(struct translator *translator, const u8 *code, s32 budget)
{
    struct registers *registers = translator->emul->registers;
    struct cache *cache = translator->cache;

    cache->budget = budget - cache->resumed_undone;
    cache->resumed_undone = 0;
    cache->rflags = registers->rflags & ~(ALU_LOW_FLAGS | RFLAGS_OF | RFLAGS_RF);
    pages_begin_stores(translator);

    u32 distance = cache->enter(code, alu_flags_from(registers->rflags | RFLAGS_FIXED));
    const struct site *site = (const struct site *)((const u8 *)cache + distance);
    bool paid = site->kind != SITE_ENTRY || cache->budget < 0;
    s32 ran = budget - cache->budget - (paid ? site->undone : 0);

    mmu_end_stores(translator->emul->mmu);
    registers->rip = site->rip;
    if (ran) {
        registers->rflags = alu_flags_into(cache->rflags, (alu_flags)cache->flags);
        count(translator, (unsigned)ran);
    }
    return site;
}

static NOINLINE bool has_flat_segments(struct emul *emul)
{
    const struct segment *code = emul_segment(emul, SEG_CS), *data = emul_segment(emul, SEG_DS);
    const struct segment *extra = emul_segment(emul, SEG_ES);

    return emul->code_size == 4 && emul_paging(emul)->cr0 & CR0_PE && !code->base &&
           code->limit == UINT32_MAX && !data->base && segment_is_unlimited(data) && !extra->base &&
           segment_is_unlimited(extra) && segment_is_flat_stack(emul_segment(emul, SEG_SS));
}

/* Translated code looks for no breakpoint and checks no segment. */
static bool admit(struct translator *translator)
{
    struct emul *emul = translator->emul;
    bool wide = emul->code_size == 8;

    if (emul->cpl || emul->registers->rflags & RFLAGS_TF ||
        emul->dr7 & (DR7_ENABLES | DR7_WATCHES_REGISTERS) || (!wide && !has_flat_segments(emul)))
        return false;
    if (unlikely(!translator->cache || translator->cache->code_size != emul->code_size) &&
        !cache_prepare(translator, emul->code_size))
        return false;

    const struct segment *own = emul_segment(emul, wide ? SEG_GS : SEG_FS);

    translator->cache->segment_base = own->base;
    if (!wide)
        translator->cache->segment_bar = segment_is_unlimited(own) ? 0 : BIT(63);
    return true;
}

enum translator_stop translator_run(struct translator *translator, unsigned budget)
{
    enum translator_stop stop = TRANSLATOR_GOES_ON;

    translator->ran = 0;
    if (!admit(translator))
        return TRANSLATOR_UNFIT;

    struct cache *cache = translator->cache;

    pages_follow_guest(translator);
    cache->resume = NULL;
    cache->resumed_undone = 0;
    for (unsigned sites = 0; stop == TRANSLATOR_GOES_ON; sites++) {
        const u8 *code = cache->resume;

        if (sites == SITES_PER_RUN || translator->ran > budget)
            return TRANSLATOR_PAUSED;
        if (!code && !(code = cache_find(translator, translator->emul->registers->rip)))
            return stop_for(translator, translator->failure);
        cache->resume = NULL;

        const struct site *site =
            run_code(translator, code, (s32)(budget - translator->ran + UNIT_INSTRUCTIONS));

        stop = handlers[site->kind](translator, site);
    }
    return stop;
}
