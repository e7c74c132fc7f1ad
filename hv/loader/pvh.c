/* Loads an ELF kernel by its PVH entry point, as Xen's "x86/HVM direct boot ABI" describes. */
#include "loader/elf.h"

#define NOTE_OWNER         "Xen"
#define NOTE_ENTRY         18
#define START_INFO_MAGIC   0x336ec578
#define START_INFO_VERSION 1
#define LONGEST_CMDLINE    2047 /* Linux's limit; this format cannot state one */

/* The start information, followed by the tables that it points to. */
struct pvh_info {
    u32 magic, version, flags, module_count;
    u64 modules_address, cmdline_address, acpi_root_pointer, ranges_address;
    u32 range_count, reserved;

    struct {
        u64 address, size, cmdline_address, reserved;
    } module;
    struct {
        struct memory_range range;
        u32 reserved;
    } ranges[MEMORY_RANGES_MAX];
};

_Static_assert(offsetof(struct pvh_info, module) == 56, "hvm_start_info");
_Static_assert(sizeof(struct pvh_info) == 56 + 32 + MEMORY_RANGES_MAX * 24, "its tables");

bool pvh_recognize(const struct load *load)
{
    u64 entry;

    return elf_find_note(load, NOTE_OWNER, NOTE_ENTRY, &entry);
}

bool pvh_load(struct load *load)
{
    struct pvh_info *info = guest_map_pointer(load->map, GPA(BOOT_INFO));
    struct memory_range ranges[MEMORY_RANGES_MAX];
    u64 entry = 0;

    elf_find_note(load, NOTE_OWNER, NOTE_ENTRY, &entry);
    if (!elf_load(load, &entry) || !load_initrd(load, UINT64_MAX) ||
        !load_cmdline(load, NULL, LONGEST_CMDLINE))
        return false;
    *info = (struct pvh_info){
        .magic = START_INFO_MAGIC,
        .version = START_INFO_VERSION,
        .module_count = load->initrd_size != 0,
        .modules_address = BOOT_INFO + offsetof(struct pvh_info, module),
        .cmdline_address = BOOT_CMDLINE,
        .acpi_root_pointer = ACPI_ROOT_POINTER,
        .ranges_address = BOOT_INFO + offsetof(struct pvh_info, ranges),
        .range_count = firmware_memory_map(load->map, ranges),
        .module = {.address = load->initrd_address, .size = load->initrd_size},
    };
    for (unsigned i = 0; i < info->range_count; i++)
        info->ranges[i].range = ranges[i];
    load->entry->registers.gpr[RBX] = BOOT_INFO;
    return true;
}
