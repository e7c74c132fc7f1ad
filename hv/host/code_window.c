/* A window's code pages are taken out of the one-to-one map. Other cores may keep them in their
 * TLBs for a while, but never use them. No TLB keeps an absent entry, so giving them back needs no
 * flush.
 */
#include "host/code_window.h"

#include "host/core.h"
#include "host/memory.h"
#include "host/paging.h"
#include "lib/string.h"
#include "lib/x86.h"

#define USED_PAGE (PTE_PRESENT | PTE_ACCESSED | PTE_DIRTY)
#define WRITABLE  (PTE_WRITABLE | PTE_NO_EXECUTE)

#define FIRST_WINDOW (-2 * GIB)

_Static_assert(CODE_WINDOW_SIZE <= 2 * GIB / MAX_CORES, "the windows fit");

void *code_window(void)
{
    return (void *)(FIRST_WINDOW + core_current() * CODE_WINDOW_SIZE);
}

static void set_entry(u64 *entry, const void *at, u64 value)
{
    *entry = value;
    __asm__ volatile("invlpg (%0)" : : "r"(at) : "memory");
}

static void *memory_of(const u64 *entry)
{
    return hpa_to_pointer(HPA(*entry & PTE_ADDRESS));
}

/* All the entries are in one table. */
static bool map_data(u8 *at, u64 size)
{
    u64 *entries = paging_small_entry(at);
    u8 *memory = entries ? memory_alloc(size, PAGE_SIZE, MEMORY_ANYWHERE) : NULL;

    for (u64 done = 0; memory && done < size; done += PAGE_SIZE)
        set_entry(entries++, at + done, pointer_to_hpa(memory + done).addr | USED_PAGE | WRITABLE);
    return memory;
}

static void unmap_data(u8 *at, u64 size)
{
    u64 *entries = paging_small_entry(at);
    void *memory = memory_of(entries);

    for (u64 done = 0; done < size; done += PAGE_SIZE)
        set_entry(entries++, at + done, 0);
    memory_free(memory, size);
}

static bool map_code(void *at)
{
    void *memory = memory_alloc(LARGE_PAGE_SIZE, LARGE_PAGE_SIZE, MEMORY_UNZEROED);
    u64 *entry = paging_large_entry(at), *own = memory ? paging_large_entry(memory) : NULL;

    if (!entry || !own) {
        memory_free(memory, LARGE_PAGE_SIZE);
        return false;
    }
    *own &= ~PTE_PRESENT;
    paging_flush_tlb();
    set_entry(entry, at, pointer_to_hpa(memory).addr | USED_PAGE | PTE_LARGE);
    return true;
}

static void unmap_code(void *at)
{
    u64 *entry = paging_large_entry(at);
    void *memory = memory_of(entry);

    set_entry(entry, at, 0);
    *paging_large_entry(memory) |= PTE_PRESENT;
    memory_free(memory, LARGE_PAGE_SIZE);
}

bool code_window_map(void *at, u64 size, bool for_code)
{
    return for_code ? map_code(at) : map_data(at, size);
}

void code_window_unmap(void *at, u64 size)
{
    if (*paging_large_entry(at) & PTE_LARGE)
        unmap_code(at);
    else
        unmap_data(at, size);
}

/* INVLPG also serializes, so the processor runs the new code (SDM vol. 3, "Handling Self- and
 * Cross-Modifying Code"). */
void code_window_write(const void *at, const void *from, u64 size)
{
    for (u64 done = 0, piece; done < size; done += piece) {
        u8 *to = (u8 *)at + done;
        u64 *entry = paging_large_entry(to), executable = *entry;

        piece = MIN(size - done, LARGE_PAGE_SIZE - (uintptr_t)to % LARGE_PAGE_SIZE);
        set_entry(entry, to, executable | WRITABLE);
        memcpy(to, (const u8 *)from + done, piece);
        set_entry(entry, to, executable);
    }
}
