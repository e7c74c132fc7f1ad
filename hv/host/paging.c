/* Builds the identity map. The first tables come from the image, as the allocator's memory is not
 * mapped until they are in use. */
#include "host/paging.h"

#include "host/features.h"
#include "host/host.h"
#include "host/memory.h"
#include "lib/spinlock.h"
#include "lib/x86.h"

#define TABLE_ENTRIES 512
#define LEVEL_BITS    9
#define ROOT_LEVEL    3
#define EARLY_TABLES  128

#define RAM_FLAGS    (PTE_PRESENT | PTE_WRITABLE | PTE_ACCESSED | PTE_DIRTY)
#define DEVICE_FLAGS (RAM_FLAGS | PTE_CACHE_DISABLE | PTE_WRITE_THROUGH)
#define TABLE_FLAGS  (PTE_PRESENT | PTE_WRITABLE | PTE_ACCESSED)

static u64 root[TABLE_ENTRIES] ALIGNED(PAGE_SIZE);
static unsigned early_used;

static u64 *new_table(void)
{
    static u64 early[EARLY_TABLES][TABLE_ENTRIES] ALIGNED(PAGE_SIZE);

    return early_used < EARLY_TABLES ? early[early_used++] : memory_alloc(PAGE_SIZE, PAGE_SIZE, 0);
}

static u64 *needed(u64 *table)
{
    if (!table)
        host_fail("too little memory for the hypervisor's page tables; add memory");
    return table;
}

static u64 level_size(unsigned level)
{
    return PAGE_SIZE << (level * LEVEL_BITS);
}

static u64 *entry_in(u64 *table, unsigned level, u64 address)
{
    return &table[address / level_size(level) % TABLE_ENTRIES];
}

/* The table under `entry`: a new one if there is none, which maps what a large page there did.
 * NULL if there is no memory for it. */
static u64 *descend(u64 *entry, unsigned level)
{
    if (*entry && !(*entry & PTE_LARGE))
        return hpa_to_pointer(HPA(*entry & PTE_ADDRESS));

    u64 *table = new_table();

    if (!table)
        return NULL;
    for (unsigned i = 0; *entry && i < TABLE_ENTRIES; i++)
        table[i] = (level == 1 ? *entry & ~PTE_LARGE : *entry) + i * level_size(level - 1);
    atomic_thread_fence(memory_order_release);
    *entry = pointer_to_hpa(table).addr | TABLE_FLAGS;
    return table;
}

/* A very fragmented map gets large pages that span its holes, where the memory-type range registers
 * still apply. The other half of the early tables is kept for directories. */
static bool must_save_tables(void)
{
    return early_used >= EARLY_TABLES / 2 && !memory_free_bytes();
}

/* Maps the largest page at `address` that ends by `end`. Returns where the mapped part ends. */
static u64 map_page(u64 address, u64 end, u64 flags, unsigned top_leaf_level)
{
    u64 *table = root;

    for (unsigned level = ROOT_LEVEL;; level--) {
        u64 *entry = entry_in(table, level, address), size = level_size(level);
        bool fits = level <= top_leaf_level && address % size == 0 && end - address >= size;

        if (!*entry && (fits || (level == 1 && must_save_tables())))
            *entry = align_down(address, size) | flags | (level ? PTE_LARGE : 0);
        if (level == 0 || *entry & PTE_LARGE)
            return align_down(address, size) + size;
        table = needed(descend(entry, level));
    }
}

static void *map(u64 address, u64 size, u64 flags)
{
    u64 limit = MIN(PAGING_LIMIT, BIT(features_physical_bits()));
    unsigned top_leaf_level = features_cpuid(LEAF_EXT_FEATURES, 0).edx & EDX_HUGE_PAGES ? 2 : 1;

    if (address >= limit || size > limit - address)
        return NULL;

    u64 end = align_up(address + size, PAGE_SIZE);

    for (u64 next = align_down(address, PAGE_SIZE); next < end;)
        next = map_page(next, end, flags, top_leaf_level);
    atomic_signal_fence(memory_order_seq_cst);
    return hpa_to_pointer(HPA(address));
}

void paging_map_ram(u64 start, u64 end)
{
    map(start, end - start, RAM_FLAGS);
}

volatile void *paging_map_device(u64 address, u64 size)
{
    return map(address, size, DEVICE_FLAGS);
}

/* The memory-type range registers keep it uncached if it is not RAM after all. */
const void *paging_map_firmware(u64 address, u64 size)
{
    return map(address, size, RAM_FLAGS);
}

void paging_flush_tlb(void)
{
    cpu_write_cr3(cpu_read_cr3());
}

static u64 *entry_at(const void *page, unsigned leaf_level)
{
    static struct spinlock lock;
    u64 address = (uintptr_t)page, *table = root;

    for (unsigned level = ROOT_LEVEL; table && level > leaf_level; level--) {
        u64 *entry = entry_in(table, level, address);
        bool changes = !*entry || *entry & PTE_LARGE;

        if (changes)
            spin_lock(&lock);
        table = descend(entry, level);
        if (changes)
            spin_unlock(&lock);
    }
    return table ? entry_in(table, leaf_level, address) : NULL;
}

u64 *paging_small_entry(const void *page)
{
    return entry_at(page, 0);
}

u64 *paging_large_entry(const void *page)
{
    return entry_at(page, 1);
}

void paging_unmap_page(const void *page)
{
    *needed(paging_small_entry(page)) = 0;
    paging_flush_tlb();
}

void paging_activate(void)
{
    u64 *top = root;

    if (cpu_read_cr4() & CR4_LA57) {
        top = needed(new_table());
        top[0] = pointer_to_hpa(root).addr | TABLE_FLAGS;
    }
    cpu_write_cr3(pointer_to_hpa(top).addr);
    /* Drops the firmware's global entries, and whatever would forbid turning paging off. */
    cpu_write_cr4(cpu_read_cr4() & (CR4_PAE | CR4_LA57));
}

const u64 *paging_root(void)
{
    return root;
}
