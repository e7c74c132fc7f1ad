/* Awkward moments for a change of paging mode. Each check comes to its moment at an exit, so that
 * `flip` by exits can switch there, and then finds out whether anything was lost or done twice. */
#include "nano.h"

#define STRING_PAGES 4
#define TIMER_TICKS  20000
#define DIVIDE_BY_1  0xb

CHECK(switch, mmio)
{
    volatile u32 *priority = (u32 *)(word)(LAPIC + APIC_PRIORITY);

    for (u32 i = 0; i < MOMENTS; i++) {
        u32 value = (i & 7) << 4, old = 0x80;

        *priority = value;
        __asm__ volatile("xchg %0, %1" : "+r"(old), "+m"(*priority));
        EXPECT(old, value);
        __asm__ volatile("addl $0x10, %0" : "+m"(*priority));
        EXPECT(*priority, 0x90);
    }
    *priority = 0;
}

static word repaired;

static bool repair(struct trap_frame *frame)
{
    if (frame->vector != VECTOR_PF)
        return false;
    EXPECT(frame->error_code, PF_WRITE);
    events[0][VECTOR_PF]++;
    repaired = map_new(READ(cr2), PTE_DATA);
    return true;
}

/* Under shadow paging, delivery on a stack that has not been used yet exits half-way. */
static word fresh_stack(unsigned index)
{
    word page = WINDOW + span(DIRECTORY) + index * PAGE_SIZE;

    map_new(page, PTE_DATA);
    return page + PAGE_SIZE;
}

CHECK(switch, exception)
{
    word store = frame_code(CODE("\xe6\x80\x89\x02" DONE)); /* an exit, then mov [rdx], eax */

    this_cpu()->handler = repair;
    for (unsigned i = 0; i < MOMENTS; i++) {
        word address = WINDOW + i * PAGE_SIZE + 4;
        struct trap_frame start = {.ip = store, .ax = 1, .dx = address, .sp = fresh_stack(i)};

        cause_exits(i % 4);
        EXPECT(probe(start).vector, VECTOR_DONE);
        EXPECT(events[0][VECTOR_PF], i + 1);
        EXPECT(READ(cr2), address);
        EXPECT(peek(repaired + 4), 1);
    }
}

static volatile word interrupted_at;

static bool note_place(struct trap_frame *frame)
{
    if (frame->vector != VECTOR_DONE)
        interrupted_at = frame->ip;
    return count_events(frame);
}

/* The code sends this processor an IPI, and waits until [rcx] has changed. */
static void interrupt_self(u32 ipi, unsigned vector)
{
    word code = frame_code(CODE("\x8b\x19\x89\x02\x3b\x19\x74\xfc" DONE));

    this_cpu()->handler = count_events;
    apic_write(APIC_DESTINATION, apic_read(APIC_ID));
    for (unsigned i = 0; i < MOMENTS; i++) {
        struct trap_frame start = {.ip = code, .sp = fresh_stack(i), .flags = RFLAGS_IF};

        start.ax = ipi;
        start.cx = (word)&events[0][vector];
        start.dx = LAPIC + APIC_COMMAND;
        cause_exits(i % 4);
        EXPECT(probe(start).vector, VECTOR_DONE);
        EXPECT(events[0][vector], i + 1);
    }
}

CHECK(switch, interrupt)
{
    interrupt_self(VECTOR_IPI, VECTOR_IPI);
}

CHECK(switch, nmi)
{
    interrupt_self(IPI_NMI, VECTOR_NMI);
}

/* The instruction after STI reads a page that has not been used yet. The interrupt, which is
 * pending all along, has to come after that instruction. */
CHECK(switch, interrupt_shadow)
{
    word code = frame_code(CODE("\xfb\x8b\x02\x3b\x19\x74\xfc" DONE)); /* then it waits, as above */

    this_cpu()->handler = note_place;
    for (unsigned i = 0; i < MOMENTS; i++) {
        word page = WINDOW + i * PAGE_SIZE, frame = map_new(page, PTE_DATA);
        struct trap_frame start = {.ip = code, .dx = page, .cx = (word)&events[0][VECTOR_IPI]};

        events[0][VECTOR_IPI] = 0;
        apic_send(0, VECTOR_IPI);
        cause_exits(i % 4);
        EXPECT(probe(start).ax, frame);
        /* QEMU's VMRUN forgets the shadow. */
        EXPECT_TRUE(interrupted_at >= code + 3 || on_qemu());
    }
}

/* Under shadow paging each new page of the copy exits. The overlap shows any step done twice. */
static void shift_down(word start, unsigned exits)
{
    const word count = STRING_PAGES * PAGE_SIZE / 8, per_page = PAGE_SIZE / 8;
    word to = start, from = start + 8, left = count - 1;

    for (word page = 0; page < STRING_PAGES; page++) {
        u64 *frame = (u64 *)map_new(start + page * PAGE_SIZE, PTE_DATA);

        for (word i = 0; i < per_page; i++)
            frame[i] = page * per_page + i;
    }
    cause_exits(exits);
    __asm__ volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(left) : : "memory");
    EXPECT(left, 0);
    EXPECT(to, start + 8 * (count - 1));
    for (word i = 0; i < count - 1; i++)
        EXPECT(((volatile u64 *)start)[i], i + 1);
}

CHECK(switch, string)
{
    for (unsigned i = 0; i < MOMENTS; i++)
        shift_down(WINDOW + i * STRING_PAGES * PAGE_SIZE, i % 4);
}

/* Ports exit in both modes. Nothing answers at this one, so it reads as ones. */
CHECK(switch, port_string)
{
    word buffer = frame_new(), to = buffer + 1, left = PAGE_SIZE - 2;

    __asm__ volatile("rep insb" : "+D"(to), "+c"(left) : "d"(0x2e7) : "memory");
    EXPECT(left, 0);
    for (word i = 0; i < PAGE_SIZE; i++)
        EXPECT(((volatile u8 *)buffer)[i], i == 0 || i == PAGE_SIZE - 1 ? 0 : 0xff);
}

/* Only the interrupt ends the HLT. */
CHECK(switch, halted)
{
    this_cpu()->handler = count_events;
    apic_write(APIC_DIVIDER, DIVIDE_BY_1);
    apic_write(APIC_TIMER, VECTOR_TIMER);
    for (unsigned i = 0; i < MOMENTS; i++) {
        apic_write(APIC_COUNT, TIMER_TICKS + i * TIMER_TICKS / 4);
        EXECUTE("sti; hlt; cli");
        EXPECT(events[0][VECTOR_TIMER], i + 1);
    }
    apic_write(APIC_TIMER, APIC_MASKED);
}
