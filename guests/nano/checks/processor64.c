/* Exits disturb none of the processor's state, and its debug registers and APIC work. */
#include "nano.h"

#define MSR_SPEC_CTRL  0x48
#define MSR_DEADLINE   0x6e0
#define TIMER_DEADLINE 0x40000
#define DR6_STEP       BIT(14)

static void various_exits(void)
{
    cause_exits(1);
    cpu_cpuid(0, 0);
    apic_read(APIC_VERSION);
    map_new(WINDOW, PTE_DATA);
    reload_cr3();
    poke(WINDOW, 0);
}

CHECK(cpu, state_survives_exits)
{
    bool has_spec_ctrl = has(FEATURE(7, 0, EDX, 26));

    enable_extensions();
    for (u64 i = 1; i < 16; i++) {
        u64 value = i * 0x0101010101, vector, x87;

        /* With this bit set, nested paging need not make any read of a control register exit. */
        WRITE(cr4, i % 2 ? READ(cr4) & ~CR4_MCE : READ(cr4) | CR4_MCE);
        __asm__ volatile("movq %0, %%xmm9; fninit; fildll %1" : : "r"(value), "m"(value));
        WRITE(cr2, value);
        WRITE(dr1, value);
        WRITE(cr8, i);
        cpu_write_msr(MSR_KERNEL_GS_BASE, value);
        if (has_spec_ctrl)
            cpu_write_msr(MSR_SPEC_CTRL, ~i & 1);
        various_exits();
        __asm__ volatile("movq %%xmm9, %0; fistpll %1" : "=r"(vector), "=m"(x87));
        EXPECT(vector, value);
        EXPECT(x87, value);
        EXPECT(READ(cr2), value);
        EXPECT(READ(dr1), value);
        EXPECT(READ(cr8), i);
        EXPECT(apic_read(APIC_PRIORITY), i << 4);
        EXPECT(cpu_read_msr(MSR_KERNEL_GS_BASE), value);
        if (has_spec_ctrl)
            EXPECT(cpu_read_msr(MSR_SPEC_CTRL), ~i & 1);
    }
    WRITE(cr8, 0);
}

/* Whatever a paging mode puts in the processor's registers, the guest reads its own values. */
CHECK(cpu, control_registers)
{
    word cr0 = READ(cr0), cr4 = READ(cr4);
    u64 efer = cpu_read_msr(MSR_HOST_EFER);
    u16 status;

    for (unsigned i = 0; i < 8; i++) {
        word new_cr0 = cr0 ^ (i & 1 ? CR0_WP | CR0_TS : 0) ^ (i & 4 ? CR0_NE : 0);
        word new_cr4 = cr4 ^ (i & 2 ? CR4_PGE | CR4_TSD : 0) ^ (i & 4 ? CR4_PSE : 0);
        u64 new_efer = efer ^ (i & 4 ? EFER_NXE | EFER_SCE : 0);

        WRITE(cr0, new_cr0);
        WRITE(cr4, new_cr4);
        cpu_write_msr(MSR_HOST_EFER, new_efer);
        various_exits();
        __asm__ volatile("smsw %0" : "=m"(status));
        EXPECT(status, (u16)new_cr0);
        EXPECT(READ(cr0), new_cr0);
        EXPECT(READ(cr3), space.root);
        EXPECT(READ(cr4), new_cr4);
        EXPECT(cpu_read_msr(MSR_HOST_EFER), new_efer);
        EXECUTE("clts");
        EXPECT(READ(cr0), new_cr0 & ~CR0_TS);
    }
    WRITE(cr0, cr0);
    cpu_write_msr(MSR_HOST_EFER, efer);
}

CHECK(cpu, bad_control_values)
{
    const struct {
        char code[6];
        word value;
    } writes[] = {
        {"\x0f\x22\xc0" DONE, READ(cr0) & ~CR0_PE},  {"\x0f\x22\xc0" DONE, READ(cr0) | BIT(32)},
        {"\x0f\x22\xc0" DONE, READ(cr0) & ~CR0_PG},  {"\x0f\x22\xd8" DONE, READ(cr3) | BIT(62)},
        {"\x0f\x22\xe0" DONE, READ(cr4) & ~CR4_PAE}, {"\x0f\x22\xe0" DONE, READ(cr4) | BIT(40)},
    };

    REQUIRE(!on_qemu(), "QEMU raises no #GP for these");
    for (check_case = 0; check_case < COUNT_OF(writes); check_case++) {
        word code = frame_code(writes[check_case].code, sizeof(writes[0].code));

        EXPECT(probe((struct trap_frame){.ip = code, .ax = writes[check_case].value}).vector,
               VECTOR_GP);
    }
}

/* An instruction that the hypervisor completes traps just as one that the processor does. */
CHECK(cpu, single_step)
{
    static const char codes[][3] = {"\x89\xc0", "\x0f\xa2", "\xe6\x80", "\x8b\x02"};

    for (check_case = 0; check_case < COUNT_OF(codes); check_case++) {
        word code = frame_code(codes[check_case], 2);
        struct trap_frame start = {.ip = code, .dx = LAPIC + APIC_VERSION, .flags = RFLAGS_TF};

        WRITE(dr6, 0);

        struct outcome outcome = probe(start);

        EXPECT(outcome.vector, VECTOR_DB);
        EXPECT(outcome.ip, code + 2);
        EXPECT(READ(dr6) & DR6_STEP, DR6_STEP);
    }
}

CHECK(cpu, watchpoint)
{
    map_new(WINDOW, PTE_DATA);
    WRITE(dr6, 0);
    WRITE(dr0, touch_address(WINDOW, PF_WRITE));
    WRITE(dr7, DR7_WATCH_WORD);
    cause_exits(1);
    EXPECT(touch(WINDOW, 0, 0).vector, VECTOR_DONE);
    EXPECT(touch(WINDOW, PF_WRITE, 0).vector, VECTOR_DB);
    EXPECT(READ(dr6) & 1, 1);
    WRITE(dr7, 0);
}

static void await_event(unsigned vector, unsigned count)
{
    EXECUTE("sti");
    WAIT_FOR(events[0][vector] == count);
    EXECUTE("cli");
}

/* Nothing between the last write of CR8 and the count causes an exit of its own. */
CHECK(cpu, task_priority)
{
    const word class = VECTOR_IPI >> 4;

    this_cpu()->handler = count_events;
    for (check_case = 0; check_case < 4; check_case++) {
        WRITE(cr8, check_case % 2 ? 0 : 15); /* or else it is raised once the interrupt waits */
        apic_send(0, VECTOR_IPI);
        WRITE(cr8, 15);
        EXECUTE("sti; nop");
        cause_exits(check_case / 2);
        WRITE(cr8, class);
        EXPECT(events[0][VECTOR_IPI], check_case);
        WRITE(cr8, class - 1);
        EXECUTE("nop; cli");
        EXPECT(events[0][VECTOR_IPI], check_case + 1);
    }
    apic_write(APIC_PRIORITY, 0x5a);
    EXPECT(READ(cr8), 5);
    EXPECT(apic_read(APIC_PRIORITY), 0x5a);
    WRITE(cr8, 5);
    EXPECT(apic_read(APIC_PRIORITY), 0x50);
    WRITE(cr8, 0);
}

CHECK(cpu, x2apic)
{
    REQUIRE(has(FEATURE_X2APIC), "no x2APIC");

    u32 id = apic_read(APIC_ID) >> 24, version = apic_read(APIC_VERSION);

    this_cpu()->handler = count_events;
    apic_set_mode(true);
    EXPECT(apic_read(APIC_ID), id);
    EXPECT(apic_read(APIC_VERSION), version);
    apic_send(0, VECTOR_IPI);
    await_event(VECTOR_IPI, 1);
    apic_set_mode(false);
    EXPECT(apic_read(APIC_ID), id << 24);
}

CHECK(cpu, tsc_deadline)
{
    REQUIRE(has(FEATURE_TSC_DEADLINE), "no TSC-deadline timer");
    this_cpu()->handler = count_events;
    apic_write(APIC_TIMER, TIMER_DEADLINE | VECTOR_TIMER);
    EXECUTE("mfence");
    for (unsigned i = 1; i <= 4; i++) {
        u64 deadline = read_tsc() + i * 100000;

        cpu_write_msr(MSR_DEADLINE, deadline);
        await_event(VECTOR_TIMER, i);
        EXPECT_TRUE(read_tsc() >= deadline);
        if (under_penumbra()) /* bare Bochs leaves it set */
            EXPECT(cpu_read_msr(MSR_DEADLINE), 0);
    }
    apic_write(APIC_TIMER, APIC_MASKED);
}
