/* A window's pages are taken out of the one-to-one map. Other cores may keep them in their TLBs for
 * a while, but never use them. No TLB keeps an absent entry, so giving them back needs no flush. */
#include "host/code_window.h"

#include "host/core.h"
#include "host/memory.h"
#include "host/paging.h"
#include "lib/string.h"
#include "lib/x86.h"

#define USED_PAGE (PTE_PRESENT | PTE_ACCESSED | PTE_DIRTY)
#define CODE_PAGE USED_PAGE
#define DATA_PAGE (USED_PAGE | PTE_WRITABLE | PTE_NO_EXECUTE)

#define FIRST_WINDOW (-2 * GIB)

_Static_assert(MAX_CORES *CODE_WINDOW_SIZE <= 2 * GIB, "the windows fit");

void *code_window(void)
{
    return (void *)(FIRST_WINDOW + core_current() * CODE_WINDOW_SIZE);
}

static bool make_entries(const u8 *start, u64 size)
{
    for (u64 done = 0; done < size; done += PAGE_SIZE)
        if (!paging_small_entry(start + done))
            return false;
    return true;
}

bool code_window_map(void *at, u64 size, bool for_code)
{
    u8 *memory = memory_alloc(size, PAGE_SIZE, MEMORY_ANYWHERE);

    if (!memory || !make_entries(memory, size) || !make_entries(at, size)) {
        memory_free(memory, size);
        return false;
    }
    for (u64 done = 0; done < size; done += PAGE_SIZE)
        *paging_small_entry(memory + done) &= ~PTE_PRESENT;
    paging_flush_tlb();
    for (u64 done = 0; done < size; done += PAGE_SIZE)
        *paging_small_entry((u8 *)at + done) =
            pointer_to_hpa(memory + done).addr | (for_code ? CODE_PAGE : DATA_PAGE);
    atomic_signal_fence(memory_order_seq_cst);
    return true;
}

void code_window_unmap(void *at, u64 size)
{
    u8 *memory = hpa_to_pointer(HPA(*paging_small_entry(at) & PTE_ADDRESS));

    for (u64 done = 0; done < size; done += PAGE_SIZE)
        *paging_small_entry((u8 *)at + done) = 0;
    paging_flush_tlb();
    for (u64 done = 0; done < size; done += PAGE_SIZE)
        *paging_small_entry(memory + done) |= PTE_PRESENT;
    memory_free(memory, size);
}

/* INVLPG also serializes, so the processor runs the new code (SDM vol. 3, "Handling Self- and
 * Cross-Modifying Code"). */
static void set_rights(u64 *entry, const void *at, u64 rights)
{
    *entry = (*entry & PTE_ADDRESS) | rights;
    __asm__ volatile("invlpg (%0)" : : "r"(at) : "memory");
}

void code_window_write(const void *at, const void *from, u64 size)
{
    for (u64 done = 0, piece; done < size; done += piece) {
        u8 *to = (u8 *)at + done;
        u64 *entry = paging_small_entry(to);

        piece = MIN(size - done, PAGE_SIZE - (uintptr_t)to % PAGE_SIZE);
        set_rights(entry, to, DATA_PAGE);
        memcpy(to, (const u8 *)from + done, piece);
        set_rights(entry, to, CODE_PAGE);
    }
}
