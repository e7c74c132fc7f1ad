/* One round trip through an AMD-V guest, and its exit in vendor-neutral terms. */
#include "svm/svm.h"

#define CR_INFO_IS_MOV BIT(63)
#define CR_INFO_GPR    0xfU

#define IO_INFO_IN         BIT(0)
#define IO_INFO_STRING     BIT(2)
#define IO_INFO_SIZE_SHIFT 4
#define IO_INFO_PORT_SHIFT 16

#define TASK_INFO_IRET BIT(36)
#define TASK_INFO_JMP  BIT(38)

/* Exits that need nothing more than the instruction's length. A gap reads as EXIT_PAGE_FAULT, which
 * is never one of them. */
static const u8 plain_reasons[SVM_EXIT_INVPCID + 1] = {
    [SVM_EXIT_INTR] = EXIT_INTERRUPT,
    [SVM_EXIT_NMI] = EXIT_HOST_NMI,
    [SVM_EXIT_VINTR] = EXIT_WINDOW,
    [SVM_EXIT_IRET] = EXIT_WINDOW,
    [SVM_EXIT_CPUID] = EXIT_CPUID,
    [SVM_EXIT_HLT] = EXIT_HLT,
    [SVM_EXIT_XSETBV] = EXIT_XSETBV,
    [SVM_EXIT_VMMCALL] = EXIT_HYPERCALL,
    [SVM_EXIT_INVD] = EXIT_CACHE_FLUSH,
    [SVM_EXIT_WBINVD] = EXIT_CACHE_FLUSH,
    [SVM_EXIT_ICEBP] = EXIT_ICEBP,
    [SVM_EXIT_RDPMC] = EXIT_RDPMC,
    [SVM_EXIT_INVPCID] = EXIT_INVPCID,
    [SVM_EXIT_SHUTDOWN] = EXIT_TRIPLE_FAULT,
    [SVM_EXIT_EXCEPTION + VECTOR_MC] = EXIT_MACHINE_CHECK,
    [SVM_EXIT_RSM] = EXIT_UNDEFINED,
    [SVM_EXIT_INVLPGA] = EXIT_UNDEFINED,
    [SVM_EXIT_VMRUN] = EXIT_UNDEFINED,
    [SVM_EXIT_VMLOAD] = EXIT_UNDEFINED,
    [SVM_EXIT_VMSAVE] = EXIT_UNDEFINED,
    [SVM_EXIT_STGI] = EXIT_UNDEFINED,
    [SVM_EXIT_CLGI] = EXIT_UNDEFINED,
    [SVM_EXIT_SKINIT] = EXIT_UNDEFINED,
    [SVM_EXIT_MONITOR] = EXIT_UNDEFINED,
    [SVM_EXIT_MWAIT] = EXIT_UNDEFINED,
    [SVM_EXIT_RDPRU] = EXIT_UNDEFINED,
};

/* Without flush-by-ASID, an unused ASID does for a flushed one, and spares the host's entries. */
static void flush_guest(struct vmcb *vmcb, bool global_too)
{
    if (!svm_features.flush_by_asid) {
        if (unlikely(++vmcb->asid == svm_features.asids)) {
            vmcb->asid = 1;
            vmcb->tlb_control = TLB_FLUSH_EVERY_ASID;
        }
        vmcb->clean &= ~CLEAN_ASID;
    } else if (vmcb->tlb_control != TLB_FLUSH_EVERY_ASID) {
        vmcb->tlb_control = global_too ? TLB_FLUSH_GUEST : TLB_FLUSH_GUEST_NON_GLOBAL;
    }
}

static ALWAYS_INLINE void do_duties(struct guest_cpu *cpu, struct vmcb *vmcb, unsigned duties)
{
    bool global_too = duties & (MMU_FLUSH_ALL | MMU_FLUSH_NESTED);

    if (duties & MMU_LOAD_CR3) {
        vmcb->cr3 = cpu->mmu->hardware.cr3;
        vmcb->clean &= ~CLEAN_CONTROL;
    }
    if (duties & (MMU_FLUSH_ALL | MMU_FLUSH_NESTED | MMU_FLUSH_NON_GLOBAL))
        flush_guest(vmcb, global_too);
    for (unsigned i = 0; duties & MMU_FLUSH_PAGES && !global_too && i < cpu->mmu->flush_pages; i++)
        svm_invlpga(cpu->mmu->flush_page[i].addr, vmcb->asid);
}

static u8 length_of(const struct vmcb *vmcb)
{
    u32 length = vmcb->next_rip - vmcb->rip;

    return svm_features.next_rip && length <= INSTRUCTION_MAX ? length : 0;
}

static ALWAYS_INLINE enum exit_reason mov_cr(struct guest_exit *exit, const struct vmcb *vmcb,
                                             enum exit_reason reason)
{
    exit->length = 0;
    if (svm_features.decode_assists && vmcb->exit_info1 & CR_INFO_IS_MOV) {
        exit->length = length_of(vmcb);
        exit->gpr = vmcb->exit_info1 & CR_INFO_GPR;
    }
    return reason;
}

static enum exit_reason other_cr(struct guest_exit *exit, const struct vmcb *vmcb, u32 code)
{
    bool write = code >= SVM_EXIT_CR_WRITE;

    exit->number = code % SVM_EXIT_CR_WRITE;
    if (exit->number == 8)
        return mov_cr(exit, vmcb, write ? EXIT_CR8_WRITE : EXIT_CR8_READ);
    if (exit->number == 3)
        return mov_cr(exit, vmcb, EXIT_CR3_READ);
    return mov_cr(exit, vmcb, write ? EXIT_CR_WRITE : EXIT_CR_READ);
}

static enum exit_reason io(struct guest_exit *exit, const struct vmcb *vmcb)
{
    exit->length = vmcb->exit_info2 - vmcb->rip;
    exit->io.port = vmcb->exit_info1 >> IO_INFO_PORT_SHIFT;
    exit->io.size = vmcb->exit_info1 >> IO_INFO_SIZE_SHIFT & 7;
    exit->io.in = vmcb->exit_info1 & IO_INFO_IN;
    exit->io.string = vmcb->exit_info1 & IO_INFO_STRING;
    return EXIT_IO;
}

static enum exit_reason task_switch(struct guest_exit *exit, const struct vmcb *vmcb)
{
    exit->length = 0;
    exit->task.selector = (u16)vmcb->exit_info1;
    if (vmcb->exit_info2 & TASK_INFO_IRET)
        exit->task.cause = TASK_IRET;
    else if (vmcb->exit_info2 & TASK_INFO_JMP)
        exit->task.cause = TASK_JMP;
    else
        exit->task.cause = vmcb->exit_event.info & EVENT_VALID ? TASK_GATE : TASK_CALL;
    return EXIT_TASK_SWITCH;
}

static enum exit_reason exception(struct guest_exit *exit, const struct vmcb *vmcb, u32 code)
{
    exit->number = code - SVM_EXIT_EXCEPTION;
    exit->error_code = vmcb->exit_info1;
    exit->address = 0; /* the processor has updated DR6 */
    return exit->number == VECTOR_DB ? EXIT_DEBUG : EXIT_EXCEPTION;
}

static NOINLINE enum exit_reason other_exit(struct guest_exit *exit, const struct vmcb *vmcb,
                                            u32 code)
{
    exit->length = length_of(vmcb);
    if (code < COUNT_OF(plain_reasons) && plain_reasons[code])
        return plain_reasons[code];
    if (code < 2 * SVM_EXIT_CR_WRITE)
        return other_cr(exit, vmcb, code);
    if (code - SVM_EXIT_EXCEPTION < 32)
        return exception(exit, vmcb, code);

    switch ((enum svm_exit)code) {
    case SVM_EXIT_IO:
        return io(exit, vmcb);
    case SVM_EXIT_MSR:
        return vmcb->exit_info1 ? EXIT_MSR_WRITE : EXIT_MSR_READ;
    case SVM_EXIT_NESTED_FAULT:
        exit->address = vmcb->exit_info2;
        exit->error_code = vmcb->exit_info1 & (PF_WRITE | PF_FETCH);
        return EXIT_NESTED_FAULT;
    case SVM_EXIT_TASK_SWITCH:
        return task_switch(exit, vmcb);
    case SVM_EXIT_INVALID:
        return EXIT_ENTRY_FAILED;
    default:
        exit->address = code;
        return EXIT_UNKNOWN;
    }
}

/* Shadow paging's three exits come first. */
static ALWAYS_INLINE enum exit_reason decode_exit(struct guest_exit *exit, const struct vmcb *vmcb)
{
    u32 code = vmcb->exit_code;

    if (code == SVM_EXIT_EXCEPTION + VECTOR_PF) {
        exit->address = vmcb->exit_info2;
        exit->error_code = svm_quirk_fault_code(vmcb->exit_info1);
        return EXIT_PAGE_FAULT;
    }
    if (code == SVM_EXIT_CR_WRITE + 3)
        return mov_cr(exit, vmcb, EXIT_CR3_WRITE);
    if (code == SVM_EXIT_INVLPG) {
        exit->address = vmcb->exit_info1;
        exit->length = svm_features.decode_assists ? length_of(vmcb) : 0;
        return EXIT_INVLPG;
    }
    return other_exit(exit, vmcb, code);
}

static NOINLINE void store_cr8(struct guest_cpu *cpu, struct svm_cpu *svm)
{
    svm->cr8 = svm->vmcb.interrupt_control & V_TPR;
    *cpu->task_priority = svm->cr8 << 4;
}

enum exit_reason svm_run(struct guest_cpu *cpu, unsigned duties)
{
    struct svm_cpu *svm = svm_of(cpu);
    struct vmcb *vmcb = &svm->vmcb;
    struct registers *registers = &cpu->registers;

    if (duties)
        do_duties(cpu, vmcb, duties);
    vmcb->rax = registers->gpr[RAX];
    vmcb->rsp = registers->gpr[RSP];
    vmcb->rip = registers->rip;
    vmcb->rflags = registers->rflags;
    vmcb->event = cpu->event;
    if (unlikely(svm_has_events(cpu, svm)))
        svm_events_before(cpu);
    if (unlikely(!(vmcb->efer & EFER_LMA)))
        svm_quirk_clean_pdptes(vmcb);

    u64 cr3 = vmcb->cr3;

    svm->enter(registers, vmcb);

    vmcb->clean = svm_features.clean_bits;
    vmcb->tlb_control = TLB_KEEP;
    registers->gpr[RAX] = vmcb->rax;
    registers->gpr[RSP] = vmcb->rsp;
    registers->rip = vmcb->rip;
    registers->rflags = vmcb->rflags;
    cpu->event.info = 0;
    if (unlikely((u8)vmcb->interrupt_control != svm->cr8))
        store_cr8(cpu, svm);

    enum exit_reason reason = decode_exit(&cpu->exit, vmcb);

    if (unlikely(vmcb->cr3 != cr3) && !vmcb->nested_enable && reason != EXIT_ENTRY_FAILED)
        return svm_quirk_unseen_task_switch(&cpu->exit);
    if (unlikely(svm->tracks_events | (u32)vmcb->interrupt_shadow |
                 (vmcb->exit_event.info & EVENT_VALID)))
        return svm_events_after(cpu, reason);
    return reason;
}
