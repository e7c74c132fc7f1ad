/* Several processors: starting them, IPIs, and page tables that they share. */
#include "nano.h"

#define SHOOTDOWNS 24
#define PAGES      64

static volatile word expected;
static _Atomic unsigned finished;
static volatile bool stop;

static void start_others(void (*function)(void))
{
    stop = false;
    finished = 0;
    for (unsigned i = 1; i < cpu_count; i++)
        smp_start(i, function);
}

static void join_others(void)
{
    stop = true;
    for (unsigned i = 1; i < cpu_count; i++)
        smp_join(i);
}

static void look(void)
{
    EXPECT(peek(WINDOW), expected);
    EXPECT(apic_read(APIC_ID) >> 24, cpu_cpuid(1, 0).ebx >> 24);
    finished++;
}

/* Each start goes through real mode and protected mode without paging. */
CHECK(smp, startup)
{
    REQUIRE(cpu_count > 1, "one processor");
    SET(cr4, CR4_PGE);
    for (unsigned round = 0; round < 3; round++) {
        expected = map_new(WINDOW, PTE_DATA | PTE_GLOBAL);
        start_others(look);
        join_others();
        EXPECT(finished, cpu_count - 1);
    }
}

static void sleep_until_stopped(void)
{
    while (!stop)
        EXECUTE("sti; hlt; cli");
}

static void interrupt_others(u32 ipi, unsigned vector)
{
    for (unsigned i = 1; i < cpu_count; i++) {
        unsigned before = events[i][vector];

        apic_send(i, ipi);
        WAIT_FOR(events[i][vector] == before + 1);
    }
}

static void wake_and_join_others(void)
{
    stop = true;
    for (unsigned i = 1; i < cpu_count; i++)
        apic_send(i, VECTOR_IPI);
    join_others();
}

CHECK(smp, ipis)
{
    REQUIRE(cpu_count > 1, "one processor");
    start_others(sleep_until_stopped);
    for (unsigned round = 0; round < 8; round++) {
        if (round == 4 && has(FEATURE_X2APIC))
            apic_set_mode(true);
        interrupt_others(VECTOR_IPI, VECTOR_IPI);
        interrupt_others(IPI_NMI, VECTOR_NMI);
    }
    apic_set_mode(false);
    wake_and_join_others();
}

static bool flush_and_look(struct trap_frame *frame)
{
    if (frame->vector == VECTOR_IPI) {
        if (events[cpu_index()][VECTOR_IPI] % 2)
            invlpg(WINDOW);
        else
            reload_cr3();
        EXPECT(peek(WINDOW), expected);
    }
    return count_events(frame);
}

static void keep_reading(void)
{
    this_cpu()->handler = flush_and_look;
    finished++;
    EXECUTE("sti");
    while (!stop) {
        peek(WINDOW);
        cpu_relax();
    }
    EXECUTE("cli");
}

/* The others keep the old translation in use until they are told to flush it. */
CHECK(smp, shootdown)
{
    REQUIRE(cpu_count > 1, "one processor");
    map_new(WINDOW, PTE_DATA);
    start_others(keep_reading);
    WAIT_FOR(finished == cpu_count - 1);
    for (check_case = 0; check_case < SHOOTDOWNS; check_case++) {
        if (check_case % 3) {
            expected = map_new(WINDOW, PTE_DATA);
        } else {
            word table = frame_new();

            expected = frame_tagged();
            entry_write(table, expected | PTE_DATA);
            entry_write(entry_for(WINDOW, DIRECTORY), table | PTE_DATA);
        }
        interrupt_others(VECTOR_IPI, VECTOR_IPI);
    }
    join_others();
}

static void count_in_every_page(void)
{
    finished++;
    WAIT_FOR(finished == cpu_count);
    for (word page = WINDOW; page < WINDOW + PAGES * PAGE_SIZE; page += PAGE_SIZE) {
        atomic_fetch_add((_Atomic u64 *)entry_for(page, LEAF), BIT(52)); /* bits for software */
        atomic_fetch_add((_Atomic u32 *)page + 1, 1);
    }
}

/* The setting of accessed and dirty bits races with atomic writes to the same entries. */
CHECK(smp, racing_dirty_bits)
{
    word frames[PAGES];

    REQUIRE(cpu_count > 1, "one processor");
    for (unsigned i = 0; i < PAGES; i++)
        frames[i] = map_new(WINDOW + i * PAGE_SIZE, PTE_DATA);
    start_others(count_in_every_page);
    count_in_every_page();
    join_others();
    for (unsigned i = 0; i < PAGES; i++) {
        EXPECT(peek(frames[i] + 4), cpu_count);
        EXPECT(entry_read(entry_for(WINDOW + i * PAGE_SIZE, LEAF)),
               cpu_count * BIT(52) | frames[i] | PTE_DATA | PTE_ACCESSED | PTE_DIRTY);
    }
}

/* ---- What the other processors may be doing when a switch comes; see moments64.c ---- */

CHECK(switch, awaiting_startup)
{
    REQUIRE(cpu_count > 1, "one processor");
    expected = map_new(WINDOW, PTE_DATA);
    cause_exits(MOMENTS);
    start_others(look);
    join_others();
    EXPECT(finished, cpu_count - 1);
}

static void halt_once(void)
{
    finished++;
    EXECUTE("sti; hlt; cli");
    EXPECT(events[cpu_index()][VECTOR_IPI], 1);
}

/* No switch ends a HLT. */
CHECK(switch, others_halted)
{
    REQUIRE(cpu_count > 1, "one processor");
    start_others(halt_once);
    WAIT_FOR(finished == cpu_count - 1);
    cause_exits(MOMENTS);
    wake_and_join_others();
}

static void spin(void)
{
    finished++;
    while (!stop)
        EXPECT(peek(WINDOW), expected);
}

CHECK(switch, spinning)
{
    REQUIRE(cpu_count > 1, "one processor");
    expected = map_new(WINDOW, PTE_DATA);
    start_others(spin);
    WAIT_FOR(finished == cpu_count - 1);
    cause_exits(MOMENTS);
    join_others();
}
