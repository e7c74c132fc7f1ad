/* How interrupts reach a local APIC, and in what order it gives them to its processor. */
#include "dev/parts.h"
#include "host/core.h"

#define FIRST_LEGAL_VECTOR 16
#define PRIORITY_CLASS     0xf0U

#define ERROR_SENT_ILLEGAL_VECTOR     BIT(5)
#define ERROR_RECEIVED_ILLEGAL_VECTOR BIT(6)

#define FORMAT_FLAT UINT32_MAX

void lapic_signal(struct lapic *lapic, unsigned signals)
{
    /* Whoever set BOARD_REVIEW has seen to the kick. */
    if (atomic_fetch_or(&lapic->cpu.signals, signals | BOARD_REVIEW) & BOARD_REVIEW)
        return;

    u32 core = atomic_load(&lapic->core);

    if (core != NO_CORE && core != core_current())
        core_kick(core);
}

void lapic_refresh_timers(struct lapic *lapic)
{
    atomic_store(&lapic->timers_stale, true);
    lapic_signal(lapic, BOARD_REVIEW);
}

u32 lapic_x2apic_logical_id(const struct lapic *lapic)
{
    return (lapic->id / 16) << 16 | 1U << lapic->id % 16;
}

void lapic_reset(struct lapic *lapic)
{
    lapic->spurious = MESSAGE_VECTOR;
    lapic_timer_stop(lapic);
    lapic->timer.divide = 0;
    for (unsigned word = 0; word < VECTOR_WORDS; word++) {
        lapic->requested[word] = 0;
        lapic->level_triggered[word] = 0;
        lapic->in_service[word] = 0;
    }
    for (unsigned entry = 0; entry < LVT_ENTRIES; entry++)
        lapic->lvt[entry] = MESSAGE_MASKED;
    lapic->logical_id = lapic_is_x2apic(lapic) ? lapic_x2apic_logical_id(lapic) : 0;
    lapic->format = FORMAT_FLAT;
    lapic->new_errors = 0;
    lapic->errors = 0;
    lapic->command = 0;
    lapic_set_task_priority(lapic, 0);
}

void lapic_power_on(struct lapic *lapic, struct board *board, unsigned id)
{
    lapic->board = board;
    lapic->id = id;
    lapic->core = NO_CORE;
    lapic->base = LAPIC_ADDRESS | LAPIC_BASE_ENABLE | (id == 0 ? LAPIC_BASE_BSP : 0);
    lapic_timer_power_on(lapic);
    lapic_reset(lapic);
    if (id == 0) { /* virtual wire mode */
        lapic->spurious |= LAPIC_SPURIOUS_ENABLE;
        lapic->lvt[LVT_LINT0] = DELIVER_EXTERNAL << MESSAGE_MODE_SHIFT;
        lapic->lvt[LVT_LINT1] = DELIVER_NMI << MESSAGE_MODE_SHIFT;
    }
}

static enum delivery_mode delivery_mode(u64 message)
{
    return (message & MESSAGE_MODE) >> MESSAGE_MODE_SHIFT;
}

bool lapic_passes_pic(const struct lapic *lapic)
{
    u32 lint0 = lapic->lvt[LVT_LINT0];

    return !(lapic->base & LAPIC_BASE_ENABLE) ||
           (!(lint0 & MESSAGE_MASKED) && delivery_mode(lint0) == DELIVER_EXTERNAL);
}

/* ---- Priorities. Vector 0 is never requested, so it stands for none. ---- */

static unsigned top_vector(unsigned word, u64 bits)
{
    return word * 64 + 63 - __builtin_clzll(bits);
}

static unsigned highest_requested(const struct lapic *lapic)
{
    for (unsigned word = VECTOR_WORDS; word--;) {
        u64 bits = lapic->requested[word];

        if (bits)
            return top_vector(word, bits);
    }
    return 0;
}

static unsigned highest_in_service(const struct lapic *lapic)
{
    for (unsigned word = VECTOR_WORDS; word--;) {
        if (lapic->in_service[word])
            return top_vector(word, lapic->in_service[word]);
    }
    return 0;
}

u8 lapic_processor_priority(const struct lapic *lapic)
{
    unsigned serving = highest_in_service(lapic) & PRIORITY_CLASS;

    return MAX(serving, lapic->cpu.task_priority);
}

int lapic_next_vector(struct lapic *lapic)
{
    unsigned vector = highest_requested(lapic), class = vector & PRIORITY_CLASS;

    lapic->cpu.held_class = 0;
    if (!vector || class <= highest_in_service(lapic))
        return -1;
    if (class > lapic->cpu.task_priority)
        return (int)vector;
    lapic->cpu.held_class = class >> 4;
    return -1;
}

int lapic_acknowledge(struct lapic *lapic)
{
    int vector = lapic_next_vector(lapic);

    if (vector >= 0) {
        atomic_fetch_and(&lapic->requested[vector / 64], ~BIT(vector % 64));
        lapic->in_service[vector / 64] |= BIT(vector % 64);
    }
    return vector;
}

void lapic_end_interrupt(struct lapic *lapic)
{
    unsigned vector = highest_in_service(lapic);

    lapic->in_service[vector / 64] &= ~BIT(vector % 64);
    if (lapic->level_triggered[vector / 64] & BIT(vector % 64))
        ioapic_end_interrupt(lapic->board, vector);
    if (highest_requested(lapic))
        lapic_signal(lapic, BOARD_REVIEW);
}

void lapic_set_task_priority(struct lapic *lapic, u8 priority)
{
    lapic->cpu.task_priority = priority;
    lapic_signal(lapic, BOARD_PRIORITY);
}

void board_set_cr8(struct board_cpu *cpu, unsigned value)
{
    lapic_set_task_priority(lapic_of(cpu), value << 4);
}

/* ---- Delivery ---- */

static bool request(struct lapic *lapic, u8 vector, bool level)
{
    unsigned word = vector / 64;
    u64 bit = BIT(vector % 64);

    if (!(lapic->spurious & LAPIC_SPURIOUS_ENABLE))
        return false;
    if (vector < FIRST_LEGAL_VECTOR) {
        lapic->new_errors |= ERROR_RECEIVED_ILLEGAL_VECTOR;
        return false;
    }
    if (level != !!(lapic->level_triggered[word] & bit))
        atomic_fetch_xor(&lapic->level_triggered[word], bit);
    atomic_fetch_or(&lapic->requested[word], bit);
    lapic_signal(lapic, BOARD_REVIEW);
    return true;
}

void lapic_raise_local(struct lapic *lapic, enum lvt_entry entry)
{
    if (!(lapic->lvt[entry] & MESSAGE_MASKED))
        request(lapic, lapic->lvt[entry] & MESSAGE_VECTOR, false);
}

static bool accept(struct lapic *lapic, u64 message)
{
    if (!(lapic->base & LAPIC_BASE_ENABLE))
        return false;
    switch (delivery_mode(message)) {
    case DELIVER_FIXED:
    case DELIVER_LOWEST:
        return request(lapic, message & MESSAGE_VECTOR, message & MESSAGE_LEVEL);
    case DELIVER_NMI:
        lapic_signal(lapic, BOARD_NMI);
        return true;
    case DELIVER_INIT:
        atomic_fetch_and(&lapic->cpu.signals, ~(unsigned)BOARD_STARTUP);
        lapic_signal(lapic, BOARD_INIT);
        return true;
    case DELIVER_STARTUP:
        if (!(lapic->cpu.signals & BOARD_STARTUP)) {
            lapic->startup_vector = message & MESSAGE_VECTOR;
            lapic_signal(lapic, BOARD_STARTUP);
        }
        return true;
    default: /* there is no SMM, and the PIC is wired to LINT0 alone */
        return false;
    }
}

void board_counter_overflowed(struct board_cpu *cpu, bool masks)
{
    struct lapic *lapic = lapic_of(cpu);
    u32 entry = lapic->lvt[LVT_COUNTERS];
    unsigned mode = delivery_mode(entry);

    if (entry & MESSAGE_MASKED || (mode != DELIVER_FIXED && mode != DELIVER_NMI))
        return;
    accept(lapic, entry);
    lapic->lvt[LVT_COUNTERS] |= masks ? MESSAGE_MASKED : 0;
}

static bool in_logical_destination(const struct lapic *lapic, u32 destination)
{
    u32 id = lapic->logical_id;

    if (lapic_is_x2apic(lapic))
        return id >> 16 == destination >> 16 && (u16)(id & destination);
    id >>= 24;
    if (lapic->format == FORMAT_FLAT)
        return id & destination;
    return id >> 4 == destination >> 4 && (id & destination & 0xf);
}

/* Returns a bit for each APIC that is addressed. */
static u64 addressed(const struct board *board, u64 message, u32 destination, u32 broadcast)
{
    unsigned cpus = board->settings.cpus;
    u64 targets = 0;

    if (destination == broadcast)
        return BITS(cpus - 1, 0);
    if (!(message & MESSAGE_LOGICAL))
        return destination < cpus ? BIT(destination) : 0;
    for (unsigned id = 0; id < cpus; id++) {
        if (in_logical_destination(&board->lapics[id], destination))
            targets |= BIT(id);
    }
    return targets;
}

/* Lowest-priority arbitration is model-specific: here the first APIC that accepts wins. */
static bool deliver_to(struct board *board, u64 targets, u64 message)
{
    bool accepted = false;
    unsigned id;

    for_each_bit (id, targets) {
        accepted |= accept(&board->lapics[id], message);
        if (accepted && delivery_mode(message) == DELIVER_LOWEST)
            break;
    }
    return accepted;
}

static u64 addressed_by_byte(const struct board *board, u64 message)
{
    return addressed(board, message, message >> MESSAGE_TARGET_SHIFT, XAPIC_BROADCAST);
}

bool lapic_deliver(struct board *board, u64 message)
{
    return deliver_to(board, addressed_by_byte(board, message), message);
}

static u64 command_targets(const struct lapic *lapic, u64 command)
{
    u64 all = BITS(lapic->board->settings.cpus - 1, 0);

    switch (command >> COMMAND_SHORTHAND_SHIFT & TO_OTHERS) {
    case TO_SELF:
        return BIT(lapic->id);
    case TO_ALL:
        return all;
    case TO_OTHERS:
        return all & ~BIT(lapic->id);
    default:
        return lapic_is_x2apic(lapic)
                   ? addressed(lapic->board, command, command >> 32, X2APIC_BROADCAST)
                   : addressed_by_byte(lapic->board, command);
    }
}

void lapic_send(struct lapic *lapic, u64 command)
{
    enum delivery_mode mode = delivery_mode(command);

    if (mode == DELIVER_INIT && (command & (MESSAGE_LEVEL | MESSAGE_ASSERT)) == MESSAGE_LEVEL)
        return; /* "INIT level de-assert" resets nobody */
    if (mode <= DELIVER_LOWEST && (command & MESSAGE_VECTOR) < FIRST_LEGAL_VECTOR) {
        lapic->new_errors |= ERROR_SENT_ILLEGAL_VECTOR;
        lapic_raise_local(lapic, LVT_ERROR);
    }
    deliver_to(lapic->board, command_targets(lapic, command), command & ~MESSAGE_LEVEL);
}
