/* The PC round a VM's processors: the whole interface of hv/dev to the run loop.
 *
 * A function that takes a board_cpu runs on that vCPU's own core, outside the guest. The others may
 * run on any core unless they say otherwise. The board starts its own timers, and kicks the core of
 * a vCPU for which something becomes pending. The APIC ID of a vCPU is its index. */
#pragma once

#include <stdatomic.h>

#include "lib/error.h"
#include "mmu/base/guest_map.h"

#define BOARD_MAX_CPUS 64

struct board;

/* Why the guest asks to stop. */
enum board_stop {
    BOARD_POWEROFF,
    BOARD_REBOOT,
    BOARD_EXIT, /* with the code written to port 0xF4 */
};

/* What the board needs of the VM. `vm` is board_settings.vm; `vcpu` is from board_start_cpu. A
 * device's lock may be held, so none of these may call the board, or wait for a core to do
 * more than leave its guest. */
struct board_ops {
    void (*stop)(void *vcpu, enum board_stop reason, u32 code);
    /* How many more bytes serial_output would take now. Calls to these two never overlap. */
    size_t (*serial_room)(void *vm);
    void (*serial_output)(void *vm, u8 byte);
    /* Device DMA: mmu_write_physical. An aligned write of two bytes must be atomic. */
    bool (*write_memory)(void *vcpu, gpa_t gpa, const void *from, u64 size);
    /* What RDTSC would give the guest now. It counts at clock_tsc_hz. */
    u64 (*guest_tsc)(void *vcpu);
};

struct board_settings {
    const struct board_ops *ops;
    void *vm;
    const struct guest_map *map;
    unsigned cpus;
    unsigned address_bits; /* the guest's MAXPHYADDR */
    const void *disk;      /* NULL: no disk. Never written: the guest's changes go to an overlay */
    u64 disk_size;
    const struct overlay *kept; /* if not NULL, that overlay, which outlasts the board */
};

enum board_signal {
    BOARD_INTERRUPT = 1 << 0, /* one that only RFLAGS.IF or an interrupt shadow can hold back */
    BOARD_NMI = 1 << 1,
    BOARD_INIT = 1 << 2,
    BOARD_STARTUP = 1 << 3,
    BOARD_UNHALT = 1 << 4, /* ends the present HLT or the next, whatever RFLAGS.IF says */
    /* The board's own, which board_pending never returns. */
    BOARD_REVIEW = 1 << 5,
    BOARD_PRIORITY = 1 << 6, /* for board_take_priority */
};

/* One vCPU's socket on the board. */
struct board_cpu {
    /* The APIC's TPR, alone in a page and at its usual offset, so that VT-x can use the page as its
     * virtual APIC. A guest's write of CR8 may change it with no call to the board. */
    u8 before_priority[0x80], task_priority;

    _Atomic unsigned signals ALIGNED(PAGE_SIZE); /* any core adds to them */
    u8 reviewed_priority;                        /* the TPR that they were worked out for */
    u8 held_class; /* the priority class of an interrupt that only TPR holds back, or 0 */
};

/* ---- Life cycle ---- */

/* The devices are as a BIOS would leave them. NULL on failure. */
struct board *board_create(const struct board_settings *settings, struct error *error);
/* On the vCPU's own core, before it first runs. Any vCPU but 0 then waits for BOARD_STARTUP. */
struct board_cpu *board_start_cpu(struct board *board, unsigned index, void *vcpu);
/* On the vCPU's own core, after it last ran: cancels its timers. */
void board_stop_cpu(struct board_cpu *cpu);
/* Every started vCPU has been stopped. Takes NULL. */
void board_destroy(struct board *board);

/* Stop and restart every guest clock but the RTC, while quiesced. Not for a switch of paging mode.
 * board_resume returns the host TSC ticks that passed: take them off each vCPU's TSC offset. */
void board_pause(struct board *board);
u64 board_resume(struct board *board);

/* ---- Round each VM entry, and while halted ---- */

unsigned board_review(struct board_cpu *cpu);

/* The board_signal bits. Call it after core_poll and before each entry or core_sleep. */
static inline unsigned board_pending(struct board_cpu *cpu)
{
    unsigned signals = atomic_load(&cpu->signals);

    if (unlikely(signals & BOARD_REVIEW || cpu->task_priority != cpu->reviewed_priority))
        signals = board_review(cpu);
    return signals & ~(unsigned)(BOARD_REVIEW | BOARD_PRIORITY);
}

/* After board_pending: whether the processor must be given the TPR and `held_class` again before an
 * entry. That is so after the board has changed the TPR, and for as long as an interrupt is held.
 * Meanwhile `signals` is not 0. */
static inline bool board_take_priority(struct board_cpu *cpu)
{
    bool due = atomic_load(&cpu->signals) & BOARD_PRIORITY;

    if (unlikely(due) && !cpu->held_class)
        atomic_fetch_and(&cpu->signals, ~(unsigned)BOARD_PRIORITY);
    return due;
}

/* Acknowledges an interrupt, which must then be injected. Returns its vector, or -1 if none. */
int board_take_interrupt(struct board_cpu *cpu);
/* Clears BOARD_NMI; false if it was not set. */
bool board_take_nmi(struct board_cpu *cpu);
static inline void board_take_unhalt(struct board_cpu *cpu)
{
    if (unlikely(atomic_load(&cpu->signals) & BOARD_UNHALT))
        atomic_fetch_and(&cpu->signals, ~(unsigned)BOARD_UNHALT);
}

/* Clears BOARD_INIT and resets the local APIC. Take it before BOARD_STARTUP. */
void board_take_init(struct board_cpu *cpu);
/* Clears BOARD_STARTUP and returns its vector. A vCPU that is not waiting for one ignores it. */
u8 board_take_startup(struct board_cpu *cpu);

/* ---- What the guest does. Every port and address answers; `size` is in bytes. ---- */

u32 board_port_read(struct board_cpu *cpu, u16 port, unsigned size);
/* False: the console is full and nothing happened. Have the guest run the instruction again. */
bool board_port_write(struct board_cpu *cpu, u16 port, unsigned size, u32 value);

/* Anything that is not RAM; `size` is 1 to 8. */
u64 board_mmio_read(struct board_cpu *cpu, gpa_t gpa, unsigned size);
void board_mmio_write(struct board_cpu *cpu, gpa_t gpa, unsigned size, u64 value);

/* IA32_APIC_BASE, IA32_TSC_DEADLINE and the x2APIC range. All are emulated, so CPUID may offer
 * x2APIC, TSC-deadline and ARAT on any processor. */
static inline bool board_owns_msr(u32 msr)
{
    return msr == 0x1b || msr == 0x6e0 || (msr >= 0x800 && msr <= 0x8ff);
}

/* False means #GP. */
bool board_msr_read(struct board_cpu *cpu, u32 msr, u64 *value);
bool board_msr_write(struct board_cpu *cpu, u32 msr, u64 value);

void board_send_unhalt(struct board *board, unsigned index);
/* Whether a device is set to send more than plain interrupts, which RFLAGS.IF holds back. */
bool board_can_wake(struct board *board);

/* For CPUID's APIC flag. */
bool board_apic_enabled(const struct board_cpu *cpu);
/* The guest wrote its TSC: moves a pending TSC deadline. */
void board_tsc_changed(struct board_cpu *cpu);

static inline unsigned board_cr8(const struct board_cpu *cpu)
{
    return cpu->task_priority >> 4;
}

/* Raises a signal: events must be offered again before the next entry. */
void board_set_cr8(struct board_cpu *cpu, unsigned value);

/* Raises the APIC's interrupt for the performance counters. On Intel that `masks` the next. */
void board_counter_overflowed(struct board_cpu *cpu, bool masks);

/* ---- From the console ---- */

#define BOARD_SERIAL_INPUT_SIZE (64 * KIB)

/* Queues all of `bytes` until the guest reads them, or none and returns false if they do not fit.
 */
bool board_serial_input(struct board *board, const void *bytes, size_t size);
void board_send_nmi(struct board *board, unsigned index);
