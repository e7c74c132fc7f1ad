/* A VT-x exit in vendor-neutral terms (SDM vol. 3, 28.2). */
#include "host/host.h"
#include "vmx/vmx.h"

#define BASIC_REASON 0xffffU

#define EVENT_ICEBP (EVENT_SOFTWARE | 0x100U)
#define DR6_CAUSES  (DR6_BREAKPOINTS | BITS(14, 13))

#define CR_NUMBER     0xfU
#define CR_KIND_SHIFT 4
#define CR_GPR_SHIFT  8
enum cr_access {
    CR_MOV_TO,
    CR_MOV_FROM,
    CR_CLTS,
    CR_LMSW
};

#define IO_SIZE       0x7U /* less one */
#define IO_IN         BIT(3)
#define IO_STRING     BIT(4)
#define IO_PORT_SHIFT 16

#define EPT_WRITE BIT(1)
#define EPT_FETCH BIT(2)

#define TASK_CAUSE_SHIFT 30

/* Exits that need nothing more than the instruction's length. A gap reads as EXIT_PAGE_FAULT, which
 * is never one of them. */
static const u8 plain_reasons[] = {
    [VMX_EXIT_INTERRUPT] = EXIT_INTERRUPT,
    [VMX_EXIT_TRIPLE_FAULT] = EXIT_TRIPLE_FAULT,
    [VMX_EXIT_INTERRUPT_WINDOW] = EXIT_WINDOW,
    [VMX_EXIT_NMI_WINDOW] = EXIT_WINDOW,
    [VMX_EXIT_CPUID] = EXIT_CPUID,
    [VMX_EXIT_GETSEC] = EXIT_UNDEFINED,
    [VMX_EXIT_HLT] = EXIT_HLT,
    [VMX_EXIT_INVD] = EXIT_CACHE_FLUSH,
    [VMX_EXIT_RDPMC] = EXIT_RDPMC,
    [VMX_EXIT_VMCALL] = EXIT_HYPERCALL,
    [VMX_EXIT_RDMSR] = EXIT_MSR_READ,
    [VMX_EXIT_WRMSR] = EXIT_MSR_WRITE,
    [VMX_EXIT_BAD_GUEST_STATE] = EXIT_ENTRY_FAILED,
    [VMX_EXIT_BAD_MSR_LOAD] = EXIT_ENTRY_FAILED,
    [VMX_EXIT_MWAIT] = EXIT_UNDEFINED,
    [VMX_EXIT_MONITOR] = EXIT_UNDEFINED,
    [VMX_EXIT_MACHINE_CHECK] = EXIT_MACHINE_CHECK,
    [VMX_EXIT_INVEPT] = EXIT_UNDEFINED,
    [VMX_EXIT_INVVPID] = EXIT_UNDEFINED,
    [VMX_EXIT_WBINVD] = EXIT_CACHE_FLUSH,
    [VMX_EXIT_XSETBV] = EXIT_XSETBV,
    [VMX_EXIT_INVPCID] = EXIT_INVPCID,
    [VMX_EXIT_SEAMCALL] = EXIT_UNDEFINED,
    [VMX_EXIT_TDCALL] = EXIT_UNDEFINED,
};

static u8 instruction_length(void)
{
    return (u8)vmcs_read(VMCS_EXIT_INSTRUCTION_LENGTH);
}

/* The IRET will run again, and until then the guest is still in its NMI handler. */
static ALWAYS_INLINE void undo_iret(struct guest_cpu *cpu, u64 information)
{
    if (unlikely(information & NMI_WAS_UNBLOCKED) && !(cpu->event.info & EVENT_VALID))
        cpu->blocking |= BLOCKED_BY_NMI;
}

static NOINLINE enum exit_reason other_exception(struct guest_exit *exit, u32 event)
{
    exit->number = event & EVENT_VECTOR;
    if ((event & EVENT_TYPE) == EVENT_NMI) {
        host_take_nmi();
        return EXIT_HOST_NMI;
    }
    if ((event & EVENT_TYPE) == EVENT_ICEBP) {
        exit->length = instruction_length();
        return EXIT_ICEBP;
    }
    if (exit->number == VECTOR_DB) {
        exit->address = vmcs_read(VMCS_EXIT_QUALIFICATION) & DR6_CAUSES;
        return EXIT_DEBUG;
    }
    exit->error_code = (u32)vmcs_read(VMCS_EXIT_ERROR_CODE);
    return exit->number == VECTOR_MC ? EXIT_MACHINE_CHECK : EXIT_EXCEPTION;
}

static ALWAYS_INLINE enum exit_reason exception(struct guest_cpu *cpu)
{
    u32 event = (u32)vmcs_read(VMCS_EXIT_EVENT);

    if (unlikely((event & EVENT_VECTOR) != VECTOR_PF))
        return other_exception(&cpu->exit, event);
    undo_iret(cpu, event);
    cpu->exit.address = vmcs_read(VMCS_EXIT_QUALIFICATION);
    cpu->exit.error_code = (u32)vmcs_read(VMCS_EXIT_ERROR_CODE);
    return EXIT_PAGE_FAULT;
}

static ALWAYS_INLINE enum exit_reason cr_access(struct guest_exit *exit)
{
    u64 qualification = vmcs_read(VMCS_EXIT_QUALIFICATION);
    enum cr_access kind = qualification >> CR_KIND_SHIFT & 3;

    exit->number = qualification & CR_NUMBER;
    exit->gpr = qualification >> CR_GPR_SHIFT & (GPRS - 1);
    exit->length = kind <= CR_MOV_FROM ? instruction_length() : 0;
    if (exit->number == 3)
        return kind == CR_MOV_TO ? EXIT_CR3_WRITE : EXIT_CR3_READ;
    if (exit->number == 8)
        return kind == CR_MOV_TO ? EXIT_CR8_WRITE : EXIT_CR8_READ;
    return EXIT_CR_WRITE; /* CR0 and CR4 are read from their shadows, without an exit */
}

/* This exit follows the write of CR8, and comes before its debug trap. The trap must go first: the
 * entry that injects the interrupt would drop it. */
static enum exit_reason cr8_lowered(struct guest_exit *exit)
{
    u64 pending = vmcs_read(VMCS_GUEST_PENDING_DEBUG);

    if (!(pending & (PENDING_STEP | PENDING_BREAKPOINT)))
        return EXIT_WINDOW;
    vmcs_write(VMCS_GUEST_PENDING_DEBUG, 0);
    exit->address = pending & DR6_CAUSES;
    return EXIT_DEBUG;
}

static NOINLINE enum exit_reason other_exit(struct guest_cpu *cpu, u32 code)
{
    struct guest_exit *exit = &cpu->exit;

    exit->length = instruction_length();
    if (code < COUNT_OF(plain_reasons) && plain_reasons[code])
        return plain_reasons[code];
    if (code >= VMX_EXIT_VMCLEAR && code <= VMX_EXIT_VMXON)
        return EXIT_UNDEFINED;

    u64 qualification = vmcs_read(VMCS_EXIT_QUALIFICATION);

    switch (code) {
    case VMX_EXIT_IO:
        exit->io.port = (u16)(qualification >> IO_PORT_SHIFT);
        exit->io.size = (qualification & IO_SIZE) + 1;
        exit->io.in = qualification & IO_IN;
        exit->io.string = qualification & IO_STRING;
        return EXIT_IO;
    case VMX_EXIT_EPT_VIOLATION:
        undo_iret(cpu, qualification);
        exit->length = 0;
        exit->address = vmcs_read(VMCS_GUEST_PHYSICAL_ADDRESS);
        exit->error_code = qualification & EPT_WRITE   ? PF_WRITE
                           : qualification & EPT_FETCH ? PF_FETCH
                                                       : 0;
        return EXIT_NESTED_FAULT;
    case VMX_EXIT_TASK_SWITCH:
        exit->task.selector = (u16)qualification;
        exit->task.cause = qualification >> TASK_CAUSE_SHIFT & 3;
        return EXIT_TASK_SWITCH;
    case VMX_EXIT_TPR_BELOW_THRESHOLD:
        return cr8_lowered(exit);
    default:
        exit->address = code;
        return EXIT_UNKNOWN;
    }
}

/* Shadow paging's three exits come first. */
enum exit_reason vmx_decode_exit(struct guest_cpu *cpu)
{
    u32 code = vmcs_read(VMCS_EXIT_REASON) & BASIC_REASON;

    if (code == VMX_EXIT_EXCEPTION)
        return exception(cpu);
    if (code == VMX_EXIT_CR_ACCESS)
        return cr_access(&cpu->exit);
    if (code != VMX_EXIT_INVLPG)
        return other_exit(cpu, code);
    cpu->exit.address = vmcs_read(VMCS_EXIT_QUALIFICATION);
    cpu->exit.length = instruction_length();
    return EXIT_INVLPG;
}
