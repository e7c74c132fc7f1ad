/* The local APIC, and finding, starting and stopping the other processors. */
#include "lib/string.h"
#include "nano.h"

#define APIC_BASE_X2APIC  BIT(10)
#define APIC_BASE_ENABLED BIT(11)
#define APIC_SOFT_ENABLED 0x100
#define IPI_ASSERT        0x4000
#define PIC_MASK_FIRST    0x21
#define PIC_MASK_SECOND   0xa1

#define TRAMPOLINE    0x8000
#define STARTUP_TICKS 1000000 /* between one SIPI and the next */

/* ACPI: offsets in the root pointer, in any table, and in the MADT. */
#define BIOS_AREA       0xe0000
#define RSDP_TABLE      16
#define TABLE_LENGTH    4
#define TABLE_BODY      36
#define MADT_ENTRIES    44
#define MADT_LOCAL_APIC 0

enum stage {
    PARKED,
    CALLED,
    RUNNING,
    FINISHED,
};

static struct processor {
    struct cpu cpu;
    u8 apic_id;
    bool x2apic;
    _Atomic enum stage stage;
    void (*function)(void);
    ALIGNED(16) u8 stack[STACK_SIZE];
} processors[MAX_CPUS];

extern const u8 trampoline[], trampoline_end[];
_Noreturn void smp_enter(void);

word smp_stack;
unsigned cpu_count;
volatile unsigned events[MAX_CPUS][VECTORS];

unsigned cpu_index(void)
{
    return container_of(this_cpu(), struct processor, cpu) - processors;
}

u32 apic_read(enum apic_register which)
{
    return processors[cpu_index()].x2apic ? cpu_read_msr(MSR_X2APIC + which / 16)
                                          : peek(LAPIC + which);
}

void apic_write(enum apic_register which, u32 value)
{
    if (processors[cpu_index()].x2apic)
        cpu_write_msr(MSR_X2APIC + which / 16, value);
    else
        poke(LAPIC + which, value);
}

void apic_send(unsigned index, u32 ipi)
{
    u64 id = processors[index].apic_id;

    EXECUTE("mfence");
    if (processors[cpu_index()].x2apic) {
        cpu_write_msr(MSR_X2APIC + APIC_COMMAND / 16, id << 32 | IPI_ASSERT | ipi);
    } else {
        apic_write(APIC_DESTINATION, id << 24);
        apic_write(APIC_COMMAND, IPI_ASSERT | ipi);
    }
}

static void apic_enable(void)
{
    apic_write(APIC_SPURIOUS, APIC_SOFT_ENABLED | VECTOR_SPURIOUS);
}

/* The only way out of x2APIC mode is through the disabled state. */
void apic_set_mode(bool x2apic)
{
    u64 base = cpu_read_msr(MSR_APIC_BASE) & ~APIC_BASE_X2APIC;

    if (processors[0].x2apic)
        cpu_write_msr(MSR_APIC_BASE, base & ~APIC_BASE_ENABLED);
    cpu_write_msr(MSR_APIC_BASE, base);
    if (x2apic)
        cpu_write_msr(MSR_APIC_BASE, base | APIC_BASE_X2APIC);
    processors[0].x2apic = x2apic;
    apic_enable();
}

bool count_events(struct trap_frame *frame)
{
    if (frame->vector == VECTOR_TIMER || frame->vector == VECTOR_IPI)
        apic_write(APIC_EOI, 0);
    else if (frame->vector != VECTOR_NMI)
        return false;
    events[cpu_index()][frame->vector]++;
    return true;
}

static word find_madt(void)
{
    for (word pointer = BIOS_AREA; pointer < MIB; pointer += 16) {
        if (memcmp((void *)pointer, "RSD PTR ", 8))
            continue;

        word root = peek(pointer + RSDP_TABLE);

        for (word at = TABLE_BODY; at < peek(root + TABLE_LENGTH); at += 4)
            if (!memcmp((void *)(word)peek(root + at), "APIC", 4))
                return peek(root + at);
    }
    return 0;
}

void smp_init(void)
{
    word madt = find_madt();
    const u8 *end = (u8 *)madt + (madt ? peek(madt + TABLE_LENGTH) : 0);

    trap_init(&processors[0].cpu);
    port_write8(PIC_MASK_FIRST, 0xff);
    port_write8(PIC_MASK_SECOND, 0xff);
    apic_enable();
    processors[cpu_count++].apic_id = apic_read(APIC_ID) >> 24;

    /* An entry has a type, a length, and then for a processor a name, an ID and whether it is on.
     */
    for (const u8 *entry = (u8 *)(madt + MADT_ENTRIES); entry < end; entry += entry[1])
        if (entry[0] == MADT_LOCAL_APIC && entry[4] & 1 && entry[3] != processors[0].apic_id &&
            cpu_count < MAX_CPUS)
            processors[cpu_count++].apic_id = entry[3];
}

static void call_function(const void *processor)
{
    ((const struct processor *)processor)->function();
}

void smp_enter(void)
{
    struct processor *self = container_of(smp_stack - STACK_SIZE, struct processor, stack);

    trap_init(&self->cpu);
    apic_enable();
    space_load();
    self->cpu.handler = count_events;
    self->stage = RUNNING;
    EXPECT(attempt(call_function, self).vector, VECTOR_DONE);
    space_leave();
    self->stage = FINISHED;
    cpu_halt_forever();
}

/* A processor that is past its first SIPI ignores the others. */
static bool answers_startup(unsigned index)
{
    u64 start = read_tsc();

    if (processors[index].stage == CALLED)
        apic_send(index, IPI_STARTUP | TRAMPOLINE >> PAGE_SHIFT);
    while (processors[index].stage == CALLED && read_tsc() - start < STARTUP_TICKS)
        cpu_relax();
    return processors[index].stage != CALLED;
}

void smp_start(unsigned index, void (*function)(void))
{
    struct processor *processor = &processors[index];

    apic_send(index, IPI_INIT);
    memcpy((void *)(word)TRAMPOLINE, trampoline, trampoline_end - trampoline);
    smp_stack = (word)processor->stack + STACK_SIZE;
    processor->function = function;
    processor->stage = CALLED;
    WAIT_FOR(answers_startup(index));
}

void smp_join(unsigned index)
{
    WAIT_FOR(processors[index].stage == FINISHED);
}

void smp_park(void)
{
    for (unsigned i = 1; i < cpu_count; i++) {
        if (processors[i].stage != PARKED)
            apic_send(i, IPI_INIT);
        processors[i].stage = PARKED;
    }
}
