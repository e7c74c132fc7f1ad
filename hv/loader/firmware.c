/* What a guest expects a BIOS and a boot loader to have left: the memory map, the BIOS data area,
 * a reset vector, and flat protected mode. */
#include "dev/layout.h"
#include "loader/load.h"

#define RANGE_RAM      1
#define RANGE_RESERVED 2

#define BIOS_DATA_COM1          0x400
#define BIOS_DATA_EXTENDED_AREA 0x40e
#define BIOS_DATA_BASE_KIB      0x413
#define RESET_VECTOR            0xffff0

/* Linux's boot protocol fixes the first two; the other formats take any. */
#define SELECTOR_CODE 0x10
#define SELECTOR_DATA 0x18
#define SELECTOR_TASK 0x20
#define GDT_SIZE      (SELECTOR_TASK + sizeof(u64))

#define TYPE_DATA      0x3 /* writable, accessed */
#define TYPE_CODE      0xb /* readable, accessed */
#define TYPE_BUSY_TASK 0xb
#define TASK_LIMIT     0x67
#define FLAT           (SEGMENT_PRESENT | SEGMENT_CODE_DATA | SEGMENT_BIG | SEGMENT_GRANULAR)

unsigned firmware_memory_map(const struct guest_map *map,
                             struct memory_range ranges[MEMORY_RANGES_MAX])
{
    ranges[0] = (struct memory_range){0, BIOS_EXTENDED_DATA, RANGE_RAM};
    ranges[1] = (struct memory_range){BIOS_EXTENDED_DATA, BASE_MEMORY_END - BIOS_EXTENDED_DATA,
                                      RANGE_RESERVED};
    ranges[2] = (struct memory_range){BIOS_AREA, MIB - BIOS_AREA, RANGE_RESERVED};
    ranges[3] = (struct memory_range){MIB, map->low_size - MIB, RANGE_RAM};
    if (!map->high_size)
        return MEMORY_RANGES_MAX - 1;
    ranges[4] = (struct memory_range){GUEST_HIGH_START, map->high_size, RANGE_RAM};
    return MEMORY_RANGES_MAX;
}

static void write_word(const struct guest_map *map, u64 address, u16 value)
{
    guest_map_write(map, GPA(address), &value, sizeof(value));
}

static void install_bios(const struct guest_map *map)
{
    /* A jump to the reset vector asks for a reboot. */
    static const u8 reboot[] = {
        0xba, PORT_RESET & 0xff, PORT_RESET >> 8, /* mov dx, PORT_RESET */
        0xb0, RESET_COMMAND,                      /* mov al, RESET_COMMAND */
        0xee,                                     /* out dx, al */
        0xf4,                                     /* hlt */
    };

    write_word(map, BIOS_DATA_COM1, PORT_COM1);
    write_word(map, BIOS_DATA_EXTENDED_AREA, BIOS_EXTENDED_DATA >> 4);
    write_word(map, BIOS_DATA_BASE_KIB, BIOS_EXTENDED_DATA / KIB);
    guest_map_write(map, GPA(RESET_VECTOR), reboot, sizeof(reboot));
}

/* Returns a segment based at 0, having put it in the GDT. */
static struct segment define_segment(const struct guest_map *map, u16 selector, u16 attributes,
                                     u32 limit)
{
    u64 units = attributes & SEGMENT_GRANULAR ? limit >> PAGE_SHIFT : limit;
    u64 descriptor = (units >> 16) << 48 | (u64)attributes << 40 | (u16)units;

    guest_map_write(map, GPA(BOOT_GDT + selector), &descriptor, sizeof(descriptor));
    return (struct segment){.limit = limit, .selector = selector, .attributes = attributes};
}

static void enter_protected_mode(const struct guest_map *map, struct entry_state *entry)
{
    struct segment *segments = entry->segments;
    struct segment data = define_segment(map, SELECTOR_DATA, FLAT | TYPE_DATA, UINT32_MAX);

    *entry = (struct entry_state){.cr0 = CR0_PE | CR0_ET, .registers.rflags = RFLAGS_FIXED};
    entry->registers.gpr[RSP] = BOOT_STACK_TOP;
    for (unsigned index = SEG_ES; index <= SEG_GS; index++)
        segments[index] = data;
    segments[SEG_CS] = define_segment(map, SELECTOR_CODE, FLAT | TYPE_CODE, UINT32_MAX);
    segments[SEG_TR] =
        define_segment(map, SELECTOR_TASK, SEGMENT_PRESENT | TYPE_BUSY_TASK, TASK_LIMIT);
    segments[SEG_GDTR] = (struct segment){.base = BOOT_GDT, .limit = GDT_SIZE - 1};
}

void firmware_install(const struct load *load)
{
    install_bios(load->map);
    acpi_tables_install(load);
    enter_protected_mode(load->map, load->entry);
}
