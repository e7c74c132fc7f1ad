/* Code windows in a process, below 2 GiB. As in the real ones, no page is ever writable and
 * executable at once, and what is not mapped faults. */
#include "fakes/fake_code_window.h"

#include <string.h>
#include <sys/mman.h>

#include "host/core.h"
#include "host/panic.h"

#define FIRST_WINDOW (768 * MIB)

#pragma weak core_current

u64 fake_code_window_limit = UINT64_MAX, fake_code_window_mapped;
void (*fake_code_window_written)(const u8 *at, u64 size);

void *code_window(void)
{
    unsigned (*volatile core)(void) = core_current;

    return (void *)(FIRST_WINDOW + (core ? core() : 0) * CODE_WINDOW_SIZE);
}

static void check_range(const void *at, u64 size)
{
    u64 offset = (uintptr_t)at - (uintptr_t)code_window();

    ASSERT(offset < CODE_WINDOW_SIZE && size <= CODE_WINDOW_SIZE - offset);
}

bool code_window_map(void *at, u64 size, bool for_code)
{
    check_range(at, size);
    if (fake_code_window_mapped + size > fake_code_window_limit)
        return false;

    void *mapped = mmap(at, size, PROT_READ | (for_code ? PROT_EXEC : PROT_WRITE),
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

    ASSERT(mapped == at);
    fake_code_window_mapped += size;
    return true;
}

void code_window_unmap(void *at, u64 size)
{
    check_range(at, size);
    ASSERT(munmap(at, size) == 0);
    fake_code_window_mapped -= size;
}

void code_window_write(const void *at, const void *from, u64 size)
{
    void *first = (void *)align_down((uintptr_t)at, PAGE_SIZE);
    u64 span = (uintptr_t)at % PAGE_SIZE + size;

    check_range(at, size);
    ASSERT(mprotect(first, span, PROT_READ | PROT_WRITE) == 0);
    memcpy((void *)at, from, size);
    ASSERT(mprotect(first, span, PROT_READ | PROT_EXEC) == 0);
    if (fake_code_window_written)
        fake_code_window_written(at, size);
}
