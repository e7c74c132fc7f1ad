/* The loader's text: the firmware's wide characters, its status codes, and the progress line. */
#include "efi_loader.h"

#include "lib/format.h"

#define LARGE_FILE (8 * MIB)

static struct {
    const char *name;
    u64 size;
    u64 done;
    u64 percent;
} progress;

const char *efi_status_text(EFI_STATUS status)
{
    static const struct {
        EFI_STATUS status;
        const char *text;
    } texts[] = {
        {EFI_DEVICE_ERROR, "the device failed"},
        {EFI_VOLUME_CORRUPTED, "the file system is damaged"},
        {EFI_NO_MEDIA, "the medium is gone"},
        {EFI_ACCESS_DENIED, "access is denied"},
        {EFI_OUT_OF_RESOURCES, "the firmware has no memory left"},
        {EFI_TIMEOUT, "there was no answer in time"},
        {EFI_TFTP_ERROR, "the server refused; check the file's permissions"},
        {EFI_END_OF_FILE, "it ended early"},
        {EFI_BUFFER_TOO_SMALL, "it is longer than its stated size"},
        {EFI_LOAD_ERROR, "it is a folder"},
    };
    static char unknown[48];

    for (unsigned i = 0; i < COUNT_OF(texts); i++)
        if (texts[i].status == status)
            return texts[i].text;
    format(unknown, sizeof unknown, "the firmware gave error %u", (u32)status);
    return unknown;
}

void efi_widen(CHAR16 *wide, size_t capacity, const char *text)
{
    size_t length = 0;

    for (; *text; text++) {
        u8 byte = (u8)*text;

        if ((byte & 0xc0) == 0x80 && length)
            wide[length - 1] = (CHAR16)(wide[length - 1] << 6 | (byte & 0x3f));
        else if (length + 1 < capacity)
            wide[length++] = byte < 0x80 ? byte : byte & (byte < 0xe0 ? 0x1f : 0x0f);
        else
            break;
    }
    wide[length] = 0;
}

/* `wide` need not be aligned, and in a device path is not. */
void efi_narrow(char *text, size_t capacity, const void *wide, size_t length)
{
    for (const u8 *bytes = wide; length-- && capacity > 3; bytes += sizeof(CHAR16)) {
        unsigned code = bytes[0] | bytes[1] << 8, extra = (code >= 0x80) + (code >= 0x800);
        static const u8 leads[] = {0x00, 0xc0, 0xe0};

        capacity -= extra + 1;
        *text++ = (char)(leads[extra] | code >> 6 * extra);
        while (extra--)
            *text++ = (char)(0x80 | (code >> 6 * extra & 0x3f));
    }
    *text = '\0';
}

static void show_progress(const char *ending)
{
    char line[128];
    CHAR16 wide[sizeof line];

    if (progress.size < LARGE_FILE || !efi_system->ConOut)
        return;
    format(line, sizeof line, "\rpenumbra: loading %.36s, %lu MiB: %lu%%%s", progress.name,
           progress.size / MIB, progress.percent, ending);
    efi_widen(wide, COUNT_OF(wide), line);
    efi_system->ConOut->OutputString(efi_system->ConOut, wide);
}

void efi_progress_begin(const char *name, u64 size)
{
    progress.name = name;
    progress.size = size;
    progress.done = progress.percent = 0;
    show_progress("");
}

void efi_progress_add(u64 bytes)
{
    progress.done = MIN(progress.done + bytes, progress.size);
    if (progress.size && progress.done * 100 / progress.size > progress.percent) {
        progress.percent = progress.done * 100 / progress.size;
        show_progress("");
    }
}

void efi_progress_end(void)
{
    show_progress("\r\n");
    progress.size = 0;
}
