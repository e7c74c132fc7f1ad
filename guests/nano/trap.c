/* Descriptor tables and the handling of traps, for either half. */
#include "trap.h"

#define STUB_SIZE 16

#define DESCRIPTOR_CODE_32 UINT64_C(0x00cf9b000000ffff)
#define DESCRIPTOR_CODE_64 UINT64_C(0x00af9b000000ffff)
#define DESCRIPTOR_DATA    UINT64_C(0x00cf93000000ffff)
#define DESCRIPTOR_USER    BITS(46, 45)
#define DESCRIPTOR_TASK    (UINT64_C(0x89) << 40)

struct table_register {
    u16 limit;
    word base;
} PACKED;

extern const u8 trap_stubs[];
_Noreturn void trap_resume(const struct trap_frame *frame);
void trap_dispatch(struct trap_frame *frame);

/* A gate is two words. Every address here is below 4 GiB. */
static ALIGNED(PAGE_SIZE) u64 idt[VECTORS][sizeof(word) / 4];

void trap_set_gate(unsigned vector, u16 kind, u16 selector, word target)
{
    idt[vector][0] =
        (u64)(target >> 16) << 48 | (u64)kind << 32 | (u64)selector << 16 | (u16)target;
}

void trap_reset_gates(void)
{
    for (unsigned vector = 0; vector < VECTORS; vector++)
        trap_set_gate(vector, GATE_INTERRUPT, KERNEL_CODE, (word)trap_stubs + vector * STUB_SIZE);
}

u64 task_descriptor(const struct task_state *task)
{
    u64 base = (word)task;

    return base >> 24 << 56 | DESCRIPTOR_TASK | (base & BITS(23, 0)) << 16 | (sizeof(*task) - 1);
}

void trap_init(struct cpu *cpu)
{
    struct table_register gdtr = {GDT_SIZE - 1, (word)cpu->gdt};
    struct table_register idtr = {sizeof(idt) - 1, (word)idt};
    u64 code = IS_64_BIT ? DESCRIPTOR_CODE_64 : DESCRIPTOR_CODE_32;

    cpu->gdt[KERNEL_CODE / 8] = code;
    cpu->gdt[KERNEL_DATA / 8] = DESCRIPTOR_DATA;
    cpu->gdt[CODE_32 / 8] = DESCRIPTOR_CODE_32;
    cpu->gdt[USER_DATA / 8] = DESCRIPTOR_DATA | DESCRIPTOR_USER;
    cpu->gdt[USER_CODE / 8] = code | DESCRIPTOR_USER;
    cpu->gdt[MAIN_TASK / 8] = task_descriptor(&cpu->task);
    cpu->task.stack = (word)cpu->trap_stack + STACK_SIZE;
    cpu->task.stack_segment = IS_64_BIT ? 0 : KERNEL_DATA;
    cpu->task.io_map = sizeof(cpu->task);
    cpu->handler = NULL;
    cpu->recovery = NULL;
    __asm__ volatile("lgdt %0; lidt %1; ltr %w2"
                     :
                     : "m"(gdtr), "m"(idtr), "r"(MAIN_TASK)
                     : "memory");
}

struct cpu *this_cpu(void)
{
    struct table_register gdtr;

    __asm__ volatile("sgdt %0" : "=m"(gdtr));
    return container_of(gdtr.base, struct cpu, gdt);
}

void trap_dispatch(struct trap_frame *frame)
{
    struct cpu *cpu = this_cpu();

    if (frame->vector == VECTOR_SPURIOUS || (cpu->handler && cpu->handler(frame)))
        return;
    cpu->outcome =
        (struct outcome){frame->vector, frame->error_code, frame->ip, READ(cr2), frame->ax};
    if (cpu->recovery)
        __builtin_longjmp(cpu->recovery, 1);
}

NOINLINE struct outcome attempt(void (*function)(const void *), const void *argument)
{
    struct cpu *volatile cpu = this_cpu();
    void **volatile outer = cpu->recovery;
    void *recovery[5];

    if (!__builtin_setjmp(recovery)) {
        cpu->recovery = recovery;
        function(argument);
        cpu->outcome = (struct outcome){.vector = VECTOR_DONE};
    }
    cpu->recovery = outer;
    return cpu->outcome;
}

static void enter(const void *argument)
{
    struct trap_frame frame = *(const struct trap_frame *)argument;

    frame.cs = frame.cs ? frame.cs : KERNEL_CODE;
    frame.flags |= RFLAGS_FIXED;
    frame.sp = frame.sp ? frame.sp : (word)&frame;
    frame.ss = frame.cs == USER_CODE ? USER_DATA : KERNEL_DATA;
    trap_resume(&frame);
}

struct outcome probe(struct trap_frame frame)
{
    return attempt(enter, &frame);
}
