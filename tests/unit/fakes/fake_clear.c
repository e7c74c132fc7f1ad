/* Clearing memory, with no serial line to attend to. */
#include <string.h>

#include "host/memory.h"

void memory_clear(void *memory, u64 size)
{
    memset(memory, 0, size);
}
