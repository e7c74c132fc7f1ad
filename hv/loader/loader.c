/* Finds out what kind of kernel a file is, and has that format's loader load it. */
#include "lib/string.h"
#include "loader/elf.h"

static const struct {
    bool (*recognize)(const struct load *load);
    bool (*load)(struct load *load);
} formats[] = {
    {pvh_recognize, pvh_load},
    {bzimage_recognize, bzimage_load},
    {multiboot1_recognize, multiboot1_load},
};

/* Files that people give as kernels by mistake. */
static const struct {
    const char *magic, *problem;
} lookalikes[] = {
    {"\x1f\x8b", "compressed with gzip, not a kernel; unpack it, or give it as `initrd`"},
    {"\xfd\x37zXZ", "compressed with xz, not a kernel; unpack it, or give it as `initrd`"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd, not a kernel; unpack it, or give it as `initrd`"},
    {"070701", "a cpio archive, not a kernel; give it as `initrd`"},
    {"MZ", "a truncated bzImage, or an EFI program without a Linux boot header"},
};

static bool refuse_unknown(struct load *load)
{
    if (!load->request->kernel.size)
        return load_refuse(load, "empty, not a kernel; copy it again");
    if (elf_recognize(load))
        return elf_check(load) &&
               load_refuse(load, "an ELF file with neither a PVH entry nor a Multiboot 1 header; "
                                 "for Linux, use the bzImage or build it with CONFIG_PVH");
    for (size_t i = 0; i < COUNT_OF(lookalikes); i++) {
        size_t size = strlen(lookalikes[i].magic);
        const void *start = load_peek(load, 0, size);

        if (start && !memcmp(start, lookalikes[i].magic, size))
            return load_refuse(load, lookalikes[i].problem);
    }
    return load_refuse(load, "not a kernel: expected a Linux bzImage, a PVH ELF file or a "
                             "Multiboot 1 image");
}

bool loader_load(const struct guest_map *map, const struct load_request *request,
                 struct entry_state *entry, struct error *error)
{
    struct load load = {.map = map, .request = request, .entry = entry, .error = error};

    if (map->low_size < MIB)
        return fail(error, "guest_memory", "too little memory for any kernel; raise `memory`");
    firmware_install(&load);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (formats[i].recognize(&load))
            return formats[i].load(&load);
    }
    return refuse_unknown(&load);
}
