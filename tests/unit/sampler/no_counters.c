/* A processor on which every access to a counter faults. */
#include "host/cpu.h"

bool cpu_try_read_msr(u32 msr, u64 *value)
{
    (void)msr;
    *value = 0;
    return false;
}

bool cpu_try_write_msr(u32 msr, u64 value)
{
    (void)msr, (void)value;
    return false;
}
