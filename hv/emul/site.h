/* The cache of decoded exit sites. */
#pragma once

#include "emul/emul.h"
#include "emul/snapshot.h"

#define SITE_BITS 9
#define SITES     (1U << SITE_BITS)

struct emul_site {
    struct instruction instruction;
    u64 rip;
    u64 words[SNAPSHOT_WORDS_MAX];
    u8 word_count;
    u8 code_size; /* 0: `instruction` is not to be used again */
};
