/* The samples are laid out from the specifications' offsets and <elf.h>, not from the loader's
 * own structures. */
#include "samples.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "host/panic.h"

#define CODE_SIZE (SAMPLE_SIZE - SAMPLE_CODE_OFFSET)
#define EXTRAS    0x100 /* where the note or the Multiboot header is */

void sample_put(u8 *image, size_t offset, size_t size, u64 value)
{
    memcpy(image + offset, &value, size);
}

static void build_bzimage(u8 *image)
{
    static const u64 fields[][3] = {
        {0x1f1, 1, 1},
        {0x1f4, 4, CODE_SIZE / 16},
        {0x1fe, 4, 0x6aebaa55},
        {0x202, 4, 0x53726448},
        {0x206, 2, 0x20f},
        {0x211, 1, 1},
        {0x22c, 4, 0x7fffffff},
        {0x234, 1, 1},
        {0x238, 4, 2047},
        {0x258, 8, SAMPLE_ADDRESS},
        {0x260, 4, SAMPLE_MEMORY},
    };

    for (size_t i = 0; i < COUNT_OF(fields); i++)
        sample_put(image, fields[i][0], fields[i][1], fields[i][2]);
}

#define ELF_HEADER(bits, machine, entry, segments)                                                 \
    {                                                                                              \
        .e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS##bits, ELFDATA2LSB}, .e_machine = (machine),     \
        .e_entry = (entry), .e_phoff = sizeof(Elf##bits##_Ehdr),                                   \
        .e_phentsize = sizeof(Elf##bits##_Phdr), .e_phnum = (segments)                             \
    }

#define CODE_SEGMENT(virtual)                                                                      \
    {                                                                                              \
        .p_type = PT_LOAD, .p_offset = SAMPLE_CODE_OFFSET, .p_vaddr = (virtual),                   \
        .p_paddr = SAMPLE_ADDRESS, .p_filesz = CODE_SIZE, .p_memsz = SAMPLE_MEMORY                 \
    }

static void build_pvh(u8 *image)
{
    static const u32 notes[] = {4, 3, 18, 0x554e47, 0, 4, 8, 18, 0x6e6558, SAMPLE_ADDRESS, 0};
    static const Elf64_Ehdr header = ELF_HEADER(64, EM_X86_64, 0xffffffff81000100, 2);
    static const Elf64_Phdr segments[] = {
        CODE_SEGMENT(0xffffffff81000000),
        {.p_type = PT_NOTE, .p_offset = EXTRAS, .p_filesz = sizeof(notes), .p_align = 4},
    };

    memcpy(image, &header, sizeof(header));
    memcpy(image + sizeof(header), segments, sizeof(segments));
    memcpy(image + EXTRAS, notes, sizeof(notes));
}

static void build_multiboot(u8 *image, u32 flags)
{
    u32 start = SAMPLE_ADDRESS - SAMPLE_CODE_OFFSET;
    const u32 header[] = {0x1badb002,
                          flags,
                          -(0x1badb002 + flags),
                          start + EXTRAS,
                          start,
                          start + SAMPLE_SIZE,
                          SAMPLE_ADDRESS + SAMPLE_MEMORY,
                          SAMPLE_ADDRESS};

    memcpy(image + EXTRAS, header, sizeof(header));
}

static void build_multiboot_elf(u8 *image)
{
    static const Elf32_Ehdr header = ELF_HEADER(32, EM_386, 0xc0000000, 1);
    static const Elf32_Phdr segment = CODE_SEGMENT(0xc0000000);

    memcpy(image, &header, sizeof(header));
    memcpy(image + sizeof(header), &segment, sizeof(segment));
    build_multiboot(image, 3);
}

void sample_build(enum sample_kind kind, u8 image[SAMPLE_SIZE])
{
    for (unsigned at = 0; at < SAMPLE_SIZE; at++)
        image[at] = at < SAMPLE_CODE_OFFSET ? 0 : at % 199 + 1;
    if (kind == SAMPLE_BZIMAGE)
        build_bzimage(image);
    else if (kind == SAMPLE_PVH)
        build_pvh(image);
    else if (kind == SAMPLE_MULTIBOOT_ELF)
        build_multiboot_elf(image);
    else
        build_multiboot(image, 0x10003);
}

bool sample_load(struct loaded *vm, u64 memory, const void *kernel, size_t size,
                 struct load_request request)
{
    void *copy = malloc(MAX(size, 1));

    ASSERT(copy);
    guest_map_destroy(&vm->map);
    ASSERT(guest_map_create(&vm->map, memory, &vm->error));
    request.kernel = (struct guest_file){"vmlinuz", memcpy(copy, kernel, size), size};
    request.cmdline = request.cmdline ? request.cmdline : "";
    request.cpus = MAX(request.cpus, 1);

    bool loaded = loader_load(&vm->map, &request, &vm->entry, &vm->error);

    free(copy);
    return loaded;
}

u64 sample_get(const struct loaded *vm, u64 address, size_t size)
{
    u64 value = 0;

    ASSERT(guest_map_read(&vm->map, GPA(address), &value, size));
    return value;
}
