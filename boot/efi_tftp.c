/* Files from the TFTP server that a PXE boot came from, through the firmware's own client. */
#include "efi_loader.h"

#include "lib/format.h"
#include "lib/string.h"

#define BLOCK_SIZE       1468 /* fills an Ethernet frame */
#define TFTP_HEADER_SIZE 4
#define TFTP_DATA        3
#define TFTP_NOT_FOUND   1
#define ATTEMPTS         3

/* DHCP options (RFC 2132). */
enum {
    OPTION_PAD = 0,
    OPTION_SERVER = 54,
    OPTION_FILE = 67,
    OPTION_END = 255
};

static EFI_PXE_BASE_CODE *pxe;
static EFI_IP_ADDRESS server;

static EFI_PXE_BASE_CODE_CALLBACK_STATUS EFIAPI on_packet(EFI_PXE_BASE_CODE_CALLBACK *self,
                                                          EFI_PXE_BASE_CODE_FUNCTION function,
                                                          BOOLEAN received, UINT32 size,
                                                          EFI_PXE_BASE_CODE_PACKET *packet)
{
    (void)self;
    if (function == EFI_PXE_BASE_CODE_FUNCTION_MTFTP && received && packet &&
        size > TFTP_HEADER_SIZE && packet->Raw[1] == TFTP_DATA)
        efi_progress_add(size - TFTP_HEADER_SIZE);
    return EFI_PXE_BASE_CODE_CALLBACK_STATUS_CONTINUE;
}

/* Without this the files still load, only with no progress to show. */
static void watch_packets(EFI_HANDLE device)
{
    static EFI_PXE_BASE_CODE_CALLBACK callback = {EFI_PXE_BASE_CODE_CALLBACK_PROTOCOL_REVISION,
                                                  on_packet};
    EFI_GUID guid = EFI_PXE_BASE_CODE_CALLBACK_PROTOCOL_GUID;

    if (!efi_system->BootServices->InstallProtocolInterface(&device, &guid, EFI_NATIVE_INTERFACE,
                                                            &callback))
        pxe->SetParameters(pxe, NULL, NULL, NULL, NULL, &(BOOLEAN){TRUE});
}

static EFI_STATUS transfer(EFI_PXE_BASE_CODE_TFTP_OPCODE operation, const char *path, void *buffer,
                           u64 *size)
{
    EFI_STATUS status = EFI_TIMEOUT;
    u64 capacity = *size;

    for (unsigned attempt = 0; attempt < ATTEMPTS && status == EFI_TIMEOUT; attempt++) {
        *size = capacity;
        status = pxe->Mtftp(pxe, operation, buffer, FALSE, size, &(UINTN){BLOCK_SIZE}, &server,
                            (UINT8 *)path, NULL, FALSE);
    }
    if (status == EFI_TFTP_ERROR &&
        (!pxe->Mode->TftpErrorReceived || pxe->Mode->TftpError.ErrorCode <= TFTP_NOT_FOUND))
        return EFI_NOT_FOUND;
    return status;
}

static EFI_STATUS file_size(const char *path, u64 *size)
{
    u8 unused; /* older firmware insists on a buffer */

    *size = 0;
    return transfer(EFI_PXE_BASE_CODE_TFTP_GET_FILE_SIZE, path, &unused, size);
}

/* A client or server that stops where block numbers wrap shows as a file that ends early. */
static EFI_STATUS read_file(const char *path, void *buffer, u64 size)
{
    u64 received = size;
    EFI_STATUS status = transfer(EFI_PXE_BASE_CODE_TFTP_READ_FILE, path, buffer, &received);

    return !status && received != size ? EFI_END_OF_FILE : status;
}

/* An option's length byte, which its value follows; NULL if the packet lacks it. */
static const u8 *find_option(const EFI_PXE_BASE_CODE_PACKET *packet, u8 code)
{
    const u8 *raw = packet->Raw;
    size_t at = offsetof(EFI_PXE_BASE_CODE_DHCPV4_PACKET, DhcpOptions);

    while (at + 2 <= sizeof packet->Raw && raw[at] != OPTION_END) {
        if (raw[at] == code && at + 2 + raw[at + 1] <= sizeof packet->Raw)
            return &raw[at + 1];
        at += raw[at] == OPTION_PAD ? 1 : 2 + raw[at + 1];
    }
    return NULL;
}

/* The last answer that named a boot file: a boot server's, a proxy's or the DHCP server's. */
static const EFI_PXE_BASE_CODE_PACKET *boot_answer(const EFI_PXE_BASE_CODE_MODE *mode)
{
    if (mode->PxeReplyReceived)
        return &mode->PxeReply;
    return mode->ProxyOfferReceived ? &mode->ProxyOffer : &mode->DhcpAck;
}

static void read_answer(const EFI_PXE_BASE_CODE_PACKET *packet, char *path)
{
    const EFI_PXE_BASE_CODE_DHCPV4_PACKET *fixed = &packet->Dhcpv4;
    const u8 *file = find_option(packet, OPTION_FILE), *sender = find_option(packet, OPTION_SERVER);

    memcpy(&server.v4, fixed->BootpSiAddr, sizeof server.v4);
    if (!server.Addr[0] && sender && *sender == sizeof server.v4)
        memcpy(&server.v4, sender + 1, sizeof server.v4);
    format(path, EFI_MAX_PATH, "%.*s", file ? *file : (int)sizeof fixed->BootpBootFile,
           (const char *)(file ? file + 1 : fixed->BootpBootFile));
}

bool efi_tftp_open(const EFI_LOADED_IMAGE *image, struct efi_source *source)
{
    pxe = efi_protocol(image->DeviceHandle, (EFI_GUID)EFI_PXE_BASE_CODE_PROTOCOL_GUID);
    if (!pxe || !pxe->Mode->DhcpAckReceived || pxe->Mode->UsingIpv6)
        return false;
    *source = (struct efi_source){"on the TFTP server", .size = file_size, .read = read_file};
    read_answer(boot_answer(pxe->Mode), source->image_path);
    watch_packets(image->DeviceHandle);
    return true;
}
