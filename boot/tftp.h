/* A TFTP client that only reads. It needs nothing of the firmware but datagrams: the firmware's own
 * clients differ in whether they tell a file's size and whether block numbers may wrap. */
#pragma once

#include "lib/types.h"

struct tftp_link {
    /* Begins a conversation from a new local port. */
    void (*open)(void);
    void (*send)(u16 port, const void *packet, size_t size);
    /* The next datagram from the server; 0 if none comes for a second or so. */
    size_t (*receive)(u16 *port, void *packet, size_t capacity);
    void (*progress)(u64 bytes);
};

enum tftp_result {
    TFTP_DONE,
    TFTP_NOT_FOUND,
    TFTP_REFUSED,
    TFTP_SILENCE,
    TFTP_TOO_SHORT,
    TFTP_TOO_LONG,
};

enum tftp_result tftp_size(const struct tftp_link *link, const char *path, u64 *size);
/* The file must have exactly `size` bytes. */
enum tftp_result tftp_read(const struct tftp_link *link, const char *path, void *buffer, u64 size);
