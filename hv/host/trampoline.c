/* Copies the trampoline into place and fills in its parameters. */
#include "host/trampoline.h"

#include "host/memory.h"
#include "host/paging.h"
#include "lib/string.h"

struct parameters {
    u64 jump;
    const u64 *root;
    void *stack;
    void (*entry)(void);
};

#pragma GCC visibility push(hidden)
extern const char trampoline_start[], trampoline_end[];
#pragma GCC visibility pop

void trampoline_prepare(u64 address, void *stack, void (*entry)(void))
{
    struct parameters *parameters = hpa_to_pointer(HPA(address));

    memcpy(parameters, trampoline_start, (uintptr_t)trampoline_end - (uintptr_t)trampoline_start);
    memcpy(hpa_to_pointer(HPA(address + PAGE_SIZE)), paging_root(), PAGE_SIZE);
    parameters->root = paging_root();
    parameters->stack = stack;
    parameters->entry = entry;
}
