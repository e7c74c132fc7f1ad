/* The local APIC's registers, as memory in xAPIC mode and as MSRs in x2APIC mode. */
#include "dev/parts.h"

#define REGISTER_STRIDE   16
#define BITMAP_REGISTERS  8
#define VERSION           (0x14 | (LVT_ENTRIES - 1) << 16)
#define XAPIC_ID_SHIFT    24
#define FORMAT_FIXED_ONES BITS(27, 0)

#define LVT_BITS       (MESSAGE_VECTOR | MESSAGE_MASKED)
#define LVT_PIN_BITS   (LVT_BITS | MESSAGE_MODE | MESSAGE_ACTIVE_LOW | MESSAGE_LEVEL)
#define LVT_STATUS     (MESSAGE_BUSY | MESSAGE_ASSERT) /* read-only, but not reserved */
#define COMMAND_BITS   (BITS(11, 0) | MESSAGE_ASSERT | MESSAGE_LEVEL | BITS(19, 18))
#define ID_BITS        BITS(31, XAPIC_ID_SHIFT)
#define X2APIC_TARGETS BITS(63, 32)

static const u32 writable_bits[LAPIC_REGISTERS] = {
    [LAPIC_TASK_PRIORITY] = BITS(7, 0),
    [LAPIC_LOGICAL_ID] = ID_BITS,
    [LAPIC_FORMAT] = BITS(31, 28),
    [LAPIC_SPURIOUS] = BITS(9, 0),
    [LAPIC_COMMAND] = COMMAND_BITS,
    [LAPIC_COMMAND_HIGH] = ID_BITS,
    [LAPIC_LVT + LVT_TIMER] = LVT_BITS | LVT_TIMER_PERIODIC | LVT_TIMER_DEADLINE,
    [LAPIC_LVT + LVT_THERMAL] = LVT_BITS | MESSAGE_MODE,
    [LAPIC_LVT + LVT_COUNTERS] = LVT_BITS | MESSAGE_MODE,
    [LAPIC_LVT + LVT_LINT0] = LVT_PIN_BITS,
    [LAPIC_LVT + LVT_LINT1] = LVT_PIN_BITS,
    [LAPIC_LVT + LVT_ERROR] = LVT_BITS,
    [LAPIC_INITIAL_COUNT] = UINT32_MAX,
    [LAPIC_DIVIDE] = BIT(3) | BITS(1, 0),
    [LAPIC_SELF_IPI] = MESSAGE_VECTOR,
};

/* A bit for each register that is an MSR. */
#define MSRS_READ_WRITE                                                                            \
    (BIT(LAPIC_TASK_PRIORITY) | BIT(LAPIC_SPURIOUS) | BIT(LAPIC_ERRORS) | BIT(LAPIC_COMMAND) |     \
     BITS(LAPIC_INITIAL_COUNT, LAPIC_LVT) | BIT(LAPIC_DIVIDE))
#define MSRS_READABLE                                                                              \
    (MSRS_READ_WRITE | BIT(LAPIC_ID) | BIT(LAPIC_VERSION) | BIT(LAPIC_PROCESSOR_PRIORITY) |        \
     BIT(LAPIC_LOGICAL_ID) | BITS(LAPIC_ERRORS - 1, LAPIC_IN_SERVICE) | BIT(LAPIC_CURRENT_COUNT))
#define MSRS_WRITABLE (MSRS_READ_WRITE | BIT(LAPIC_END_OF_INTERRUPT) | BIT(LAPIC_SELF_IPI))

static bool is_lvt(unsigned reg)
{
    return reg >= LAPIC_LVT && reg < LAPIC_LVT + LVT_ENTRIES;
}

static u32 read_bitmap(const struct lapic *lapic, unsigned reg)
{
    unsigned word = reg % BITMAP_REGISTERS / 2;
    u64 bits = lapic->in_service[word];

    if (reg >= LAPIC_REQUESTED)
        bits = lapic->requested[word];
    else if (reg >= LAPIC_TRIGGER_MODE)
        bits = lapic->level_triggered[word];
    return bits >> reg % 2 * 32;
}

static u32 read_register(const struct lapic *lapic, unsigned reg)
{
    switch (reg) {
    case LAPIC_ID:
        return lapic_is_x2apic(lapic) ? lapic->id : lapic->id << XAPIC_ID_SHIFT;
    case LAPIC_VERSION:
        return VERSION;
    case LAPIC_TASK_PRIORITY:
        return lapic->cpu.task_priority;
    case LAPIC_PROCESSOR_PRIORITY:
        return lapic_processor_priority(lapic);
    case LAPIC_LOGICAL_ID:
        return lapic->logical_id;
    case LAPIC_FORMAT:
        return lapic->format;
    case LAPIC_SPURIOUS:
        return lapic->spurious;
    case LAPIC_ERRORS:
        return lapic->errors;
    case LAPIC_COMMAND:
        return lapic->command;
    case LAPIC_COMMAND_HIGH:
        return lapic->command >> 32;
    case LAPIC_INITIAL_COUNT:
        return lapic->timer.initial_count;
    case LAPIC_CURRENT_COUNT:
        return lapic_timer_count(lapic);
    case LAPIC_DIVIDE:
        return lapic->timer.divide;
    default:
        if (is_lvt(reg))
            return lapic->lvt[reg - LAPIC_LVT];
        return reg >= LAPIC_IN_SERVICE && reg < LAPIC_ERRORS ? read_bitmap(lapic, reg) : 0;
    }
}

/* While software has the APIC disabled, every entry stays masked. */
static void write_lvt(struct lapic *lapic, enum lvt_entry entry, u32 value)
{
    if (!(lapic->spurious & LAPIC_SPURIOUS_ENABLE))
        value |= MESSAGE_MASKED;
    if (entry == LVT_TIMER)
        lapic_timer_set_lvt(lapic, value);
    else
        lapic->lvt[entry] = value;
    if (entry == LVT_LINT0)
        lapic_signal(lapic, BOARD_REVIEW);
}

static void write_register(struct lapic *lapic, unsigned reg, u32 value)
{
    value &= writable_bits[reg];
    switch (reg) {
    case LAPIC_TASK_PRIORITY:
        lapic_set_task_priority(lapic, value);
        break;
    case LAPIC_END_OF_INTERRUPT:
        lapic_end_interrupt(lapic);
        break;
    case LAPIC_LOGICAL_ID:
        lapic->logical_id = value;
        break;
    case LAPIC_FORMAT:
        lapic->format = value | FORMAT_FIXED_ONES;
        break;
    case LAPIC_SPURIOUS:
        lapic->spurious = value;
        for (unsigned entry = 0; entry < LVT_ENTRIES; entry++)
            write_lvt(lapic, entry, lapic->lvt[entry]);
        break;
    case LAPIC_ERRORS:
        lapic->errors = atomic_exchange(&lapic->new_errors, 0);
        break;
    case LAPIC_COMMAND:
        lapic->command = (lapic->command & X2APIC_TARGETS) | value;
        lapic_send(lapic, lapic->command);
        break;
    case LAPIC_COMMAND_HIGH:
        lapic->command = (u64)value << 32 | (u32)lapic->command;
        break;
    case LAPIC_INITIAL_COUNT:
        lapic_timer_set_count(lapic, value);
        break;
    case LAPIC_DIVIDE:
        lapic_timer_set_divide(lapic, value);
        break;
    case LAPIC_SELF_IPI:
        lapic_send(lapic, TO_SELF << COMMAND_SHORTHAND_SHIFT | value);
        break;
    default:
        if (is_lvt(reg))
            write_lvt(lapic, reg - LAPIC_LVT, value);
    }
}

u32 lapic_mmio_read(struct lapic *lapic, unsigned offset)
{
    return offset % REGISTER_STRIDE ? 0 : read_register(lapic, offset / REGISTER_STRIDE);
}

void lapic_mmio_write(struct lapic *lapic, unsigned offset, u32 value)
{
    if (offset % REGISTER_STRIDE == 0 && offset / REGISTER_STRIDE < LAPIC_SELF_IPI)
        write_register(lapic, offset / REGISTER_STRIDE, value);
}

/* The way into x2APIC mode is from xAPIC mode, and the way out is to disable the APIC. */
static bool mode_may_change(u64 from, u64 to)
{
    if (to == LAPIC_BASE_MODE)
        return from != 0;
    return to == 0 || (to == LAPIC_BASE_ENABLE && from != LAPIC_BASE_MODE);
}

static bool write_base(struct lapic *lapic, u64 value)
{
    u64 address = BITS(lapic->board->settings.address_bits - 1, PAGE_SHIFT);
    u64 from = lapic->base & LAPIC_BASE_MODE, to = value & LAPIC_BASE_MODE;

    if (value & ~(address | LAPIC_BASE_MODE | LAPIC_BASE_BSP) || !mode_may_change(from, to))
        return false;
    lapic->base = value;
    if (from != to && to == LAPIC_BASE_MODE)
        lapic->logical_id = lapic_x2apic_logical_id(lapic);
    else if (from != to)
        lapic_reset(lapic);
    return true;
}

static bool is_x2apic_msr(const struct lapic *lapic, unsigned reg, u64 allowed)
{
    return lapic_is_x2apic(lapic) && reg < LAPIC_REGISTERS && allowed & BIT(reg);
}

bool board_msr_read(struct board_cpu *cpu, u32 msr, u64 *value)
{
    struct lapic *lapic = lapic_of(cpu);
    unsigned reg = msr - MSR_LAPIC_FIRST;

    if (msr == MSR_LAPIC_BASE)
        *value = lapic->base;
    else if (msr == MSR_TSC_DEADLINE)
        *value = lapic_timer_tsc_deadline(lapic);
    else if (is_x2apic_msr(lapic, reg, MSRS_READABLE))
        *value = reg == LAPIC_COMMAND ? lapic->command : read_register(lapic, reg);
    else
        return false;
    return true;
}

static bool write_x2apic(struct lapic *lapic, unsigned reg, u64 value)
{
    u64 allowed = writable_bits[reg] | (is_lvt(reg) ? LVT_STATUS : 0);

    if (reg == LAPIC_COMMAND)
        allowed |= X2APIC_TARGETS | MESSAGE_BUSY;
    if (value & ~allowed)
        return false;
    if (reg == LAPIC_COMMAND)
        lapic->command = value;
    write_register(lapic, reg, value);
    return true;
}

bool board_msr_write(struct board_cpu *cpu, u32 msr, u64 value)
{
    struct lapic *lapic = lapic_of(cpu);
    unsigned reg = msr - MSR_LAPIC_FIRST;

    if (msr == MSR_TSC_DEADLINE) {
        lapic_timer_set_tsc_deadline(lapic, value);
        return true;
    }
    if (msr == MSR_LAPIC_BASE)
        return write_base(lapic, value);
    return is_x2apic_msr(lapic, reg, MSRS_WRITABLE) && write_x2apic(lapic, reg, value);
}

bool board_apic_enabled(const struct board_cpu *cpu)
{
    return container_of(cpu, struct lapic, cpu)->base & LAPIC_BASE_ENABLE;
}
