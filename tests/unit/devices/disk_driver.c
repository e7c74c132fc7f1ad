/* Drives the disk through its registers and rings, as a guest would. */
#include "disk_driver.h"

#include <string.h>

#define DISK 0xfeb00000

void *guest_at(u64 address)
{
    return guest_map_pointer(&rig.map, GPA(address));
}

u32 disk_register(unsigned offset)
{
    return mmio_read(DISK + offset);
}

void disk_set_register(unsigned offset, u32 value)
{
    mmio_write(DISK + offset, value);
}

void disk_driver_start(void)
{
    static const u32 steps[][2] = {
        {0x70, 0},
        {0x24, 1},
        {0x20, 1},
        {0x70, 0xb},
        {0x38, DISK_QUEUE_SIZE},
        {0x80, AT_DESCRIPTORS},
        {0x90, AT_AVAILABLE},
        {0xa0, AT_USED},
        {0x44, 1},
        {0x70, 0xf},
    };

    memset(guest_at(AT_DESCRIPTORS), 0, PAGE_SIZE);
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        disk_set_register(steps[i][0], steps[i][1]);
}

struct disk_descriptor *disk_prepare(u32 type, u64 sector, u32 size)
{
    struct disk_descriptor *chain = guest_at(AT_DESCRIPTORS);
    u16 *available = guest_at(AT_AVAILABLE);
    u64 *header = guest_at(AT_HEADER);

    header[0] = type;
    header[1] = sector;
    *(u8 *)guest_at(AT_STATUS) = 0xff;
    chain[0] = (struct disk_descriptor){AT_HEADER, 16, 1, 1};
    chain[1] = (struct disk_descriptor){AT_DATA, size, type == 1 ? 1 : 3, 2};
    chain[2] = (struct disk_descriptor){AT_STATUS, 1, 2, 0};
    available[1]++;
    return chain;
}

u8 disk_notify(void)
{
    disk_set_register(0x50, 0);
    return *(u8 *)guest_at(AT_STATUS);
}
