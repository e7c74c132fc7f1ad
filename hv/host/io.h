/* A device's register, wherever it is: at a port or in memory. */
#pragma once

#include "lib/types.h"

struct io_register {
    u64 address; /* 0: there is none */
    bool in_memory;
    u8 bytes; /* 1, 2 or 4 */
};

static inline struct io_register io_port8(u16 port)
{
    return (struct io_register){port, false, 1};
}

static inline struct io_register io_offset(struct io_register base, u64 offset)
{
    base.address += offset;
    return base;
}

/* Memory is mapped as it is needed. An impossible address reads as all ones. */
u32 io_read(struct io_register source);
void io_write(struct io_register target, u32 value);
