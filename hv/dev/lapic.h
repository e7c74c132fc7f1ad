/* A vCPU's local APIC (SDM vol. 3, "Advanced Programmable Interrupt Controller"). */
#pragma once

#include "dev/board.h"
#include "host/timer.h"
#include "lib/apic_bits.h"
#include "lib/x86.h"

#define VECTOR_WORDS 4 /* of a bitmap of all 256 vectors */
#define NO_CORE      UINT32_MAX

struct lapic_timer {
    struct timer host;
    u64 deadline; /* of the next interrupt, on board_now's scale, or NEVER */
    u64 started;  /* when the count was last `initial_count` */
    u32 initial_count, divide;
    bool counting;
    u64 tsc_deadline;
};

/* Other cores touch only the atomic fields, and take no lock to do so. */
struct lapic {
    struct board_cpu cpu;
    struct board *board;
    void *vcpu;
    unsigned id;
    _Atomic u32 core;
    atomic_bool timers_stale;
    _Atomic u8 startup_vector;

    _Atomic u64 requested[VECTOR_WORDS], level_triggered[VECTOR_WORDS];
    u64 in_service[VECTOR_WORDS];

    _Atomic u64 base;
    _Atomic u32 logical_id, format, spurious;
    _Atomic u32 new_errors;
    u32 errors;
    u32 lvt[LVT_ENTRIES];
    u64 command;
    struct lapic_timer timer;
};

static inline struct lapic *lapic_of(struct board_cpu *cpu)
{
    return container_of(cpu, struct lapic, cpu);
}

static inline bool lapic_is_x2apic(const struct lapic *lapic)
{
    return lapic->base & LAPIC_BASE_X2APIC;
}

/* Whether its registers are in memory, at `page`. */
static inline bool lapic_decodes(const struct lapic *lapic, u64 page)
{
    return (lapic->base & ~LAPIC_BASE_BSP) == (page | LAPIC_BASE_ENABLE);
}

/* ---- From any core ---- */

/* Adds board_signal bits, and makes sure that the vCPU sees them. */
void lapic_signal(struct lapic *lapic, unsigned signals);
/* Has the vCPU's core set its host timers again. */
void lapic_refresh_timers(struct lapic *lapic);
/* Delivers an I/O APIC's message. False if no APIC took it. */
bool lapic_deliver(struct board *board, u64 message);

/* ---- On its own core: lapic.c ---- */

void lapic_power_on(struct lapic *lapic, struct board *board, unsigned id);
/* What INIT does: the mode and the base stay. */
void lapic_reset(struct lapic *lapic);
bool lapic_passes_pic(const struct lapic *lapic);
void lapic_set_task_priority(struct lapic *lapic, u8 priority);
u8 lapic_processor_priority(const struct lapic *lapic);
/* The vector that would be delivered now, or -1. Updates `cpu.held_class`. */
int lapic_next_vector(struct lapic *lapic);
int lapic_acknowledge(struct lapic *lapic);
void lapic_end_interrupt(struct lapic *lapic);
void lapic_raise_local(struct lapic *lapic, enum lvt_entry entry);
/* `command` is in the form of the ICR. */
void lapic_send(struct lapic *lapic, u64 command);
/* The logical ID that x2APIC mode derives from the APIC ID. */
u32 lapic_x2apic_logical_id(const struct lapic *lapic);

/* ---- lapic_registers.c ---- */

u32 lapic_mmio_read(struct lapic *lapic, unsigned offset);
void lapic_mmio_write(struct lapic *lapic, unsigned offset, u32 value);

/* ---- lapic_timer.c ---- */

void lapic_timer_power_on(struct lapic *lapic);
void lapic_timer_stop(struct lapic *lapic);
u32 lapic_timer_count(const struct lapic *lapic);
void lapic_timer_set_count(struct lapic *lapic, u32 count);
void lapic_timer_set_divide(struct lapic *lapic, u32 divide);
void lapic_timer_set_lvt(struct lapic *lapic, u32 value);
u64 lapic_timer_tsc_deadline(struct lapic *lapic);
void lapic_timer_set_tsc_deadline(struct lapic *lapic, u64 tsc);
