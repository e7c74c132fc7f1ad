/* The virtio block device. The vCPU that notifies it serves the requests there and then. */
#include "dev/parts.h"
#include "host/serial.h"

/* Before these come four words that identify the device. */
enum disk_register {
    REG_DEVICE_FEATURES = 0x010,
    REG_DEVICE_FEATURE_WORD = 0x014,
    REG_DRIVER_FEATURES = 0x020,
    REG_DRIVER_FEATURE_WORD = 0x024,
    REG_QUEUE_SELECT = 0x030,
    REG_QUEUE_MAX_SIZE = 0x034,
    REG_QUEUE_SIZE = 0x038,
    REG_QUEUE_READY = 0x044,
    REG_QUEUE_NOTIFY = 0x050,
    REG_INTERRUPT_STATUS = 0x060,
    REG_INTERRUPT_ACKNOWLEDGE = 0x064,
    REG_STATUS = 0x070,
    REG_QUEUE_DESCRIPTORS = 0x080, /* these three, and the capacity, are 64 bits wide */
    REG_QUEUE_AVAILABLE = 0x090,
    REG_QUEUE_USED = 0x0a0,
    REG_CAPACITY = 0x100,
    REG_MAX_SEGMENT_SIZE = 0x108,
    REG_MAX_SEGMENTS = 0x10c,
};

#define MAGIC        0x74726976 /* "virt" */
#define VERSION      2
#define DEVICE_BLOCK 2
#define VENDOR       0x424d4e50 /* "PNMB" */

#define FEATURE_MAX_SEGMENT_SIZE BIT(1)
#define FEATURE_MAX_SEGMENTS     BIT(2)
#define FEATURE_VERSION_1        BIT(32)
#define FEATURES                 (FEATURE_MAX_SEGMENT_SIZE | FEATURE_MAX_SEGMENTS | FEATURE_VERSION_1)

#define STATUS_DRIVER_OK   0x04U
#define STATUS_FEATURES_OK 0x08U
#define STATUS_NEEDS_RESET 0x40U

#define INTERRUPT_USED   1U
#define INTERRUPT_CONFIG 2U

/* These, with the queue's size, bound the time that one notification can take. */
#define MAX_SEGMENTS     32
#define MAX_SEGMENT_SIZE (64 * KIB)
#define MAX_TRANSFER     (MAX_SEGMENTS * MAX_SEGMENT_SIZE)

#define SECTOR_SIZE 512
#define SERIAL_SIZE 20

enum request_type {
    REQUEST_READ = 0,
    REQUEST_WRITE = 1,
    REQUEST_FLUSH = 4,
    REQUEST_SERIAL = 8,
};

enum request_status {
    REQUEST_OK,
    REQUEST_FAILED,
    REQUEST_UNSUPPORTED,
};

struct request_header {
    u32 type, reserved;
    u64 sector;
};

static u64 capacity(const struct disk *disk)
{
    return align_up(disk->overlay.size, SECTOR_SIZE) / SECTOR_SIZE;
}

static enum request_status transfer(struct disk *disk, u64 sector, u64 size, bool to_disk)
{
    if (size % SECTOR_SIZE || size > MAX_TRANSFER || sector > capacity(disk) ||
        size / SECTOR_SIZE > capacity(disk) - sector)
        return REQUEST_FAILED;
    for (u64 at = sector * SECTOR_SIZE, end = at + size, piece; at < end; at += piece) {
        piece = MIN(end - at, OVERLAY_BLOCK - at % OVERLAY_BLOCK);
        if (to_disk)
            virtqueue_read(&disk->request, overlay_for_writing(&disk->overlay, at), piece);
        else
            virtqueue_write(&disk->request, overlay_for_reading(&disk->overlay, at), piece);
    }
    return REQUEST_OK;
}

static enum request_status execute(struct disk *disk, const struct request_header *header)
{
    static const char serial[SERIAL_SIZE] = "penumbra";
    struct virtqueue_request *request = &disk->request;
    u64 room = request->writable.left - 1;

    switch (header->type) {
    case REQUEST_READ:
        return transfer(disk, header->sector, room, false);
    case REQUEST_WRITE:
        return transfer(disk, header->sector, request->readable.left, true);
    case REQUEST_FLUSH:
        return REQUEST_OK;
    case REQUEST_SERIAL:
        virtqueue_write(request, serial, MIN(room, sizeof(serial)));
        return REQUEST_OK;
    default:
        return REQUEST_UNSUPPORTED;
    }
}

/* A request begins with a header and ends with a status byte. False if it has no room for them. */
static bool serve_request(struct disk *disk)
{
    struct virtqueue_request *request = &disk->request;
    struct request_header header;

    if (request->readable.left < sizeof(header) || !request->writable.left)
        return false;
    virtqueue_read(request, &header, sizeof(header));

    u8 status = execute(disk, &header);

    virtqueue_write(request, NULL, request->writable.left - 1);
    virtqueue_write(request, &status, sizeof(status));
    return true;
}

/* Requests that another vCPU adds meanwhile come with a notification of their own. */
static void serve_queue(struct disk *disk, struct lapic *by)
{
    struct disk_registers *registers = &disk->registers;

    if (!registers->queue_ready ||
        (registers->status & (STATUS_DRIVER_OK | STATUS_NEEDS_RESET)) != STATUS_DRIVER_OK)
        return;
    for (unsigned served = 0; served < VIRTQUEUE_MAX_SIZE; served++) {
        enum virtqueue_result result = virtqueue_take(&registers->queue, by, &disk->request);

        if (result == VIRTQUEUE_EMPTY)
            return;
        if (result == VIRTQUEUE_BROKEN || !serve_request(disk)) {
            registers->status |= STATUS_NEEDS_RESET;
            registers->interrupt_status |= INTERRUPT_CONFIG;
            return;
        }
        if (virtqueue_complete(&registers->queue, &disk->request))
            registers->interrupt_status |= INTERRUPT_USED;
        serial_keep_up();
    }
}

static u32 get_word(u64 wide, u32 word)
{
    return word < 2 ? wide >> word * 32 : 0;
}

static void set_word(u64 *wide, u32 word, u32 value)
{
    if (word < 2)
        *wide ^= (u64)(get_word(*wide, word) ^ value) << word * 32;
}

static u32 read_register(const struct disk *disk, unsigned offset)
{
    static const u32 identity[] = {MAGIC, VERSION, DEVICE_BLOCK, VENDOR};
    const struct disk_registers *registers = &disk->registers;

    if (offset < sizeof(identity))
        return identity[offset / sizeof(u32)];
    switch (offset) {
    case REG_DEVICE_FEATURES:
        return get_word(FEATURES, registers->device_feature_word);
    case REG_QUEUE_MAX_SIZE:
        return registers->selected_queue == 0 ? VIRTQUEUE_MAX_SIZE : 0;
    case REG_QUEUE_READY:
        return registers->selected_queue == 0 && registers->queue_ready;
    case REG_INTERRUPT_STATUS:
        return registers->interrupt_status;
    case REG_STATUS:
        return registers->status;
    case REG_CAPACITY:
    case REG_CAPACITY + sizeof(u32):
        return get_word(capacity(disk), offset != REG_CAPACITY);
    case REG_MAX_SEGMENT_SIZE:
        return MAX_SEGMENT_SIZE;
    case REG_MAX_SEGMENTS:
        return MAX_SEGMENTS;
    default:
        return 0;
    }
}

static void write_status(struct disk_registers *registers, u32 value)
{
    if (registers->driver_features & ~FEATURES || !(registers->driver_features & FEATURE_VERSION_1))
        value &= ~STATUS_FEATURES_OK;
    registers->status = value | (registers->status & STATUS_NEEDS_RESET);
}

static void write_queue_register(struct disk_registers *registers, unsigned offset, u32 value)
{
    unsigned wide = align_down(offset, sizeof(u64));

    if (offset == REG_QUEUE_SIZE)
        registers->queue.size = value;
    else if (offset == REG_QUEUE_READY)
        registers->queue_ready = value & 1;
    else if (wide == REG_QUEUE_DESCRIPTORS)
        set_word(&registers->queue.descriptors, offset != wide, value);
    else if (wide == REG_QUEUE_AVAILABLE)
        set_word(&registers->queue.available, offset != wide, value);
    else if (wide == REG_QUEUE_USED)
        set_word(&registers->queue.used, offset != wide, value);
}

static void write_register(struct disk *disk, struct lapic *from, unsigned offset, u32 value)
{
    struct disk_registers *registers = &disk->registers;

    switch (offset) {
    case REG_DEVICE_FEATURE_WORD:
        registers->device_feature_word = value;
        break;
    case REG_DRIVER_FEATURE_WORD:
        registers->driver_feature_word = value;
        break;
    case REG_DRIVER_FEATURES:
        set_word(&registers->driver_features, registers->driver_feature_word, value);
        break;
    case REG_QUEUE_SELECT:
        registers->selected_queue = value;
        break;
    case REG_QUEUE_NOTIFY:
        serve_queue(disk, from);
        break;
    case REG_INTERRUPT_ACKNOWLEDGE:
        registers->interrupt_status &= ~value;
        break;
    case REG_STATUS:
        if (value)
            write_status(registers, value);
        else
            *registers = (struct disk_registers){0};
        break;
    default:
        if (registers->selected_queue == 0)
            write_queue_register(registers, offset, value);
    }
}

u32 disk_read(struct lapic *from, unsigned offset)
{
    struct disk *disk = &from->board->disk;

    spin_lock(&disk->lock);

    u32 value = read_register(disk, offset);

    spin_unlock(&disk->lock);
    return value;
}

void disk_write(struct lapic *from, unsigned offset, u32 value)
{
    struct board *board = from->board;
    struct disk *disk = &board->disk;

    spin_lock(&disk->lock);
    write_register(disk, from, offset, value);
    spin_lock(&board->lock);
    chipset_set_irq(board, IRQ_DISK, disk->registers.interrupt_status);
    spin_unlock(&board->lock);
    spin_unlock(&disk->lock);
}
