/* Loads a bzImage by the 32-bit entry of the Linux x86 boot protocol, which 32-bit kernels, 64-bit
 * kernels and memtest86+ all have. */
#include "lib/string.h"
#include "loader/load.h"

#define HEADER_OFFSET 0x1f1
#define MAGIC_OFFSET  0x202
#define SECTOR_SIZE   512
#define PARAGRAPH     16

#define OLDEST_PROTOCOL       0x0206 /* Linux 2.6.22 */
#define PROTOCOL_WITH_SIZES   0x020a /* has preferred_address and init_size */
#define PROTOCOL_WITH_FLAGS   0x020c /* has extended_flags */
#define DEFAULT_SETUP_SECTORS 4
#define UNREGISTERED_LOADER   0xff
#define LOADS_HIGH            0x01
#define INITRD_ANYWHERE       0x02 /* in extended_flags */

struct setup_header {
    u8 setup_sectors;
    u16 root_flags;
    u32 paragraphs; /* the size of the protected-mode part */
    u8 unused_1[9];
    u8 length; /* of the header from `magic` on */
    char magic[4];
    u16 version;
    u8 unused_2[8];
    u8 loader_type, load_flags;
    u16 setup_move_size;
    u32 entry, initrd_address, initrd_size;
    u8 unused_3[8];
    u32 cmdline_address, initrd_last_address, alignment;
    u8 relocatable, least_alignment;
    u16 extended_flags;
    u32 longest_cmdline;
    u8 unused_4[28];
    u64 preferred_address;
    u32 init_size;
    u8 unused_5[44];
} PACKED;

/* The "zero page". */
struct boot_params {
    u8 unused_1[0x70];
    u64 acpi_root_pointer;
    u8 unused_2[0x170];
    u8 range_count;
    u8 unused_3[8];
    struct setup_header header;
    u8 unused_4[0x40];
    struct memory_range ranges[MEMORY_RANGES_MAX];
} PACKED;

_Static_assert(offsetof(struct boot_params, range_count) == 0x1e8, "e820_entries");
_Static_assert(offsetof(struct boot_params, header) == HEADER_OFFSET, "hdr");
_Static_assert(offsetof(struct boot_params, header.magic) == MAGIC_OFFSET, "header");
_Static_assert(offsetof(struct boot_params, header.cmdline_address) == 0x228, "cmd_line_ptr");
_Static_assert(offsetof(struct boot_params, header.init_size) == 0x260, "init_size");
_Static_assert(offsetof(struct boot_params, ranges) == 0x2d0, "e820_table");

bool bzimage_recognize(const struct load *load)
{
    const void *magic = load_peek(load, MAGIC_OFFSET, 4);

    return magic && !memcmp(magic, "HdrS", 4);
}

static bool read_header(struct load *load, struct setup_header *header)
{
    if (!load_read(load, HEADER_OFFSET, header, sizeof(*header)))
        return false;
    if (header->version < OLDEST_PROTOCOL || !(header->load_flags & LOADS_HIGH))
        return load_refuse(load, "too old: it must be a bzImage of boot protocol 2.06 or later");

    size_t length = offsetof(struct setup_header, magic) + header->length;

    if (length < sizeof(*header)) /* what follows is code */
        memset((u8 *)header + length, 0, sizeof(*header) - length);
    if (header->version < PROTOCOL_WITH_FLAGS)
        header->extended_flags = 0;
    return true;
}

/* The kernel unpacks itself to its preferred address, and needs init_size bytes there. */
static bool load_kernel(struct load *load, struct setup_header *header)
{
    u64 sectors = header->setup_sectors ? header->setup_sectors : DEFAULT_SETUP_SECTORS;
    u64 offset = (sectors + 1) * SECTOR_SIZE;
    bool has_sizes = header->version >= PROTOCOL_WITH_SIZES && header->preferred_address;
    u64 address = has_sizes && header->relocatable ? header->preferred_address : MIB;

    if (!header->paragraphs)
        return load_refuse(load, "damaged: its header says that it has no code");
    /* The last paragraph may be incomplete. */
    if (!load_read(load, offset, NULL, (u64)(header->paragraphs - 1) * PARAGRAPH + 1))
        return false;

    u64 size = load->request->kernel.size - offset;

    header->entry = address;
    return load_segment(load, address, size, offset, size) &&
           (!has_sizes || load_claim(load, header->preferred_address, header->init_size));
}

bool bzimage_load(struct load *load)
{
    struct boot_params *params = guest_map_pointer(load->map, GPA(BOOT_INFO));
    struct setup_header *header = &params->header;

    if (!read_header(load, header) || !load_kernel(load, header) ||
        !load_initrd(load, header->extended_flags & INITRD_ANYWHERE
                               ? UINT64_MAX
                               : (u64)header->initrd_last_address + 1) ||
        !load_cmdline(load, NULL, header->longest_cmdline))
        return false;
    header->loader_type = UNREGISTERED_LOADER;
    header->cmdline_address = BOOT_CMDLINE;
    header->initrd_address = load->initrd_address;
    header->initrd_size = load->initrd_size;
    params->acpi_root_pointer = ACPI_ROOT_POINTER;
    params->range_count = firmware_memory_map(load->map, params->ranges);
    load->entry->registers.rip = header->entry;
    load->entry->registers.gpr[RSI] = BOOT_INFO;
    return true;
}
