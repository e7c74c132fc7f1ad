/* Loads a Multiboot 1 image (specification 0.6.96): ELF, or any file whose header has addresses. */
#include "lib/format.h"
#include "lib/string.h"
#include "loader/elf.h"

#define HEADER_MAGIC  0x1badb002U
#define BOOT_MAGIC    0x2badb002U
#define HEADER_WITHIN (8 * KIB)

/* The image must be refused if it sets a low flag that the loader does not know. The known ones
 * ask for aligned modules, a memory map, and a video mode, which is only a preference. */
#define HEADER_UNKNOWN_DEMANDS BITS(15, 3)
#define HEADER_HAS_ADDRESSES   BIT(16)

#define INFO_MEMORY      BIT(0)
#define INFO_CMDLINE     BIT(2)
#define INFO_MODULES     BIT(3)
#define INFO_MEMORY_MAP  BIT(6)
#define INFO_LOADER_NAME BIT(9)

struct header {
    u32 magic, flags, checksum;
};

struct header_addresses {
    u32 header, start, data_end, bss_end, entry;
};

/* The boot information, followed by what it points to. */
struct multiboot1_info {
    u32 flags, lower_kib, upper_kib, boot_device, cmdline_address, module_count, modules_address;
    u32 symbols[4];
    u32 ranges_size, ranges_address, drives[2], config_table, loader_name_address;
    u32 unused[13];

    struct {
        u32 start, end, name_address, reserved;
    } module;
    struct {
        u32 size;
        struct memory_range range;
    } ranges[MEMORY_RANGES_MAX];
    char loader_name[16];
    char module_name[256];
};

_Static_assert(offsetof(struct multiboot1_info, ranges_size) == 44, "mmap_length");
_Static_assert(offsetof(struct multiboot1_info, loader_name_address) == 64, "boot_loader_name");

#define ADDRESS_OF(field) (BOOT_INFO + offsetof(struct multiboot1_info, field))

static bool find_header(const struct load *load, struct header *header, u64 *offset)
{
    for (*offset = 0; *offset + sizeof(*header) <= HEADER_WITHIN; *offset += sizeof(u32)) {
        const void *bytes = load_peek(load, *offset, sizeof(*header));

        if (!bytes)
            break;
        memcpy(header, bytes, sizeof(*header));
        if (header->magic == HEADER_MAGIC && header->magic + header->flags + header->checksum == 0)
            return true;
    }
    return false;
}

bool multiboot1_recognize(const struct load *load)
{
    struct header header;
    u64 offset;

    return find_header(load, &header, &offset);
}

static bool load_by_addresses(struct load *load, u64 header_offset)
{
    struct header_addresses at;

    if (!load_read(load, header_offset + sizeof(struct header), &at, sizeof(at)))
        return false;
    if (at.header < at.start || at.header - at.start > header_offset ||
        (at.data_end && at.data_end < at.start) || (at.bss_end && at.bss_end < at.start))
        return load_refuse(load, "damaged: the addresses in its Multiboot header are out of order");

    u64 offset = header_offset - (at.header - at.start);
    u64 size = at.data_end ? at.data_end - at.start : load->request->kernel.size - offset;

    if (at.entry < at.start || at.entry - at.start >= size)
        return load_refuse(load, "damaged or truncated: its entry point is not in what it loads");
    load->entry->registers.rip = at.entry;
    return load_segment(load, at.start, at.bss_end ? at.bss_end - at.start : size, offset, size);
}

static bool load_image(struct load *load)
{
    struct header header = {0};
    u64 offset;

    find_header(load, &header, &offset);
    if (header.flags & HEADER_UNKNOWN_DEMANDS)
        return load_refuse(load, "a Multiboot image that demands an unknown feature");
    if (header.flags & HEADER_HAS_ADDRESSES)
        return load_by_addresses(load, offset);
    if (!elf_recognize(load))
        return load_refuse(load, "a Multiboot image that is not ELF and gives no load addresses");
    return elf_load(load, NULL);
}

static void write_info(const struct load *load)
{
    struct multiboot1_info *info = guest_map_pointer(load->map, GPA(BOOT_INFO));
    struct memory_range ranges[MEMORY_RANGES_MAX];
    unsigned range_count = firmware_memory_map(load->map, ranges);

    *info = (struct multiboot1_info){
        .flags = INFO_MEMORY | INFO_CMDLINE | INFO_MODULES | INFO_MEMORY_MAP | INFO_LOADER_NAME,
        .lower_kib = BIOS_EXTENDED_DATA / KIB,
        .upper_kib = (load->map->low_size - MIB) / KIB,
        .cmdline_address = BOOT_CMDLINE,
        .module_count = load->initrd_size != 0,
        .modules_address = ADDRESS_OF(module),
        .ranges_size = range_count * sizeof(info->ranges[0]),
        .ranges_address = ADDRESS_OF(ranges),
        .loader_name_address = ADDRESS_OF(loader_name),
        .module = {.start = load->initrd_address,
                   .end = load->initrd_address + load->initrd_size,
                   .name_address = ADDRESS_OF(module_name)},
        .loader_name = "Penumbra",
    };
    for (unsigned i = 0; i < range_count; i++) {
        info->ranges[i].size = sizeof(ranges[i]);
        info->ranges[i].range = ranges[i];
    }
    if (info->module_count)
        format(info->module_name, sizeof(info->module_name), "%s", load->request->initrd.name);
}

bool multiboot1_load(struct load *load)
{
    /* By custom the command line begins with the image's name, as a program's arguments do. */
    if (!load_image(load) || !load_initrd(load, UINT64_MAX) ||
        !load_cmdline(load, load->request->kernel.name, UINT64_MAX))
        return false;
    write_info(load);
    load->entry->registers.gpr[RAX] = BOOT_MAGIC;
    load->entry->registers.gpr[RBX] = BOOT_INFO;
    return true;
}
