/* Ends the boot services, which takes the key of a memory map that is still current. The map can
 * change at any moment, and once an attempt has failed nothing more may be allocated. */
#include "efi_loader.h"

#define ATTEMPTS        16
#define SPARE_BYTES     (64 * KIB)
#define SPECIAL_PURPOSE UINT64_C(0x40000)

struct memory_map {
    u8 *buffer;
    UINTN capacity;
    UINTN size;
    UINTN key;
    UINTN stride; /* not the size of the structure: firmware may append to it */
};

static EFI_STATUS read_map(struct memory_map *map)
{
    UINT32 version;

    map->size = map->capacity;
    return efi_system->BootServices->GetMemoryMap(&map->size, (void *)map->buffer, &map->key,
                                                  &map->stride, &version);
}

static EFI_STATUS make_room(struct memory_map *map)
{
    EFI_BOOT_SERVICES *services = efi_system->BootServices;
    EFI_STATUS status = read_map(map);

    for (unsigned attempt = 0; attempt < ATTEMPTS && status == EFI_BUFFER_TOO_SMALL; attempt++) {
        if (map->buffer)
            services->FreePool(map->buffer);
        map->capacity = map->size + SPARE_BYTES;
        status = services->AllocatePool(EfiLoaderData, map->capacity, (void **)&map->buffer);
        if (!status)
            status = read_map(map);
    }
    return status;
}

static enum boot_memory_kind classify(const EFI_MEMORY_DESCRIPTOR *range)
{
    if (!(range->Attribute & EFI_MEMORY_WB) || range->Attribute & SPECIAL_PURPOSE)
        return BOOT_MEMORY_RESERVED;
    switch (range->Type) {
    case EfiConventionalMemory:
    case EfiBootServicesCode:
    case EfiBootServicesData:
        return range->Attribute & EFI_MEMORY_RUNTIME ? BOOT_MEMORY_TAKEN : BOOT_MEMORY_FREE;
    case EfiLoaderCode:
    case EfiLoaderData:
    case EfiRuntimeServicesCode:
    case EfiRuntimeServicesData:
    case EfiACPIReclaimMemory:
    case EfiACPIMemoryNVS:
        return BOOT_MEMORY_TAKEN;
    default:
        return BOOT_MEMORY_RESERVED;
    }
}

static void record_map(const struct memory_map *map, struct boot_info *boot)
{
    for (UINTN at = 0; at + map->stride <= map->size; at += map->stride) {
        const EFI_MEMORY_DESCRIPTOR *range = (const void *)(map->buffer + at);

        boot_add_range(boot, range->PhysicalStart, range->NumberOfPages * EFI_PAGE_SIZE,
                       classify(range));
    }
    /* A framebuffer in RAM may be listed as the boot services'. */
    if (boot->screen.kind != BOOT_SCREEN_NONE)
        boot_add_range(boot, boot->screen.address, (u64)boot->screen.pitch * boot->screen.height,
                       BOOT_MEMORY_RESERVED);
}

void efi_exit_boot_services(EFI_HANDLE image, struct boot_info *boot)
{
    struct memory_map map = {0};
    EFI_STATUS status = make_room(&map);

    for (unsigned attempt = 0; attempt < ATTEMPTS && !status; attempt++) {
        if (!efi_system->BootServices->ExitBootServices(image, map.key)) {
            record_map(&map, boot);
            return;
        }
        status = read_map(&map);
    }
    if (!boot->error.code)
        fail(&boot->error, "firmware",
             "the firmware would not hand over the machine (%s); update it, or boot by GRUB",
             status ? "its memory map cannot be read" : "its memory map keeps changing");
}
