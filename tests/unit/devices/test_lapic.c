/* The local APIC: priorities, destinations, modes, and posting from other cores. */
#include <pthread.h>
#include <sched.h>

#include "rig.h"
#include "unit.h"

#define SELF     0x40000
#define ALL      0x80000
#define OTHERS   0xc0000
#define LOGICAL  0x800
#define MSR_BASE 0x1b

static void enable_all(void)
{
    for (unsigned index = RIG_CPUS; index--;) {
        on_cpu(index);
        apic_write(APIC_SVR, 0x1ff);
    }
}

static void send(u8 destination, u32 command)
{
    apic_write(APIC_ICR_HIGH, (u32)destination << 24);
    apic_write(APIC_ICR, command);
}

/* Has vCPU 0 send, and returns a bit for each vCPU that got the vector. */
static unsigned receivers(u8 destination, u32 command)
{
    unsigned got = 0;

    send(destination, command | 0x40);
    for (unsigned index = RIG_CPUS; index--;) {
        on_cpu(index);
        got |= (serve_interrupt() == 0x40) << index;
    }
    return got;
}

static void higher_classes_come_first_and_nest(void **state)
{
    (void)state;
    send(0, SELF | 0x41);
    send(0, SELF | 0x45);
    assert_int_equal(apic_read(APIC_IRR + 0x20), 0x22);
    assert_int_equal(take_interrupt(), 0x45);
    assert_int_equal(apic_read(APIC_ISR + 0x20), 0x20);
    assert_int_equal(apic_read(APIC_PPR), 0x40);
    send(0, SELF | 0x4f);
    assert_int_equal(take_interrupt(), -1);
    send(0, SELF | 0xe0);
    assert_int_equal(serve_interrupt(), 0xe0);
    assert_int_equal(take_interrupt(), -1);
    apic_write(APIC_EOI, 0);
    assert_int_equal(serve_interrupt(), 0x4f);
    assert_int_equal(serve_interrupt(), 0x41);
    assert_int_equal(board_pending(rig.cpus[0]), 0);
}

static void task_priority_holds_interrupts_back(void **state)
{
    struct board_cpu *cpu = on_cpu(0);

    (void)state;
    send(0, SELF | 0x5f);
    assert_int_equal(board_pending(cpu), BOARD_INTERRUPT);
    board_set_cr8(cpu, 5);
    assert_int_equal(board_pending(cpu), 0);
    assert_int_equal(cpu->held_class, 5);
    assert_int_equal(apic_read(APIC_TPR), 0x50);
    apic_write(APIC_TPR, 0x4f);
    assert_int_equal(board_cr8(cpu), 4);
    assert_int_equal(take_interrupt(), 0x5f);
    assert_int_equal(cpu->held_class, 0);
}

static void set_logical_ids(u32 format, const u8 ids[RIG_CPUS])
{
    for (unsigned index = RIG_CPUS; index--;) {
        on_cpu(index);
        apic_write(APIC_DFR, format);
        apic_write(APIC_LDR, (u32)ids[index] << 24);
    }
}

static void destinations_pick_the_right_cpus(void **state)
{
    (void)state;
    assert_int_equal(receivers(0, ALL), 0x1); /* the others are disabled by software */
    enable_all();
    assert_int_equal(receivers(2, 0), 0x4);
    assert_int_equal(receivers(77, 0), 0);
    assert_int_equal(receivers(0xff, 0), 0xf);
    assert_int_equal(receivers(0, OTHERS), 0xe);
    set_logical_ids(0xffffffff, (u8[]){1, 2, 4, 8});
    assert_int_equal(receivers(0x0a, LOGICAL), 0xa);
    assert_int_equal(receivers(0x0c, LOGICAL | 0x100), 0x4);
    set_logical_ids(0x0fffffff, (u8[]){0x11, 0x12, 0x21, 0x22});
    assert_int_equal(receivers(0x23, LOGICAL), 0xc);
}

static void secondary_cpus_start_by_init_and_startup(void **state)
{
    (void)state;
    enable_all();
    send(1, 0x8500); /* de-assert */
    assert_int_equal(board_pending(rig.cpus[1]), 0);
    send(1, 0x0611); /* left over from before the INIT */
    send(1, 0xc500);
    send(1, 0x069a);
    send(1, 0x0622);
    assert_int_equal(rig.kicks[1], 1);
    assert_int_equal(rig.kicks[0], 0);

    struct board_cpu *cpu = on_cpu(1);

    assert_int_equal(board_pending(cpu), BOARD_INIT | BOARD_STARTUP);
    board_take_init(cpu);
    assert_int_equal(board_take_startup(cpu), 0x9a);
    assert_int_equal(board_pending(cpu), 0);
    assert_int_equal(apic_read(APIC_SVR), 0xff);
    assert_int_equal(apic_read(APIC_ID), 1 << 24);
}

static void nmis_merge_and_ignore_the_software_enable(void **state)
{
    (void)state;
    send(3, 0x400);
    board_send_nmi(rig.board, 3);
    assert_int_equal(board_pending(on_cpu(3)), BOARD_NMI);
    assert_true(board_take_nmi(rig.cpus[3]));
    assert_false(board_take_nmi(rig.cpus[3]));
}

static void illegal_vectors_are_errors(void **state)
{
    (void)state;
    send(0, SELF | 0x0e);
    assert_int_equal(take_interrupt(), -1);
    assert_int_equal(apic_read(APIC_ESR), 0);
    apic_write(APIC_ESR, 0);
    assert_int_equal(apic_read(APIC_ESR), 0x60);
}

static void the_base_msr_allows_only_legal_changes(void **state)
{
    struct board_cpu *cpu = on_cpu(0);
    u64 value;

    (void)state;
    assert_true(board_msr_read(cpu, MSR_BASE, &value));
    assert_int_equal(value, 0xfee00900);
    assert_false(board_msr_read(cpu, 0x802, &value));
    assert_false(board_msr_write(cpu, MSR_BASE, 0xfee00500));
    assert_false(board_msr_write(cpu, MSR_BASE, 0xfee00900 | BIT(40)));
    assert_true(board_msr_write(cpu, MSR_BASE, 0xfed00900));
    assert_int_equal(mmio_read(0xfed00030), 0x50014);
    assert_int_equal(apic_read(0x30), 0xffffffff);
    assert_true(board_msr_write(cpu, MSR_BASE, 0xfee00d00));
    assert_int_equal(apic_read(0x30), 0xffffffff);
    assert_false(board_msr_write(cpu, MSR_BASE, 0xfee00900));
    assert_true(board_msr_write(cpu, MSR_BASE, 0xfee00100));
    assert_false(board_apic_enabled(cpu));
    assert_false(board_msr_write(cpu, MSR_BASE, 0xfee00d00));
}

static void x2apic_registers_are_msrs(void **state)
{
    u64 value;

    (void)state;
    enable_all();
    for (unsigned index = RIG_CPUS; index--;)
        assert_true(board_msr_write(on_cpu(index), MSR_BASE, 0xfee00c00));

    struct board_cpu *cpu = on_cpu(3);

    assert_true(board_msr_read(cpu, 0x80d, &value));
    assert_int_equal(value, 8);
    assert_false(board_msr_write(cpu, 0x80d, 0));
    assert_false(board_msr_read(cpu, 0x80b, &value));
    assert_false(board_msr_write(cpu, 0x80b, 1));
    assert_false(board_msr_write(cpu, 0x808, 0x100));
    assert_false(board_msr_read(cpu, 0x831, &value));
    assert_false(board_msr_read(cpu, 0x8ff, &value));
    assert_true(board_msr_write(cpu, 0x83f, 0x70));
    assert_int_equal(take_interrupt(), 0x70);
    assert_true(board_msr_write(cpu, 0x830, UINT64_C(0x10001) << 32 | LOGICAL | 0x72));
    assert_true(board_msr_write(cpu, 0x830, UINT64_C(6) << 32 | LOGICAL | 0x71));
    for (unsigned index = 0; index < 3; index++) {
        on_cpu(index);
        assert_int_equal(take_interrupt(), index ? 0x71 : -1);
    }
}

#define ROUNDS 3000

static _Atomic unsigned served[RIG_CPUS];

static void *send_rounds(void *argument)
{
    unsigned index = (uintptr_t)argument;

    on_cpu(index);
    for (unsigned round = 0; round < ROUNDS; round++) {
        send(0, 0x40 + index);
        while (served[index] == round)
            sched_yield();
    }
    return NULL;
}

/* The receiver looks only when it is kicked, so a lost kick or interrupt hangs this test. */
static void no_post_from_another_core_is_lost(void **state)
{
    pthread_t senders[RIG_CPUS];

    (void)state;
    for (uintptr_t index = 1; index < RIG_CPUS; index++)
        assert_int_equal(pthread_create(&senders[index], NULL, send_rounds, (void *)index), 0);
    for (unsigned total = 0; total < (RIG_CPUS - 1) * ROUNDS;) {
        while (!atomic_exchange(&rig.kicks[0], 0))
            sched_yield();
        for (int vector; (vector = serve_interrupt()) >= 0; total++)
            served[vector - 0x40]++;
    }
    for (unsigned index = 1; index < RIG_CPUS; index++) {
        pthread_join(senders[index], NULL);
        assert_int_equal(served[index], ROUNDS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(higher_classes_come_first_and_nest),
        RIG_TEST(task_priority_holds_interrupts_back),
        RIG_TEST(destinations_pick_the_right_cpus),
        RIG_TEST(secondary_cpus_start_by_init_and_startup),
        RIG_TEST(nmis_merge_and_ignore_the_software_enable),
        RIG_TEST(illegal_vectors_are_errors),
        RIG_TEST(the_base_msr_allows_only_legal_changes),
        RIG_TEST(x2apic_registers_are_msrs),
        RIG_TEST(no_post_from_another_core_is_lost),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
