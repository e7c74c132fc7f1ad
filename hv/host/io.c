/* Reads and writes registers in their own width. */
#include "host/io.h"

#include "host/cpu.h"
#include "host/paging.h"

static volatile void *map_register(struct io_register where)
{
    static u64 last_page;
    u64 page = align_down(where.address, PAGE_SIZE);

    if (where.address % where.bytes || !page)
        return NULL;
    if (page != last_page && !paging_map_device(page, PAGE_SIZE))
        return NULL;
    last_page = page;
    return (volatile void *)where.address;
}

u32 io_read(struct io_register source)
{
    if (!source.in_memory) {
        u16 port = (u16)source.address;

        return source.bytes == 1   ? port_read8(port)
               : source.bytes == 2 ? port_read16(port)
                                   : port_read32(port);
    }

    volatile void *memory = map_register(source);

    if (!memory)
        return UINT32_MAX;
    return source.bytes == 1   ? *(volatile u8 *)memory
           : source.bytes == 2 ? *(volatile u16 *)memory
                               : *(volatile u32 *)memory;
}

static void write_port(u16 port, unsigned bytes, u32 value)
{
    if (bytes == 1)
        port_write8(port, (u8)value);
    else if (bytes == 2)
        port_write16(port, (u16)value);
    else
        port_write32(port, value);
}

static void write_memory(volatile void *memory, unsigned bytes, u32 value)
{
    if (bytes == 1)
        *(volatile u8 *)memory = (u8)value;
    else if (bytes == 2)
        *(volatile u16 *)memory = (u16)value;
    else
        *(volatile u32 *)memory = value;
}

void io_write(struct io_register target, u32 value)
{
    volatile void *memory = target.in_memory ? map_register(target) : NULL;

    if (memory)
        write_memory(memory, target.bytes, value);
    else if (!target.in_memory)
        write_port((u16)target.address, target.bytes, value);
}
