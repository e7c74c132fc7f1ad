/* Files from the TFTP server that a PXE boot came from. */
#include "efi_loader.h"

#include "lib/format.h"
#include "lib/string.h"
#include "tftp.h"

#define FIRST_PORT 49152
#define PATIENCE   10000000 /* in units of 100 ns */

/* DHCP options (RFC 2132). */
enum {
    OPTION_PAD = 0,
    OPTION_SERVER = 54,
    OPTION_FILE = 67,
    OPTION_END = 255
};

static EFI_PXE_BASE_CODE *pxe;
static EFI_IP_ADDRESS server;
static EFI_EVENT timer;
static u16 local_port = FIRST_PORT;

static void open_port(void)
{
    local_port++;
}

/* A datagram that cannot be sent counts as lost. */
static void send_datagram(u16 port, const void *packet, size_t size)
{
    pxe->UdpWrite(pxe, 0, &server, &port, NULL, NULL, &local_port, NULL, NULL, &(UINTN){size},
                  (void *)packet);
}

static size_t poll_datagram(u16 *port, void *packet, size_t capacity)
{
    EFI_IP_ADDRESS own = pxe->Mode->StationIp, sender = server;
    UINTN size = capacity;

    if (pxe->UdpRead(pxe, EFI_PXE_BASE_CODE_UDP_OPFLAGS_ANY_SRC_PORT, &own, &(u16){local_port},
                     &sender, port, NULL, NULL, &size, packet))
        return 0;
    return MIN(size, capacity);
}

/* Some firmware waits for a datagram, and some returns at once. */
static size_t receive_datagram(u16 *port, void *packet, size_t capacity)
{
    EFI_BOOT_SERVICES *services = efi_system->BootServices;
    size_t size;

    services->SetTimer(timer, TimerRelative, PATIENCE);
    services->CheckEvent(timer); /* forgets an earlier expiry */
    do
        size = poll_datagram(port, packet, capacity);
    while (!size && services->CheckEvent(timer) == EFI_NOT_READY);
    return size;
}

static const struct tftp_link link = {open_port, send_datagram, receive_datagram, efi_progress_add};

static const EFI_STATUS statuses[] = {
    [TFTP_DONE] = EFI_SUCCESS,          [TFTP_NOT_FOUND] = EFI_NOT_FOUND,
    [TFTP_REFUSED] = EFI_TFTP_ERROR,    [TFTP_SILENCE] = EFI_TIMEOUT,
    [TFTP_TOO_SHORT] = EFI_END_OF_FILE, [TFTP_TOO_LONG] = EFI_BUFFER_TOO_SMALL,
};

static EFI_STATUS file_size(const char *path, u64 *size)
{
    return statuses[tftp_size(&link, path, size)];
}

static EFI_STATUS read_file(const char *path, void *buffer, u64 size)
{
    return statuses[tftp_read(&link, path, buffer, size)];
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
    pxe->SetIpFilter(
        pxe, &(EFI_PXE_BASE_CODE_IP_FILTER){.Filters = EFI_PXE_BASE_CODE_IP_FILTER_STATION_IP});
    read_answer(boot_answer(pxe->Mode), source->image_path);
    return !efi_system->BootServices->CreateEvent(EVT_TIMER, 0, NULL, NULL, &timer);
}
