/* A processor's descriptor tables, and running code that may fault. */
#pragma once

#include "host/cpu.h"
#include "lib/x86.h"

typedef uintptr_t word;

#define IS_64_BIT (sizeof(word) == 8)

#define READ(name)                                                                                 \
    __extension__({                                                                                \
        word value_;                                                                               \
        __asm__ volatile("mov %%" #name ", %0" : "=r"(value_) : : "memory");                       \
        value_;                                                                                    \
    })
#define WRITE(name, value) __asm__ volatile("mov %0, %%" #name : : "r"((word)(value)) : "memory")
#define SET(name, bits)    WRITE(name, READ(name) | (bits))
#define CLEAR(name, bits)  WRITE(name, READ(name) & ~(bits))
/* NOLINTNEXTLINE(bugprone-macro-parentheses): assembly text cannot stand in them */
#define EXECUTE(text) __asm__ volatile(text : : : "memory")

/* The user segments are in the order that SYSRET needs. */
enum selector {
    KERNEL_CODE = 0x08,
    KERNEL_DATA = 0x10,
    CODE_32 = 0x18,
    USER_DATA = 0x23,
    USER_CODE = 0x2b,
    MAIN_TASK = 0x30,
    OTHER_TASK = 0x40,
    GDT_SIZE = 0x48,
};

enum {
    VECTOR_TIMER = 0x20,
    VECTOR_IPI = 0x30,
    VECTOR_DONE = 0x3e, /* how a probe ends if nothing faults */
    VECTOR_SPURIOUS = 0x3f,
    VECTORS,
};

/* Machine code, as a string and its length. DONE is `int VECTOR_DONE`. */
#define CODE(bytes) (bytes), sizeof(bytes) - 1
#define DONE        "\xcd\x3e"

struct trap_frame {
    word others[IS_64_BIT ? 7 : 3];
    word dx, cx, ax;
    word vector, error_code;
    word ip, cs, flags;
    word sp, ss; /* in the 32-bit half, only to and from user mode */
};

/* In long mode only `stack` and the interrupt stacks mean anything. */
struct task_state {
    u32 link, stack, stack_segment, unused[4];
    u32 cr3, ip, flags, gpr[8];
    u32 es, cs, ss, ds, fs, gs, ldt;
    u16 trap, io_map;
};

_Static_assert(sizeof(struct task_state) == 104, "SDM vol. 3, figure 8-2");

struct outcome {
    unsigned vector, error_code;
    word ip, cr2, ax;
};

#define MAX_CPUS   8
#define STACK_SIZE 8192

struct cpu {
    u64 gdt[GDT_SIZE / 8];
    struct task_state task;
    /* Sees every trap first, and returns true if the interrupted code is to go on. */
    bool (*volatile handler)(struct trap_frame *frame);
    void **recovery;
    struct outcome outcome;
    ALIGNED(16) u8 trap_stack[STACK_SIZE]; /* for traps from user mode */
};

/* Gives the calling processor fresh tables. */
void trap_init(struct cpu *cpu);
struct cpu *this_cpu(void);

/* Bytes 4 and 5 of a gate: its interrupt stack and its type. */
#define GATE_INTERRUPT 0xee00
#define GATE_TASK      0xe500

/* The gates are all the processors'. */
void trap_reset_gates(void);
void trap_set_gate(unsigned vector, u16 kind, u16 selector, word target);
u64 task_descriptor(const struct task_state *task);

/* Calls a function, and abandons it at the first trap that the handler does not take. */
struct outcome attempt(void (*function)(const void *), const void *argument);
/* Runs machine code until it traps, with a frame's `ip`, `ax`, `cx`, `dx` and `flags`. A `cs` of 0
 * is the kernel's. */
struct outcome probe(struct trap_frame frame);

static inline u64 read_tsc(void)
{
    return __builtin_ia32_rdtsc();
}

/* In either paging mode. */
static inline void cause_exits(unsigned count)
{
    while (count--)
        EXECUTE("outb %%al, $0x80");
}
