/* Takes requests from a virtqueue, moves their bytes, and hands them back. */
#include "dev/virtqueue.h"

#include "dev/parts.h"

struct descriptor {
    u64 address;
    u32 size;
    u16 flags, next;
};
_Static_assert(sizeof(struct descriptor) == 16, "a virtqueue descriptor");

struct used_element {
    u32 head, written;
};

#define DESCRIPTOR_NEXT     1
#define DESCRIPTOR_WRITABLE 2
#define DESCRIPTOR_INDIRECT 4
#define NO_INTERRUPT        1

/* Offsets in either ring. */
#define RING_FLAGS    0
#define RING_INDEX    2
#define RING_ELEMENTS 4

static const struct guest_map *map_of(const struct lapic *by)
{
    return by->board->settings.map;
}

static void write_memory(struct lapic *by, u64 address, const void *from, u64 size)
{
    by->board->settings.ops->write_memory(by->vcpu, GPA(address), from, size);
}

static u16 read_available(const struct virtqueue *queue, const struct lapic *by, u64 offset)
{
    return atomic_load(
        (_Atomic u16 *)guest_map_pointer(map_of(by), GPA(queue->available + offset)));
}

static bool is_sound(const struct virtqueue *queue, const struct guest_map *map)
{
    u64 size = queue->size;

    return size && size <= VIRTQUEUE_MAX_SIZE && !(size & (size - 1)) &&
           queue->available % sizeof(u16) == 0 &&
           guest_map_contains(map, GPA(queue->descriptors), size * sizeof(struct descriptor)) &&
           guest_map_contains(map, GPA(queue->available), RING_ELEMENTS + size * sizeof(u16)) &&
           guest_map_contains(map, GPA(queue->used),
                              RING_ELEMENTS + size * sizeof(struct used_element));
}

static bool add_buffer(struct virtqueue_request *request, const struct descriptor *descriptor)
{
    struct virtqueue_stream *stream =
        descriptor->flags & DESCRIPTOR_WRITABLE ? &request->writable : &request->readable;

    if (descriptor->flags & DESCRIPTOR_INDIRECT ||
        !guest_map_contains(map_of(request->by), GPA(descriptor->address), descriptor->size))
        return false;
    stream->buffers[stream->count].gpa = GPA(descriptor->address);
    stream->buffers[stream->count++].size = descriptor->size;
    stream->left += descriptor->size;
    return true;
}

/* A chain with more links than the queue has descriptors is a loop. */
static bool follow_chain(const struct virtqueue *queue, struct virtqueue_request *request)
{
    struct descriptor descriptor = {.next = request->head};

    for (unsigned links = 0; links < queue->size && descriptor.next < queue->size; links++) {
        gpa_t at = GPA(queue->descriptors + descriptor.next * sizeof(descriptor));

        guest_map_read(map_of(request->by), at, &descriptor, sizeof(descriptor));
        if (!add_buffer(request, &descriptor))
            return false;
        if (!(descriptor.flags & DESCRIPTOR_NEXT))
            return true;
    }
    return false;
}

static void empty_stream(struct virtqueue_stream *stream)
{
    stream->count = stream->current = 0;
    stream->left = 0;
}

enum virtqueue_result virtqueue_take(const struct virtqueue *queue, struct lapic *by,
                                     struct virtqueue_request *request)
{
    if (!is_sound(queue, map_of(by)))
        return VIRTQUEUE_BROKEN;

    u16 waiting = read_available(queue, by, RING_INDEX) - queue->served;

    if (!waiting)
        return VIRTQUEUE_EMPTY;
    request->by = by;
    request->head =
        read_available(queue, by, RING_ELEMENTS + queue->served % queue->size * sizeof(u16));
    request->written = 0;
    empty_stream(&request->readable);
    empty_stream(&request->writable);
    return waiting <= queue->size && follow_chain(queue, request) ? VIRTQUEUE_REQUEST
                                                                  : VIRTQUEUE_BROKEN;
}

bool virtqueue_complete(struct virtqueue *queue, const struct virtqueue_request *request)
{
    struct used_element element = {request->head, request->written};
    u64 offset = RING_ELEMENTS + queue->served++ % queue->size * sizeof(element);

    write_memory(request->by, queue->used + offset, &element, sizeof(element));
    atomic_thread_fence(memory_order_release);
    write_memory(request->by, queue->used + RING_INDEX, &queue->served, sizeof(queue->served));
    /* The driver turns interrupts on and then reads the index; this is the other half. */
    atomic_thread_fence(memory_order_seq_cst);
    return !(read_available(queue, request->by, RING_FLAGS) & NO_INTERRUPT);
}

/* Consumes up to `size` contiguous bytes, which are at `gpa`, and returns how many. */
static u64 take_piece(struct virtqueue_stream *stream, u64 size, gpa_t *gpa)
{
    while (!stream->buffers[stream->current].size)
        stream->current++;

    u64 piece = MIN(size, stream->buffers[stream->current].size);

    *gpa = stream->buffers[stream->current].gpa;
    stream->buffers[stream->current].gpa.addr += piece;
    stream->buffers[stream->current].size -= piece;
    stream->left -= piece;
    return piece;
}

void virtqueue_read(struct virtqueue_request *request, void *to, u64 size)
{
    for (u64 done = 0, piece; done < size; done += piece) {
        gpa_t gpa;

        piece = take_piece(&request->readable, size - done, &gpa);
        guest_map_read(map_of(request->by), gpa, (u8 *)to + done, piece);
    }
}

void virtqueue_write(struct virtqueue_request *request, const void *from, u64 size)
{
    for (u64 done = 0, piece; done < size; done += piece) {
        gpa_t gpa;

        piece = take_piece(&request->writable, size - done, &gpa);
        if (from) {
            write_memory(request->by, gpa.addr, (const u8 *)from + done, piece);
            request->written += piece;
        }
    }
}
