/* The translation cache: its memory, the search for a unit, and chaining. It grows a chunk at a
 * time until the core's window is full or memory runs out, and is then emptied. */
#include "emul/snapshot.h"
#include "host/clock.h"
#include "host/code_window.h"
#include "lib/string.h"
#include "translator/builder.h"

/* Translated code is sparse and seldom loops, so small pages would mostly miss the TLB. */
#define CHUNK      LARGE_PAGE_SIZE
#define CACHE_SIZE align_up(sizeof(struct cache), PAGE_SIZE)
#define HOST_JUMP  0xe9
#define BUCKET_MAX 64

static u8 *first_chunk(struct cache *cache)
{
    return (u8 *)cache + CHUNK;
}

static bool grow(struct cache *cache)
{
    if ((uintptr_t)cache->end - (uintptr_t)cache == CODE_WINDOW_SIZE ||
        !code_window_map(cache->end, CHUNK, true))
        return false;
    cache->end += CHUNK;
    return true;
}

static void append(struct cache *cache, const struct emitter *out)
{
    code_window_write(cache->free, out->bytes, out->length);
    cache->free += align_up(out->length, 16);
}

static void empty(struct cache *cache)
{
    memset(cache->buckets, 0, sizeof cache->buckets);
    memset(cache->jump_rip, 0, sizeof cache->jump_rip);
    cache->jump_rip[code_hash(0, JUMP_BITS)] = 1;
    cache->free = cache->first_unit;
}

static bool create(struct translator *translator)
{
    struct cache *cache = code_window();
    struct emitter out = {first_chunk(cache), .length = 0};

    if (!code_window_map(cache, CACHE_SIZE, false))
        return false;
    translator->cache = cache;
    cache->free = cache->end = first_chunk(cache);
    if (!grow(cache)) {
        translator_destroy(translator);
        return false;
    }
    cache->enter = (u32(*)(const u8 *, u32))out.origin;
    cache->leave = out.origin + state_emit_gates(&out, cache, translator->emul->registers);
    append(cache, &out);
    cache->first_unit = cache->free;
    pages_reset(&cache->pages);
    return true;
}

bool cache_prepare(struct translator *translator, unsigned code_size)
{
    if (!translator->cache && (translator->lacks_memory || !create(translator))) {
        translator->lacks_memory = true;
        return false;
    }
    translator->cache->code_size = (u8)code_size;
    empty(translator->cache);
    return true;
}

void translator_destroy(struct translator *translator)
{
    struct cache *cache = translator->cache;

    if (!cache)
        return;
    for (u8 *chunk = first_chunk(cache); chunk != cache->end; chunk += CHUNK)
        code_window_unmap(chunk, CHUNK);
    code_window_unmap(cache, CACHE_SIZE);
    translator->cache = NULL;
}

/* ---- Units ---- */

static const struct unit *newest_in_bucket(const struct cache *cache, u64 rip)
{
    u32 distance = cache->buckets[code_hash(rip, BUCKET_BITS)];

    return distance ? (const struct unit *)((const u8 *)cache + distance) : NULL;
}

const struct unit *cache_search(const struct cache *cache, u64 rip)
{
    const struct unit *unit = newest_in_bucket(cache, rip);

    while (unit && unit->rip != rip)
        unit = unit->next;
    return unit;
}

/* A replaced unit stays in its bucket. So the bucket's limit bounds not only a search, but also the
 * jumps from each such unit to the next, which take nothing from the budget. */
static bool has_room(struct cache *cache, u64 rip)
{
    unsigned units = 0;

    for (const struct unit *unit = newest_in_bucket(cache, rip); unit; unit = unit->next)
        units++;
    return units < BUCKET_MAX && ((u64)(cache->end - cache->free) >= UNIT_SIZE_MAX || grow(cache));
}

static const u8 *note_jump(struct cache *cache, const struct unit *unit)
{
    cache->jump_rip[code_hash(unit->rip, JUMP_BITS)] = unit->rip;
    return cache->jump_code[code_hash(unit->rip, JUMP_BITS)] = unit->code;
}

static NOINLINE const u8 *translate(struct translator *translator, u64 rip)
{
    struct cache *cache = translator->cache;
    const u8 *code = pages_find_code(translator, rip);
    u64 start = clock_tsc();
    struct builder b;

    if (!code)
        return NULL;
    if (!has_room(cache, rip)) {
        empty(cache);
        translator->emul->counters.cache_flushes++;
    }

    const struct unit *unit = (const struct unit *)cache->free;

    b.translator = translator;
    b.cache = cache;
    b.code_size = cache->code_size;
    b.out.origin = cache->free;
    unit_build(&b, rip, code, newest_in_bucket(cache, rip));
    cache->buckets[code_hash(rip, BUCKET_BITS)] = (u32)(cache->free - (u8 *)cache);
    append(cache, &b.out);
    translator->emul->counters.units++;
    translator->translating_ticks += clock_tsc() - start;
    return note_jump(cache, unit);
}

static NOINLINE const u8 *search_or_translate(struct translator *translator, u64 rip)
{
    const struct unit *unit = cache_search(translator->cache, rip);

    return unit ? note_jump(translator->cache, unit) : translate(translator, rip);
}

const u8 *cache_find(struct translator *translator, u64 rip)
{
    const struct cache *cache = translator->cache;
    unsigned slot = code_hash(rip, JUMP_BITS);

    return cache->jump_rip[slot] == rip ? cache->jump_code[slot]
                                        : search_or_translate(translator, rip);
}

const u8 *cache_replace(struct translator *translator, const struct unit *unit)
{
    u64 flushes = translator->emul->counters.cache_flushes;
    const u8 *code = translate(translator, unit->rip);

    if (code && flushes == translator->emul->counters.cache_flushes) {
        u64 jump = HOST_JUMP | (u64)(u32)jump_distance(unit->code + 1, code) << 8;

        code_window_write(unit->code, &jump, 1 + sizeof(s32));
    }
    return code;
}

const u8 *cache_chain(struct translator *translator, const struct site *site)
{
    u64 flushes = translator->emul->counters.cache_flushes;
    const u8 *branch = (const u8 *)site - site->to_resume;
    const u8 *code = cache_find(translator, site->rip);
    u64 start = clock_tsc();

    if (code && flushes == translator->emul->counters.cache_flushes)
        code_window_write(branch, &(s32){jump_distance(branch, code)}, sizeof(s32));
    translator->translating_ticks += clock_tsc() - start;
    return code;
}
