/* A small, valid kernel of each kind, and a VM to load one into. */
#pragma once

#include "loader/loader.h"

enum sample_kind {
    SAMPLE_BZIMAGE,
    SAMPLE_PVH,           /* ELF64 */
    SAMPLE_MULTIBOOT_ELF, /* ELF32 */
    SAMPLE_MULTIBOOT_FLAT,
    SAMPLE_KINDS
};

/* Each sample ends with its code, which it loads at 16 MiB. It needs memory up to 20 MiB. */
#define SAMPLE_SIZE        0x600
#define SAMPLE_CODE_OFFSET 0x400
#define SAMPLE_ADDRESS     (16 * MIB)
#define SAMPLE_MEMORY      (4 * MIB)

void sample_build(enum sample_kind kind, u8 image[SAMPLE_SIZE]);
void sample_put(u8 *image, size_t offset, size_t size, u64 value);

struct loaded {
    struct guest_map map;
    struct entry_state entry;
    struct error error;
};

/* Loads into fresh memory, which replaces any from an earlier call. The kernel is named "vmlinuz",
 * and is copied first so that the sanitizer guards both its ends. */
bool sample_load(struct loaded *vm, u64 memory, const void *kernel, size_t size,
                 struct load_request request);
u64 sample_get(const struct loaded *vm, u64 address, size_t size);
