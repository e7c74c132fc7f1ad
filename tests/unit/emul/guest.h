/* A guest for the emulator to work on: one vCPU, a few pages, a device, and a fake of the MMU. */
#pragma once

#include "emul/emul.h"
#include "mmu/base/hash_tlb.h"

#define GUEST_PAGES 8
#define GUEST_SIZE  (GUEST_PAGES * PAGE_SIZE)
#define WINDOW      UINT64_C(0x10000000) /* the linear address of its first page */
#define PAGE(n)     (WINDOW + (n)*PAGE_SIZE)
#define DEVICE      UINT64_C(0xfee00000)

#define DATA_SEGMENT 0xc093
#define CODE_SEGMENT 0xc09b
#define LONG_SEGMENT 0xa09b

struct guest_page {
    u64 gpa;
    bool absent, read_only, table_not_ram, guarded, dirty;
    unsigned writes_seen; /* by the MMU */
};

struct device_access {
    u64 address; /* or port */
    unsigned size;
    bool write;
    u64 value;
};

struct guest {
    u8 ram[GUEST_SIZE] ALIGNED(PAGE_SIZE);
    u8 *frames[GUEST_PAGES]; /* where its RAM is: in `ram`, unless a test moves it */
    struct guest_page pages[GUEST_PAGES];
    u64 moved_by; /* the linear addresses of its pages */
    struct registers registers;
    struct segment segments[SEGMENT_REGISTERS];
    u64 breakpoints[4];
    u64 star, lstar, syscall_mask, kernel_gs_base;
    u32 dr7;
    bool intel, task_switched, bad_pdpte;

    struct device_access
        log[16]; /* the first accesses to the device, which reads as `device_value` */
    unsigned logged;
    unsigned port_capacity; /* if not 0, the port refuses writes once so many are logged */
    u64 device_value;
    unsigned last_access;
    void (*on_compare_exchange)(void);

    struct mmu mmu;
    struct mmu_cpu cpu;
    struct hash_tlb hash_tlb; /* always empty, but it can be flushed */
    struct emul emul;
};

extern struct guest guest;

/* Flat segments, CPL 0, RIP at the first page and RSP in the last. `disabled` is as in mmu_options.
 */
void guest_reset(unsigned code_size, u32 disabled);
void *guest_at(u64 linear);
void guest_put(u64 linear, u64 value, unsigned size);
u64 guest_get(u64 linear, unsigned size);
void guest_put_code(u64 linear, const void *code, size_t size);

/* A breakpoint's four bits of DR7: a kind, and a length if it is more than a byte. */
enum watch {
    WATCH_CODE,
    WATCH_WRITES,
    WATCH_PORT,
    WATCH_ALL,
    WATCH_2_BYTES = 4,
    WATCH_8_BYTES = 8,
    WATCH_4_BYTES = 12,
};

/* Sets a local breakpoint. */
void guest_watch(unsigned number, u64 address, enum watch watch);

#define PUT_CODE(linear, text) guest_put_code(linear, text, sizeof(text) - 1)
#define GPR(name)              guest.registers.gpr[name]
