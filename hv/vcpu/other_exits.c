/* The exits that are the same in both paging modes. */
#include "host/panic.h"
#include "vcpu/cpuid.h"
#include "vcpu/fpu.h"
#include "vcpu/handlers.h"
#include "vcpu/instruction.h"

#define HYPERCALL_UNHALT 5 /* KVM's number; RCX is an APIC ID */
#define HYPERCALL_FAILED UINT64_MAX
#define LEAF_REGION      0x40000052U /* of CPUID; subleaf 1 begins a region of interest, 0 ends it */

static u64 read_edx_eax(const struct vcpu *vcpu)
{
    return vcpu->cpu.registers.gpr[RDX] << 32 | (u32)vcpu->cpu.registers.gpr[RAX];
}

void handle_host_event(struct vcpu *vcpu)
{
    (void)vcpu;
    core_poll();
}

/* The run loop asks again for those that are still needed. */
void handle_window(struct vcpu *vcpu)
{
    vcpu->cpu.windows = vcpu->cpu.cr8_window = 0;
    vendor.load_windows(&vcpu->cpu);
}

void handle_io(struct vcpu *vcpu)
{
    u16 port = vcpu->cpu.exit.io.port;
    unsigned size = vcpu->cpu.exit.io.size;
    u64 *rax = &vcpu->cpu.registers.gpr[RAX];
    u64 mask = BIT(8 * size) - 1;

    if (vcpu->cpu.exit.io.string) {
        instruction_emulate(vcpu, emul_string_io);
    } else if (vcpu->cpu.exit.io.in) {
        *rax = (size == 4 ? 0 : *rax & ~mask) | (board_port_read(vcpu->board, port, size) & mask);
        instruction_skip_port(vcpu, port, size);
    } else if (board_port_write(vcpu->board, port, size, *rax & mask)) {
        instruction_skip_port(vcpu, port, size);
    }
}

void handle_msr_read(struct vcpu *vcpu)
{
    u64 *gpr = vcpu->cpu.registers.gpr;
    u64 value;

    if (!instruction_identify(vcpu, OP_RDMSR))
        return;

    bool exists = msr_read(vcpu, (u32)gpr[RCX], &value);

    if (exists) {
        gpr[RAX] = (u32)value;
        gpr[RDX] = value >> 32;
    }
    instruction_skip_or_fault(vcpu, exists);
}

void handle_msr_write(struct vcpu *vcpu)
{
    if (instruction_identify(vcpu, OP_WRMSR))
        instruction_skip_or_fault(
            vcpu, msr_write(vcpu, (u32)vcpu->cpu.registers.gpr[RCX], read_edx_eax(vcpu)));
}

void handle_cpuid(struct vcpu *vcpu)
{
    u64 *gpr = vcpu->cpu.registers.gpr;

    if (!instruction_identify(vcpu, OP_CPUID))
        return;
    if ((u32)gpr[RAX] == LEAF_REGION && (u32)gpr[RCX] <= 1)
        vcpu->group->ops->marked(vcpu->group, (u32)gpr[RCX]);

    struct cpuid result = cpuid_for_guest(vcpu, (u32)gpr[RAX], (u32)gpr[RCX]);

    gpr[RAX] = result.eax;
    gpr[RBX] = result.ebx;
    gpr[RCX] = result.ecx;
    gpr[RDX] = result.edx;
    instruction_skip(vcpu);
}

void handle_hlt(struct vcpu *vcpu)
{
    if (!instruction_identify(vcpu, OP_HLT))
        return;
    instruction_skip(vcpu);
    vcpu_request(vcpu, VCPU_HALTED);
}

void handle_xsetbv(struct vcpu *vcpu)
{
    if (!instruction_identify(vcpu, OP_XSETBV))
        return;
    if (!(vcpu_paging(vcpu)->cr4 & CR4_OSXSAVE))
        event_raise(vcpu, VECTOR_UD, 0);
    else
        instruction_skip_or_fault(vcpu, vendor.mode(&vcpu->cpu).cpl == 0 &&
                                            !(u32)vcpu->cpu.registers.gpr[RCX] &&
                                            fpu_write_xcr0(read_edx_eax(vcpu)));
}

/* Makes sure of `exit.length` for an exit that either of two instructions causes. */
static bool identify_either(struct vcpu *vcpu, enum operation one, enum operation other)
{
    return instruction_identify(vcpu, one) ||
           (vcpu->cpu.exit.length && vcpu->emul.instruction->operation == other);
}

static u64 hypercall(struct vcpu *vcpu)
{
    const u64 *gpr = vcpu->cpu.registers.gpr;
    bool wide = vcpu_in_64_bit_mode(vcpu);
    u64 mask = wide ? UINT64_MAX : UINT32_MAX;
    gpa_t address = GPA(wide ? gpr[RBX] : gpr[RDX] << 32 | (u32)gpr[RBX]);

    if ((gpr[RAX] & mask) == HYPERCALL_FAULT_COUNTER &&
        sampler_set_fault_counter(&vcpu->sampler, address, gpr[RCX] & mask))
        return 0;
    if ((gpr[RAX] & mask) == HYPERCALL_UNHALT && (u32)gpr[RCX] < vcpu->group->count) {
        board_send_unhalt(vcpu->group->board, (u32)gpr[RCX]);
        return 0;
    }
    return HYPERCALL_FAILED & mask;
}

void handle_hypercall(struct vcpu *vcpu)
{
    if (vendor.mode(&vcpu->cpu).cpl) {
        event_raise(vcpu, VECTOR_UD, 0);
    } else if (identify_either(vcpu, OP_VMCALL, OP_VMMCALL)) {
        vcpu->cpu.registers.gpr[RAX] = hypercall(vcpu);
        instruction_skip(vcpu);
    }
}

/* Guest memory is always cached and no real device reads it, so there is nothing to do. */
void handle_cache_flush(struct vcpu *vcpu)
{
    if (identify_either(vcpu, OP_INVD, OP_WBINVD))
        instruction_skip(vcpu);
}

void handle_icebp(struct vcpu *vcpu)
{
    if (!instruction_identify(vcpu, OP_INT1))
        return;
    instruction_skip(vcpu);
    event_raise_debug(vcpu, 0);
}

void handle_undefined(struct vcpu *vcpu)
{
    event_raise(vcpu, VECTOR_UD, 0);
}

void handle_debug(struct vcpu *vcpu)
{
    event_raise_debug(vcpu, vcpu->cpu.exit.address);
}

void handle_exception(struct vcpu *vcpu)
{
    event_raise(vcpu, vcpu->cpu.exit.number, vcpu->cpu.exit.error_code);
}

void handle_triple_fault(struct vcpu *vcpu)
{
    vcpu_crash(vcpu, "triple fault");
}

/* It is the machine that has failed, and the damage may lie in any VM or in the hypervisor. */
void handle_machine_check(struct vcpu *vcpu)
{
    panic("machine check on core %u, in vm %s; see the machine's hardware log", vcpu->core,
          vcpu->group->name);
}

void handle_entry_failed(struct vcpu *vcpu)
{
    char text[CRASH_DETAIL_SIZE];

    vendor.explain_failure(&vcpu->cpu, text, sizeof(text));
    vcpu_crash(vcpu, "VM entry failed: %s", text);
}

void handle_unknown(struct vcpu *vcpu)
{
    if (vcpu->cpu.exit.problem)
        vcpu_crash(vcpu, "%s", vcpu->cpu.exit.problem);
    else
        vcpu_crash(vcpu, "unexpected %s exit 0x%lx", vendor.name, vcpu->cpu.exit.address);
}
