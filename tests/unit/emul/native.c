/* A signal handler swaps the test's registers in, with TF set; the next signal swaps them out. */
#include "native.h"

#include <asm/ldt.h>
#include <asm/prctl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "emul/access.h"
#include "emul/alu.h"

#define WRITE_LDT 0x11

static const int slots[GPRS] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15};

static struct {
    mcontext_t saved;
    struct registers *registers;
    const struct segment *segments;
    struct emul_fault outcome;
} step;

static void swap_in(mcontext_t *context)
{
    step.saved = *context;
    for (unsigned i = 0; i < GPRS; i++)
        context->gregs[slots[i]] = (greg_t)step.registers->gpr[i];
    context->gregs[REG_RIP] = (greg_t)step.registers->rip;
    context->gregs[REG_EFL] = (greg_t)step.registers->rflags;
    if (step.segments[SEG_CS].selector)
        context->gregs[REG_CSGSFS] =
            (greg_t)(step.segments[SEG_CS].selector | (u64)step.segments[SEG_SS].selector << 48);
    __asm__ volatile("mov %0, %%ds; mov %1, %%es"
                     :
                     : "r"(step.segments[SEG_DS].selector), "r"(step.segments[SEG_ES].selector));
}

static void swap_out(mcontext_t *context)
{
    for (unsigned i = 0; i < GPRS; i++)
        step.registers->gpr[i] = context->gregs[slots[i]];
    step.registers->rip = context->gregs[REG_RIP];
    step.registers->rflags = context->gregs[REG_EFL];
    step.outcome.vector = context->gregs[REG_TRAPNO];
    step.outcome.error_code = context->gregs[REG_ERR];
    step.outcome.address = context->gregs[REG_CR2];
    for (unsigned i = 0; i < NGREG; i++)
        context->gregs[i] = step.saved.gregs[i];
}

static __attribute__((no_sanitize("address", "undefined"))) void
on_signal(int number, siginfo_t *info, void *context)
{
    (void)info;
    if (!step.registers) /* the signal is this program's own */
        abort();
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~RFLAGS_AC);
    (number == SIGUSR1 ? swap_in : swap_out)(&((ucontext_t *)context)->uc_mcontext);
}

bool native_prepare(void)
{
    static const int signals[] = {SIGUSR1, SIGTRAP, SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    static char stack[256 * KIB];
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    u8 *window = mmap((void *)WINDOW, GUEST_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0);

    if (window == MAP_FAILED)
        return false;
    for (unsigned i = 0; i < GUEST_PAGES; i++)
        if (guest.pages[i].absent || guest.pages[i].read_only)
            mprotect(window + i * PAGE_SIZE, PAGE_SIZE,
                     guest.pages[i].absent ? PROT_NONE : PROT_READ);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof(stack)}, NULL);
    for (unsigned i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &action, NULL);
    return native_load_gs(&guest.segments[SEG_GS]);
}

/* Linux maps above 47 bits only when asked to, and only under five-level paging. */
bool native_has_wide_addresses(void)
{
    void *page = mmap((void *)BIT(48), PAGE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return munmap(page, PAGE_SIZE) == 0 && !is_canonical((uintptr_t)page);
}

bool native_define_segment(unsigned index, struct segment *segment)
{
    bool granular = segment->attributes & SEGMENT_GRANULAR;
    struct user_desc descriptor = {
        .entry_number = index,
        .base_addr = segment->base,
        .limit = segment->limit >> (granular ? PAGE_SHIFT : 0),
        .limit_in_pages = granular,
        .seg_32bit = !!(segment->attributes & SEGMENT_BIG),
        .contents = (segment->attributes & SEGMENT_TYPE) >> 2,
        .read_exec_only = !(segment->attributes & TYPE_WRITABLE),
    };

    segment->selector = index << 3 | 7;
    return syscall(SYS_modify_ldt, WRITE_LDT, &descriptor, sizeof(descriptor)) == 0;
}

bool native_load_gs(const struct segment *segment)
{
    __asm__ volatile("mov %0, %%gs" : : "r"(segment->selector));
    return segment->selector || syscall(SYS_arch_prctl, ARCH_SET_GS, segment->base) == 0;
}

struct emul_fault native_step(struct registers *registers, const struct segment *segments)
{
    step.registers = registers;
    step.segments = segments;
    (void)raise(SIGUSR1);
    __asm__ volatile("" ::: "memory");
    step.registers = NULL;
    return step.outcome;
}

u64 native_undefined_flags(const struct instruction *instruction, const struct registers *before)
{
    enum operation operation = instruction->operation;
    bool by_one = instruction->source == OPERAND_IMMEDIATE && instruction->immediate == 1;
    u64 count =
        instruction->source == OPERAND_IMMEDIATE ? instruction->immediate : before->gpr[RCX];
    bool shifts_all_out = (operation == OP_SHL || operation == OP_SHR) && instruction->size < 4 &&
                          count % 32 >= 8 * (u64)instruction->size;

    if (operation >= OP_ROL && operation <= OP_SAR)
        return RFLAGS_AF | (by_one ? 0 : RFLAGS_OF) | (shifts_all_out ? RFLAGS_CF : 0);
    if (operation == OP_IMUL)
        return RFLAGS_SF | RFLAGS_ZF | RFLAGS_AF | RFLAGS_PF;
    return alu_tests_bit(operation) ? RFLAGS_OF | RFLAGS_SF | RFLAGS_AF | RFLAGS_PF : 0;
}
