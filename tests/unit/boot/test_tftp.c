/* The TFTP client, against a server in memory behind a network that may lose and repeat packets. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fake_firmware.h"
#include "tftp.h"
#include "unit.h"

#define SERVER_PORT 4000

static struct server {
    u64 size;
    u64 block_size; /* 0: it knows no options */
    bool wraps_to_one;
    u16 error;
    unsigned loss_period; /* every such packet is lost, and the one after it comes twice */
    u64 dies_at_block;

    u64 block; /* of `packet` */
    u8 packet[1500];
    size_t packet_size;
    unsigned copies, sent;
    u64 progress;
} server;

static u16 wire_number(u64 block)
{
    return server.wraps_to_one && block ? (u16)((block - 1) % UINT16_MAX + 1) : (u16)block;
}

static void begin_packet(u8 opcode, u16 number)
{
    memcpy(server.packet, ((u8[]){0, opcode, number >> 8, (u8)number}), 4);
    server.packet_size = 4;
}

static void next_block(void)
{
    u64 block_size = server.block_size ? server.block_size : 512;
    u64 start = server.block++ * block_size;

    begin_packet(3, wire_number(server.block));
    for (u64 at = start; at < MIN(server.size, start + block_size); at++)
        server.packet[server.packet_size++] = fake_file_byte(at);
}

static void answer_request(const u8 *request, size_t size)
{
    static const char expected[] = "\0\1boot/file\0octet\0blksize\0001428\0tsize\0000";

    assert_int_equal(size, sizeof expected);
    assert_memory_equal(request, expected, size);
    server.block = 0;
    begin_packet(server.error ? 5 : 6, server.error);
    if (!server.error && server.block_size)
        server.packet_size = 3 + sprintf((char *)server.packet + 2, "BLKSIZE%c%lu%ctsize%c%lu", 0,
                                         server.block_size, 0, 0, server.size);
    else if (!server.error)
        next_block();
}

static void to_server(u16 port, const void *packet, size_t size)
{
    const u8 *bytes = packet;

    assert_int_equal(port, bytes[1] == 1 ? 69 : SERVER_PORT);
    if (bytes[1] == 1)
        answer_request(bytes, size);
    else if (bytes[1] == 4 && (bytes[2] << 8 | bytes[3]) == wire_number(server.block))
        next_block();
    server.sent++;
    server.copies = server.loss_period ? MIN(server.sent % server.loss_period, 2) : 1;
    if (server.dies_at_block && server.block >= server.dies_at_block)
        server.copies = 0;
}

/* A repeated packet arrives after the answer to the first copy. */
static size_t from_server(u16 *port, void *packet, size_t capacity)
{
    static u8 previous[sizeof server.packet];
    static size_t previous_size;

    *port = SERVER_PORT;
    if (!server.copies)
        return 0;
    if (--server.copies == 0 || server.block < 2) {
        previous_size = server.packet_size;
        memcpy(previous, server.packet, previous_size);
    }
    assert_true(previous_size <= capacity);
    memcpy(packet, previous, previous_size);
    return previous_size;
}

static void open_port(void)
{
    server.copies = 0;
}

static void count(u64 bytes)
{
    server.progress += bytes;
}

static const struct tftp_link link = {open_port, to_server, from_server, count};

static enum tftp_result fetch(u64 size)
{
    u8 *buffer = malloc(size + !size);
    enum tftp_result result = tftp_read(&link, "boot/file", buffer, size);
    u64 right = 0;

    while (result == TFTP_DONE && right < size && buffer[right] == fake_file_byte(right))
        right++;
    free(buffer);
    assert_int_equal(right, result == TFTP_DONE ? size : 0);
    return result;
}

static void check(struct server setup)
{
    u64 size;

    server = setup;
    assert_int_equal(tftp_size(&link, "boot/file", &size), TFTP_DONE);
    assert_int_equal(size, setup.size);
    assert_int_equal(fetch(size), TFTP_DONE);
    assert_int_equal(server.progress, size);
}

static void sizes_round_a_block_with_and_without_options(void **state)
{
    static const u64 sizes[] = {0, 1, 511, 512, 513, 1427, 1428, 1429, 2856};

    (void)state;
    for (unsigned i = 0; i < COUNT_OF(sizes); i++) {
        check((struct server){.size = sizes[i], .block_size = 1428});
        check((struct server){.size = sizes[i]});
    }
}

static void block_numbers_wrap_either_way(void **state)
{
    (void)state;
    check((struct server){.size = 8 * 200000, .block_size = 8});
    check((struct server){.size = 8 * 200000, .block_size = 8, .wraps_to_one = true});
}

static void packets_may_be_lost_or_repeated(void **state)
{
    (void)state;
    check((struct server){.size = 8 * 70000, .block_size = 8, .loss_period = 3});
    check((struct server){
        .size = 8 * 70000, .block_size = 8, .loss_period = 7, .wraps_to_one = true});
}

static void a_size_above_4_gib_is_stated_whole(void **state)
{
    u64 size;

    (void)state;
    server = (struct server){.size = 5 * GIB, .block_size = 1428};
    assert_int_equal(tftp_size(&link, "boot/file", &size), TFTP_DONE);
    assert_int_equal(size, 5 * GIB);
}

static void failures_are_told_apart(void **state)
{
    (void)state;
    server = (struct server){.error = 1};
    assert_int_equal(fetch(10), TFTP_NOT_FOUND);
    server = (struct server){.error = 2};
    assert_int_equal(fetch(10), TFTP_REFUSED);
    server = (struct server){.size = 5000, .dies_at_block = 3};
    assert_int_equal(fetch(5000), TFTP_SILENCE);
    server = (struct server){.size = 5000};
    assert_int_equal(fetch(4999), TFTP_TOO_LONG);
    assert_int_equal(fetch(5001), TFTP_TOO_SHORT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_round_a_block_with_and_without_options),
        cmocka_unit_test(block_numbers_wrap_either_way),
        cmocka_unit_test(packets_may_be_lost_or_repeated),
        cmocka_unit_test(a_size_above_4_gib_is_stated_whole),
        cmocka_unit_test(failures_are_told_apart),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
