/* One round trip through a VT-x guest: flushes, entry, and the state that every exit brings. */
#include "vmx/vmx.h"

#define BLOCKING_BITS (INTERRUPT_SHADOW | BLOCKED_BY_NMI)

/* A kind of INVVPID that the processor lacks gives way to a wider one. */
static ALWAYS_INLINE void flush_linear(const struct mmu_cpu *mmu, unsigned duties)
{
    u64 has = vmx_capabilities.ept;

    if (duties & MMU_FLUSH_ALL ||
        (duties & MMU_FLUSH_NON_GLOBAL && !(has & HAS_INVVPID(INVVPID_NON_GLOBAL))) ||
        (duties & MMU_FLUSH_PAGES && !(has & HAS_INVVPID(INVVPID_ADDRESS)))) {
        invvpid(has & HAS_INVVPID(INVVPID_CONTEXT) ? INVVPID_CONTEXT : INVVPID_ALL, GUEST_VPID, 0);
        return;
    }
    if (duties & MMU_FLUSH_NON_GLOBAL)
        invvpid(INVVPID_NON_GLOBAL, GUEST_VPID, 0);
    for (unsigned i = 0; duties & MMU_FLUSH_PAGES && i < mmu->flush_pages; i++)
        invvpid(INVVPID_ADDRESS, GUEST_VPID, mmu->flush_page[i].addr);
}

static ALWAYS_INLINE void do_duties(struct guest_cpu *cpu, unsigned duties)
{
    if (duties & MMU_LOAD_CR3)
        vmcs_write(VMCS_GUEST_CR3, cpu->mmu->hardware.cr3);
    if (duties & MMU_FLUSH_NESTED)
        invept(vmx_capabilities.ept & HAS_INVEPT(INVEPT_CONTEXT) ? INVEPT_CONTEXT : INVEPT_ALL,
               vmx_of(cpu)->ept_pointer);
    if (likely(vmx_capabilities.base[SECONDARY] & SECONDARY_VPID))
        flush_linear(cpu->mmu, duties);
}

/* A load of SS leaves its single-step trap pending. If TF was only borrowed, the trap goes with it:
 * an entry would fail on it, or hand it to the guest. */
static ALWAYS_INLINE void load_flags(u64 old, u64 flags)
{
    vmcs_write(VMCS_GUEST_RFLAGS, flags);
    if (unlikely(old & ~flags & RFLAGS_TF))
        vmcs_write(VMCS_GUEST_PENDING_DEBUG, vmcs_read(VMCS_GUEST_PENDING_DEBUG) & ~PENDING_STEP);
}

static ALWAYS_INLINE void load_guest(const struct guest_cpu *cpu, const struct vmx_cpu *vmx)
{
    const struct registers *registers = &cpu->registers;

    if (registers->rip != vmx->rip)
        vmcs_write(VMCS_GUEST_RIP, registers->rip);
    if (registers->gpr[RSP] != vmx->rsp)
        vmcs_write(VMCS_GUEST_RSP, registers->gpr[RSP]);
    if (registers->rflags != vmx->rflags)
        load_flags(vmx->rflags, registers->rflags);
    if (cpu->blocking != vmx->blocking)
        vmcs_write(VMCS_GUEST_INTERRUPTIBILITY, cpu->blocking);
    if (cpu->event.info) { /* every exit clears the field again */
        vmcs_write(VMCS_ENTRY_EVENT, cpu->event.info);
        if (cpu->event.info & EVENT_ERROR_CODE)
            vmcs_write(VMCS_ENTRY_ERROR_CODE, cpu->event.error_code);
        else if (unlikely(cpu->event.info & EVENT_SOFTWARE))
            vmcs_write(VMCS_ENTRY_INSTRUCTION_LENGTH, cpu->event.error_code);
    }
}

static ALWAYS_INLINE void store_guest(struct guest_cpu *cpu, struct vmx_cpu *vmx)
{
    struct registers *registers = &cpu->registers;

    registers->rip = vmx->rip = vmcs_read(VMCS_GUEST_RIP);
    registers->gpr[RSP] = vmx->rsp = vmcs_read(VMCS_GUEST_RSP);
    registers->rflags = vmx->rflags = vmcs_read(VMCS_GUEST_RFLAGS);
    vmx->blocking = (unsigned)vmcs_read(VMCS_GUEST_INTERRUPTIBILITY);
    cpu->blocking = vmx->blocking & BLOCKING_BITS;
    cpu->event.info = (u32)vmcs_read(VMCS_VECTORING_EVENT);
}

/* The exit came while an event was being delivered, which must be delivered again. An INT n
 * runs again instead. If it began while the window was open, it was in a shadow, which must last.
 */
static NOINLINE void keep_interrupted_event(struct guest_cpu *cpu, enum exit_reason reason)
{
    cpu->event.error_code = (u32)vmcs_read(VMCS_VECTORING_ERROR_CODE);
    if (reason != EXIT_TASK_SWITCH)
        cpu->event = event_interrupted(cpu->event.info, cpu->event.error_code);
    if ((cpu->event.info & EVENT_TYPE) == EVENT_NMI)
        cpu->blocking &= ~BLOCKED_BY_NMI;
    if (cpu->event.info)
        cpu->blocking &= ~INTERRUPT_SHADOW;
    else if (cpu->windows & WINDOW_INTERRUPT && !(cpu->blocking & INTERRUPT_SHADOW) &&
             (cpu->registers.rflags & (RFLAGS_IF | RFLAGS_TF)) == RFLAGS_IF)
        cpu->blocking |= BLOCKED_BY_STI;
}

enum exit_reason vmx_run(struct guest_cpu *cpu, unsigned duties)
{
    struct vmx_cpu *vmx = vmx_of(cpu);

    if (duties)
        do_duties(cpu, duties);
    load_guest(cpu, vmx);
    if (unlikely(!vmx->enter(&cpu->registers, &vmx->host_rsp, vmx->launched))) {
        vmx->refused = true;
        return EXIT_ENTRY_FAILED;
    }
    vmx->launched = true;
    store_guest(cpu, vmx);

    enum exit_reason reason = vmx_decode_exit(cpu);

    if (unlikely(cpu->event.info & EVENT_VALID))
        keep_interrupted_event(cpu, reason);
    else
        cpu->event.info = 0;
    return reason;
}
