/* Decoded code is kept with a snapshot of its bytes, and used only while the guest's still match.
 * A snapshot is the aligned words that cover the code, so it never reaches into another page. The
 * decoder reads the snapshot and not the guest, which another vCPU may be writing. */
#pragma once

#include "lib/types.h"

#define SNAPSHOT_WORD      sizeof(u64)
#define SNAPSHOT_WORDS_MAX 3

/* The word that holds the first byte. */
static inline const volatile u64 *snapshot_origin(const void *code)
{
    return (const volatile u64 *)align_down((uintptr_t)code, SNAPSHOT_WORD);
}

static inline unsigned snapshot_words(u64 address, unsigned length)
{
    return (unsigned)((address % SNAPSHOT_WORD + length + SNAPSHOT_WORD - 1) / SNAPSHOT_WORD);
}

/* Returns where the copy of `code` begins. */
static inline u8 *snapshot_take(u64 *words, const void *code, unsigned length)
{
    for (unsigned i = 0; i < snapshot_words((uintptr_t)code, length); i++)
        words[i] = snapshot_origin(code)[i];
    return (u8 *)words + (uintptr_t)code % SNAPSHOT_WORD;
}

/* `count` is at least 1. */
static ALWAYS_INLINE bool snapshot_matches(const u64 *words, const volatile u64 *origin, u64 count)
{
#pragma GCC unroll 3
    for (unsigned i = 0; i < SNAPSHOT_WORDS_MAX; i++) {
        if (unlikely(words[i] != origin[i]))
            return false;
        if (i + 1 == count)
            break;
    }
    return true;
}

#define CODE_HASH_FACTOR UINT32_C(0x9e3779b1)

/* Spreads code addresses over a table of 2^`bits` slots. */
static inline unsigned code_hash(u64 address, unsigned bits)
{
    return (u32)address * CODE_HASH_FACTOR >> (32 - bits);
}
