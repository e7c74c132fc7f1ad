/* The hypervisor's own page tables, which map one to one. RAM is mapped at boot in the largest
 * pages that fit; all else only when asked for. Only core 0 calls these functions. */
#pragma once

#include "lib/types.h"

/* Four levels map this much one to one. RAM above it goes unused. */
#define PAGING_LIMIT BIT(47)

void paging_map_ram(u64 start, u64 end);
/* Leaves the firmware's tables. On a core with five-level paging, keeps that. */
void paging_activate(void);
const u64 *paging_root(void);
/* Of the calling core, which may be any. */
void paging_flush_tlb(void);

/* Both leave pages that are mapped as they are, and return NULL for an impossible address. */
volatile void *paging_map_device(u64 address, u64 size);
const void *paging_map_firmware(u64 address, u64 size);

/* On any core: the entry for that 4 KiB, or 2 MiB, alone. A larger page is split for good, and goes
 * on mapping the same. NULL if there is no memory for a table. */
u64 *paging_small_entry(const void *page);
u64 *paging_large_entry(const void *page);
/* Makes a guard page. Before other cores start. */
void paging_unmap_page(const void *page);
