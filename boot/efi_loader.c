/* Gathers what the host needs while the firmware still runs: files, screen, ACPI and cores. */
#include "efi_loader.h"

#include "lib/string.h"

#define MP_SERVICES_GUID                                                                           \
    {                                                                                              \
        0x3fdda605, 0xa76e, 0x4f46,                                                                \
        {                                                                                          \
            0xad, 0x29, 0x12, 0xf4, 0x53, 0x1b, 0x3d, 0x08                                         \
        }                                                                                          \
    }
#define PROCESSOR_ENABLED 0x2
#define MOST_SCREENS      32

/* From the Platform Initialization specification, which GNU-EFI does not cover. */
struct processor_information {
    u64 apic_id;
    u32 status;
    u32 location[9];
};

struct mp_services {
    EFI_STATUS(EFIAPI *count)(struct mp_services *self, UINTN *all, UINTN *enabled);
    EFI_STATUS(EFIAPI *describe)(struct mp_services *self, UINTN n, struct processor_information *);
};

EFI_SYSTEM_TABLE *efi_system;

void *efi_protocol(EFI_HANDLE handle, EFI_GUID guid)
{
    void *protocol = NULL;

    if (!handle || efi_system->BootServices->HandleProtocol(handle, &guid, &protocol))
        return NULL;
    return protocol;
}

static u64 find_table(EFI_GUID guid)
{
    for (UINTN i = 0; i < efi_system->NumberOfTableEntries; i++)
        if (!memcmp(&efi_system->ConfigurationTable[i].VendorGuid, &guid, sizeof guid))
            return (uintptr_t)efi_system->ConfigurationTable[i].VendorTable;
    return 0;
}

static void find_cores(struct boot_info *boot)
{
    struct mp_services *services;
    UINTN all, enabled;

    if (efi_system->BootServices->LocateProtocol(&(EFI_GUID)MP_SERVICES_GUID, NULL,
                                                 (void **)&services) ||
        services->count(services, &all, &enabled))
        return;
    for (UINTN i = 0; i < all && boot->apic_id_count < MAX_CORES; i++) {
        struct processor_information processor;

        if (!services->describe(services, i, &processor) && processor.status & PROCESSOR_ENABLED)
            boot->apic_ids[boot->apic_id_count++] = (u32)processor.apic_id;
    }
}

static bool describe_screen(const EFI_GRAPHICS_OUTPUT_PROTOCOL *output, struct boot_screen *screen)
{
    if (!output || !output->Mode || !output->Mode->Info || !output->Mode->FrameBufferBase)
        return false;

    const EFI_GRAPHICS_OUTPUT_MODE_INFORMATION *mode = output->Mode->Info;
    const EFI_PIXEL_BITMASK *masks = &mode->PixelInformation;
    u32 bytes = sizeof(u32);

    if (mode->PixelFormat >= PixelBltOnly)
        return false;
    if (mode->PixelFormat == PixelBitMask) {
        u32 used = masks->RedMask | masks->GreenMask | masks->BlueMask | masks->ReservedMask;

        bytes -= (u32)__builtin_clz(used | 1) / 8;
    }
    *screen = (struct boot_screen){
        .kind = BOOT_SCREEN_PIXELS,
        .address = output->Mode->FrameBufferBase,
        .width = mode->HorizontalResolution,
        .height = mode->VerticalResolution,
        .pitch = mode->PixelsPerScanLine * bytes,
        .bytes_per_pixel = bytes,
    };
    return true;
}

/* The console's own output may be a splitter without a framebuffer, so all are tried. */
static void find_screen(struct boot_screen *screen)
{
    EFI_GUID guid = EFI_GRAPHICS_OUTPUT_PROTOCOL_GUID;
    EFI_HANDLE handles[MOST_SCREENS];
    UINTN size = sizeof handles;

    if (describe_screen(efi_protocol(efi_system->ConsoleOutHandle, guid), screen) ||
        efi_system->BootServices->LocateHandle(ByProtocol, &guid, NULL, &size, handles))
        return;
    for (UINTN i = 0; i < size / sizeof(EFI_HANDLE); i++)
        if (describe_screen(efi_protocol(handles[i], guid), screen))
            return;
}

/* Without a framebuffer the host cannot show the error, but the firmware still can. */
static void show_error(const struct boot_info *boot)
{
    CHAR16 wide[sizeof boot->error.message];

    if (boot->screen.kind != BOOT_SCREEN_NONE ||
        !efi_protocol(efi_system->ConsoleOutHandle, (EFI_GUID)EFI_GRAPHICS_OUTPUT_PROTOCOL_GUID))
        return;
    efi_widen(wide, COUNT_OF(wide), boot->error.message);
    efi_system->ConOut->OutputString(efi_system->ConOut, u"penumbra: error: ");
    efi_system->ConOut->OutputString(efi_system->ConOut, wide);
    efi_system->ConOut->OutputString(efi_system->ConOut, u"\r\n");
}

void efi_load(EFI_HANDLE image, EFI_SYSTEM_TABLE *system, struct boot_info *boot)
{
    efi_system = system;
    boot->loader = "uefi";
    /* The watchdog would reset the machine five minutes into a long download. */
    system->BootServices->SetWatchdogTimer(0, 0, 0, NULL);
    find_screen(&boot->screen);
    if (!efi_load_files(efi_protocol(image, (EFI_GUID)LOADED_IMAGE_PROTOCOL), boot))
        show_error(boot);
    find_cores(boot);
    boot->rsdp = find_table((EFI_GUID)ACPI_20_TABLE_GUID);
    if (!boot->rsdp)
        boot->rsdp = find_table((EFI_GUID)ACPI_TABLE_GUID);
    efi_exit_boot_services(image, boot);
}
