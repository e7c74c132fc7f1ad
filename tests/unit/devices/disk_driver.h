/* As much of a virtio block driver as tests need. */
#pragma once

#include "rig.h"

#define DISK_QUEUE_SIZE 8

enum disk_address {
    AT_DESCRIPTORS = 0x1000,
    AT_AVAILABLE = 0x1080,
    AT_USED = 0x10a0,
    AT_HEADER = 0x10f0,
    AT_STATUS = 0x1100,
    AT_DATA = 0x1ff000, /* close under the end of a 2 MiB region */
};

struct disk_descriptor {
    u64 address;
    u32 size;
    u16 flags, next;
};

void *guest_at(u64 address);
u32 disk_register(unsigned offset);
void disk_set_register(unsigned offset, u32 value);

void disk_driver_start(void);
/* Queues a chain of a header, `size` bytes at AT_DATA and a status, and returns the chain. */
struct disk_descriptor *disk_prepare(u32 type, u64 sector, u32 size);
/* Notifies the device and returns the status byte, which is 0xff if it wrote none. */
u8 disk_notify(void);
