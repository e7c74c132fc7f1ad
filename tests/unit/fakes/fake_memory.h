/* Controls for the fake of host/memory.h, which hands out mappings of this process. */
#pragma once

#include "host/memory.h"

extern u64 fake_memory_free;    /* what is left to allocate */
extern u64 fake_memory_largest; /* the largest single allocation, as in a fragmented machine */
