/* The device's side of a split virtqueue (Virtio 1.2, section 2.7). The guest may change the rings
 * at any moment, so each field is read once, and checked. */
#pragma once

#include "dev/lapic.h"

#define VIRTQUEUE_MAX_SIZE 128

struct virtqueue {
    u32 size;
    u64 descriptors, available, used; /* guest-physical */
    u16 served;                       /* how many requests, modulo 65536 */
};

/* A request's buffers in one direction, as a stream of bytes. All of them are RAM. */
struct virtqueue_stream {
    struct {
        gpa_t gpa;
        u32 size;
    } buffers[VIRTQUEUE_MAX_SIZE];
    unsigned count, current;
    u64 left;
};

struct virtqueue_request {
    struct lapic *by; /* the vCPU that does the DMA */
    u16 head;
    struct virtqueue_stream readable, writable;
    u32 written;
};

enum virtqueue_result {
    VIRTQUEUE_REQUEST,
    VIRTQUEUE_EMPTY,
    VIRTQUEUE_BROKEN,
};

enum virtqueue_result virtqueue_take(const struct virtqueue *queue, struct lapic *by,
                                     struct virtqueue_request *request);
/* Completes the request last taken. Returns whether the driver wants an interrupt for it. */
bool virtqueue_complete(struct virtqueue *queue, const struct virtqueue_request *request);

/* `size` is at most what the stream has left. A NULL `from` skips. */
void virtqueue_read(struct virtqueue_request *request, void *to, u64 size);
void virtqueue_write(struct virtqueue_request *request, const void *from, u64 size);
