/* Turns the caches of CPUID's leaf 4 into descriptors for leaf 2. */
#include "lib/cache_descriptors.h"

#include "lib/string.h"

#define SEE_LEAF_4  0xff
#define RESERVED    0x80 /* in the top byte of a register: it holds no descriptors */
#define LEAF_BYTES  16
#define MOST_CACHES 8
#define LINE_SIZE   64

/* The low byte of leaf 4's EAX: a level and a type. */
enum cache_kind {
    L1_DATA = 0x21,
    L1_CODE = 0x22,
    L2 = 0x43,
    L3 = 0x63,
};

#define CACHE_TYPE 0x1fU /* 0 ends the list */

/* Those that suit a processor with SEE_LEAF_4, less recent ones that software may not know. */
static const struct {
    u8 descriptor, kind, ways;
    u16 kib;
} known[] = {
    {0x09, L1_CODE, 4, 32}, {0x30, L1_CODE, 8, 32}, {0x0e, L1_DATA, 6, 24}, {0x2c, L1_DATA, 8, 32},
    {0x21, L2, 8, 256},     {0x80, L2, 8, 512},     {0xe3, L3, 16, 4096},   {0x4a, L3, 12, 6144},
    {0x4b, L3, 16, 8192},   {0x4c, L3, 12, 12288},  {0x4d, L3, 16, 16384},
};

struct descriptors {
    u8 bytes[LEAF_BYTES + MOST_CACHES + 1];
    unsigned count;
};

static u8 descriptor_of(struct cpuid cache)
{
    for (unsigned i = 0; i < COUNT_OF(known); i++) {
        u32 ways = known[i].ways, sets = known[i].kib * KIB / LINE_SIZE / ways;

        /* Each field of leaf 4 is one less than its number. There is one line to a tag. */
        if ((u8)cache.eax == known[i].kind && cache.ebx == ((ways - 1) << 22 | (LINE_SIZE - 1)) &&
            cache.ecx == sets - 1)
            return known[i].descriptor;
    }
    return 0;
}

/* False if some cache has no descriptor. */
static bool add_caches(struct descriptors *list, struct cpuid (*ask)(u32 leaf, u32 subleaf))
{
    bool all = true;

    for (unsigned i = 0; i < MOST_CACHES; i++) {
        struct cpuid cache = ask(LEAF_CACHES, i);
        u8 descriptor = descriptor_of(cache);

        if (!(cache.eax & CACHE_TYPE))
            return all && i;
        if (descriptor)
            list->bytes[list->count++] = descriptor;
        else
            all = false;
    }
    return false;
}

/* Adds all of the leaf's but SEE_LEAF_4, and returns whether that was among them. The first byte is
 * not a descriptor. */
static bool add_others(struct descriptors *list, struct cpuid leaf)
{
    u8 bytes[LEAF_BYTES];
    bool refers = false;

    memcpy(bytes, &leaf, sizeof(bytes));
    for (unsigned at = 1; at < LEAF_BYTES; at++) {
        if (!bytes[at] || bytes[at | 3] & RESERVED)
            continue;
        if (bytes[at] == SEE_LEAF_4)
            refers = true;
        else
            list->bytes[list->count++] = bytes[at];
    }
    return refers;
}

/* Leaves `leaf` as it is if they do not fit. */
static void pack(const struct descriptors *list, struct cpuid *leaf)
{
    u8 bytes[LEAF_BYTES] = {(u8)leaf->eax};
    unsigned packed = 0;

    for (unsigned at = 1; at < LEAF_BYTES && packed < list->count; at++)
        if (at % 4 != 3 || !(list->bytes[packed] & RESERVED))
            bytes[at] = list->bytes[packed++];
    if (packed == list->count)
        memcpy(leaf, bytes, sizeof(bytes));
}

/* The reference goes last, since a search stops there. */
struct cpuid cache_descriptors_complete(struct cpuid leaf,
                                        struct cpuid (*ask)(u32 leaf, u32 subleaf))
{
    struct descriptors list = {0};

    if (!add_others(&list, leaf))
        return leaf;
    if (!add_caches(&list, ask))
        list.bytes[list.count++] = SEE_LEAF_4;
    pack(&list, &leaf);
    return leaf;
}
