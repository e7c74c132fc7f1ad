/* The UEFI loader. It reaches the firmware only through the system table, so it also runs on the
 * host against a fake one. */
#pragma once

#include <efi.h>

#include "loader.h"

#define EFI_MAX_PATH 768

/* Loads the configuration and its files, and ends the boot services. A failure is left in `boot`
 * for the host to report. */
void efi_load(EFI_HANDLE image, EFI_SYSTEM_TABLE *system, struct boot_info *boot);

/* What the loader's parts share. */

extern EFI_SYSTEM_TABLE *efi_system;

/* NULL if `handle` lacks the protocol. */
void *efi_protocol(EFI_HANDLE handle, EFI_GUID guid);
/* Such as "the device failed". */
const char *efi_status_text(EFI_STATUS status);

/* Between UTF-8 and the firmware's UCS-2. Text that does not fit is cut. */
void efi_widen(CHAR16 *wide, size_t capacity, const char *text);
void efi_narrow(char *text, size_t capacity, const void *wide, size_t length);

/* A progress line on the firmware's console, shown for large files only. */
void efi_progress_begin(const char *name, u64 size);
void efi_progress_add(u64 bytes);
void efi_progress_end(void);

/* Where files come from. Paths are UTF-8, with "/" between folders. */
struct efi_source {
    const char *medium;            /* for messages */
    char image_path[EFI_MAX_PATH]; /* of penumbra.efi itself */
    EFI_STATUS (*size)(const char *path, u64 *size);
    EFI_STATUS (*read)(const char *path, void *buffer, u64 size);
};

/* Each is false if the image did not come from such a device. */
bool efi_disk_open(const EFI_LOADED_IMAGE *image, struct efi_source *source);
bool efi_tftp_open(const EFI_LOADED_IMAGE *image, struct efi_source *source);

bool efi_load_files(const EFI_LOADED_IMAGE *image, struct boot_info *boot);
/* Records the final memory map as it ends the boot services. */
void efi_exit_boot_services(EFI_HANDLE image, struct boot_info *boot);
