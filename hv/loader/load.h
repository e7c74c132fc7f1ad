/* What the loaders of the three kernel formats share. For hv/loader alone. */
#pragma once

#include "loader/aml.h"
#include "loader/loader.h"

/* The guest's first megabyte. No kernel may load between BOOT_AREA and the end of it. */
#define BOOT_AREA          UINT64_C(0x90000)
#define BOOT_GDT           BOOT_AREA
#define BOOT_INFO          UINT64_C(0x91000) /* a page, in the format's own layout */
#define BOOT_CMDLINE       UINT64_C(0x92000)
#define BOOT_CMDLINE_SIZE  (16 * KIB)
#define BOOT_STACK_TOP     UINT64_C(0x98000)
#define BIOS_EXTENDED_DATA UINT64_C(0x9fc00)
#define BASE_MEMORY_END    UINT64_C(0xa0000)
#define BIOS_AREA          UINT64_C(0xe0000)
#define ACPI_ROOT_POINTER  BIOS_AREA /* the other tables follow */

#define MEMORY_RANGES_MAX 5

/* An entry of the BIOS's E820 map. */
struct memory_range {
    u64 address, size;
    u32 type;
} PACKED;

struct load {
    const struct guest_map *map;
    const struct load_request *request;
    struct entry_state *entry;
    struct error *error;
    u64 kernel_end; /* of the memory that the kernel needs until it has read the memory map */
    u64 initrd_address, initrd_size;
};

/* ---- load.c. A function that returns false has filled `error`. ---- */

/* "NAME is ...": what is wrong with the kernel file. Returns false. */
bool load_refuse(struct load *load, const char *problem);
/* The kernel file's bytes at `offset`, or NULL if it does not have that many. */
const void *load_peek(const struct load *load, u64 offset, u64 size);
/* Checks that the kernel file has these bytes, and copies them if `to` is not NULL. */
bool load_read(struct load *load, u64 offset, void *to, u64 size);

/* Notes that the kernel needs this range of RAM. load_initrd checks that the guest has it. */
bool load_claim(struct load *load, u64 address, u64 size);
/* Claims `memory_size` bytes and fills the first `file_size` from the kernel file. */
bool load_segment(struct load *load, u64 address, u64 memory_size, u64 offset, u64 file_size);
/* Follows the last claim, initrd or no initrd. Puts it as high as it can go below `limit`. */
bool load_initrd(struct load *load, u64 limit);
/* Puts the command line at BOOT_CMDLINE, after `program` and a space if that is not NULL. */
bool load_cmdline(struct load *load, const char *program, u64 longest);

/* ---- firmware.c ---- */

unsigned firmware_memory_map(const struct guest_map *map,
                             struct memory_range ranges[MEMORY_RANGES_MAX]);
/* Leaves memory and the processor as firmware and a boot loader would. */
void firmware_install(const struct load *load);

/* ---- acpi_tables.c and dsdt.c ---- */

void acpi_tables_install(const struct load *load);
void dsdt_write(struct aml *aml, const struct load_request *request);

/* ---- The formats ---- */

bool bzimage_recognize(const struct load *load);
bool bzimage_load(struct load *load);
bool pvh_recognize(const struct load *load);
bool pvh_load(struct load *load);
bool multiboot1_recognize(const struct load *load);
bool multiboot1_load(struct load *load);
