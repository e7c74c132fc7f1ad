/* RFC 1350, with the options for block size and file size (RFC 2347 to 2349). */
#include "tftp.h"

#include "lib/format.h"
#include "lib/string.h"

#define SERVER_PORT   69
#define HEADER_SIZE   4
#define PLAIN_BLOCK   512
#define LARGEST_BLOCK 1428 /* fits an Ethernet frame, even in a tunnel */
#define ATTEMPTS      8
#define MOST_STRAYS   64
#define UNKNOWN_SIZE  UINT64_MAX

enum opcode {
    READ_REQUEST = 1,
    DATA = 3,
    ACKNOWLEDGE,
    ERROR,
    OPTIONS
};
enum error_code {
    ERROR_UNDEFINED,
    ERROR_NOT_FOUND,
    ERROR_OPTIONS_DECLINED = 8
};

struct transfer {
    const struct tftp_link *link;
    u16 port; /* the server's; SERVER_PORT until it has answered */
    bool answered;
    u16 block; /* the last one received */
    u64 block_size;
    u64 stated_size;
    u64 received;
    u8 out[PLAIN_BLOCK]; /* the last packet sent */
    size_t out_size;
    u8 in[HEADER_SIZE + LARGEST_BLOCK + 1];
    size_t in_size;
};

static u16 word_at(const u8 *bytes)
{
    return (u16)(bytes[0] << 8 | bytes[1]);
}

static void send(struct transfer *transfer)
{
    transfer->link->send(transfer->port, transfer->out, transfer->out_size);
}

/* An error's message is empty. */
static void send_short(struct transfer *transfer, enum opcode opcode, u16 number)
{
    const u8 packet[] = {0, opcode, number >> 8, (u8)number, '\0'};

    memcpy(transfer->out, packet, sizeof packet);
    transfer->out_size = opcode == ERROR ? sizeof packet : HEADER_SIZE;
    send(transfer);
}

static void request(struct transfer *transfer, const struct tftp_link *link, const char *path)
{
    *transfer = (struct transfer){
        .link = link, .port = SERVER_PORT, .block_size = PLAIN_BLOCK, .stated_size = UNKNOWN_SIZE};
    transfer->out_size = 1 + format((char *)transfer->out, sizeof transfer->out,
                                    "%c%c%.470s%coctet%cblksize%c%d%ctsize%c0", 0, READ_REQUEST,
                                    path, 0, 0, 0, LARGEST_BLOCK, 0, 0);
    link->open();
    send(transfer);
}

/* After block 65535, some servers go on with 0 and some with 1. */
static bool is_expected(const struct transfer *transfer)
{
    u16 opcode = word_at(transfer->in), block = word_at(transfer->in + 2);

    if (transfer->in_size < HEADER_SIZE)
        return false;
    if (opcode == DATA)
        return block == (u16)(transfer->block + 1) || (transfer->block == UINT16_MAX && block == 1);
    return opcode == ERROR || (opcode == OPTIONS && !transfer->answered);
}

/* Only silence repeats the last packet: answering duplicates too would double the traffic. */
static enum tftp_result receive(struct transfer *transfer)
{
    for (unsigned silences = 0, strays = 0; silences < ATTEMPTS;) {
        u16 port;

        transfer->in_size = transfer->link->receive(&port, transfer->in, sizeof transfer->in - 1);
        if (is_expected(transfer) && (!transfer->answered || port == transfer->port)) {
            transfer->port = port;
            transfer->answered = true;
            if (word_at(transfer->in) != ERROR)
                return TFTP_DONE;
            return word_at(transfer->in + 2) == ERROR_NOT_FOUND ? TFTP_NOT_FOUND : TFTP_REFUSED;
        }
        if (!transfer->in_size || ++strays % MOST_STRAYS == 0) {
            silences++;
            send(transfer);
        }
    }
    return TFTP_SILENCE;
}

static void read_options(struct transfer *transfer)
{
    const char *text = (char *)transfer->in + 2, *end = (char *)transfer->in + transfer->in_size;

    transfer->in[transfer->in_size] = '\0';
    while (text < end && text + strlen(text) + 1 < end) {
        const char *digits = text + strlen(text) + 1;
        u64 value = 0;

        for (const char *digit = digits; *digit >= '0' && *digit <= '9'; digit++)
            value = value * 10 + (u64)(*digit - '0');
        /* Only the two options that were asked for can come, in any letter case. */
        if (*text == 'b' || *text == 'B')
            transfer->block_size = MAX(value, 1);
        else
            transfer->stated_size = value;
        text = digits + strlen(digits) + 1;
    }
}

/* Takes the packet that has come and all that follow. With no buffer, only counts. */
static enum tftp_result download(struct transfer *transfer, u8 *buffer, u64 capacity)
{
    enum tftp_result result = TFTP_DONE;

    for (; result == TFTP_DONE; result = receive(transfer)) {
        bool is_data = word_at(transfer->in) == DATA;
        u64 size = is_data ? transfer->in_size - HEADER_SIZE : 0;

        if (size > capacity - transfer->received) {
            send_short(transfer, ERROR, ERROR_UNDEFINED);
            return TFTP_TOO_LONG;
        }
        transfer->block = is_data ? word_at(transfer->in + 2) : 0;
        send_short(transfer, ACKNOWLEDGE, transfer->block);
        if (buffer) {
            memcpy(buffer + transfer->received, transfer->in + HEADER_SIZE, size);
            transfer->link->progress(size);
        }
        transfer->received += size;
        if (is_data && size < transfer->block_size)
            break;
    }
    return result;
}

static enum tftp_result begin(struct transfer *transfer, const struct tftp_link *link,
                              const char *path)
{
    request(transfer, link, path);

    enum tftp_result result = receive(transfer);

    if (result == TFTP_DONE && word_at(transfer->in) == OPTIONS)
        read_options(transfer);
    return result;
}

/* If the server does not state the size, the file is fetched just to count it. */
enum tftp_result tftp_size(const struct tftp_link *link, const char *path, u64 *size)
{
    struct transfer transfer;
    enum tftp_result result = begin(&transfer, link, path);

    if (result == TFTP_DONE && transfer.stated_size != UNKNOWN_SIZE) {
        send_short(&transfer, ERROR, ERROR_OPTIONS_DECLINED);
        *size = transfer.stated_size;
    } else if (result == TFTP_DONE) {
        result = download(&transfer, NULL, UINT64_MAX);
        *size = transfer.received;
    }
    return result;
}

enum tftp_result tftp_read(const struct tftp_link *link, const char *path, void *buffer, u64 size)
{
    struct transfer transfer;
    enum tftp_result result = begin(&transfer, link, path);

    if (result == TFTP_DONE)
        result = download(&transfer, buffer, size);
    return result == TFTP_DONE && transfer.received < size ? TFTP_TOO_SHORT : result;
}
