/* The guest's disk: a virtio block device on the MMIO transport (Virtio 1.2, 4.2 and 5.2). */
#pragma once

#include "dev/overlay.h"
#include "dev/virtqueue.h"
#include "lib/spinlock.h"

/* What a device reset clears. */
struct disk_registers {
    u32 status, interrupt_status;
    u32 device_feature_word, driver_feature_word, selected_queue;
    u64 driver_features;
    bool queue_ready;
    struct virtqueue queue;
};

struct disk {
    struct spinlock lock;
    struct overlay overlay;
    struct disk_registers registers;
    struct virtqueue_request request; /* the one being served; too large for a stack */
};

u32 disk_read(struct lapic *from, unsigned offset);
void disk_write(struct lapic *from, unsigned offset, u32 value);
