/* The privileged instructions of translated code. Most go to the handlers of their exits. */
#include "vcpu/instruction.h"

#define CONTROL_REGISTERS (BIT(0) | BIT(3) | BIT(4) | BIT(8))

static bool is_passed_through(u32 msr)
{
    for (unsigned i = 0; i < guest_features.passthrough_count; i++)
        if (guest_features.passthrough[i] == msr)
            return true;
    return false;
}

static enum exit_reason describe_io(struct vcpu *vcpu, const struct instruction *instruction)
{
    struct guest_exit *exit = &vcpu->cpu.exit;
    bool fixed =
        instruction->destination == OPERAND_IMMEDIATE || instruction->source == OPERAND_IMMEDIATE;

    exit->io.port = fixed ? (u8)instruction->immediate : (u16)vcpu->cpu.registers.gpr[RDX];
    exit->io.size = instruction->size;
    exit->io.in = instruction->operation == OP_IN;
    exit->io.string = instruction->operation == OP_INS || instruction->operation == OP_OUTS;
    return EXIT_IO;
}

static enum exit_reason describe_mov(struct guest_exit *exit, const struct instruction *instruction)
{
    bool writes = instruction->operation == OP_MOV_TO_CR;

    exit->number = instruction->number;
    exit->gpr = writes ? instruction->source : instruction->destination;
    if (instruction->lock || !((CONTROL_REGISTERS | (writes ? 0 : BIT(2))) & BIT(exit->number)))
        return EXIT_UNKNOWN;
    if (exit->number == 3)
        return writes ? EXIT_CR3_WRITE : EXIT_CR3_READ;
    if (exit->number == 8)
        return writes ? EXIT_CR8_WRITE : EXIT_CR8_READ;
    return writes ? EXIT_CR_WRITE : EXIT_CR_READ;
}

enum exit_reason call_out_as_exit(struct vcpu *vcpu)
{
    const struct instruction *instruction = vcpu->emul.instruction;

    vcpu->cpu.exit.length = instruction->length;
    switch (instruction->operation) {
    case OP_IN:
    case OP_OUT:
    case OP_INS:
    case OP_OUTS:
        return describe_io(vcpu, instruction);
    case OP_MOV_TO_CR:
    case OP_MOV_FROM_CR:
        return describe_mov(&vcpu->cpu.exit, instruction);
    case OP_INVLPG:
        vcpu->cpu.exit.address = emul_operand_address(&vcpu->emul).addr;
        return EXIT_INVLPG;
    case OP_RDMSR:
    case OP_WRMSR:
        if (is_passed_through((u32)vcpu->cpu.registers.gpr[RCX]))
            return EXIT_UNKNOWN;
        return instruction->operation == OP_RDMSR ? EXIT_MSR_READ : EXIT_MSR_WRITE;
    case OP_INVPCID:
        return EXIT_INVPCID;
    case OP_CPUID:
        return EXIT_CPUID;
    case OP_HLT:
        return EXIT_HLT;
    default:
        return EXIT_UNKNOWN;
    }
}

static void read_tsc(struct vcpu *vcpu, bool with_number)
{
    u64 *gpr = vcpu->cpu.registers.gpr;

    if (with_number) /* RDTSCP waits for what came before */
        __asm__ volatile("rdtscp" : "=c"(gpr[RCX]) : : "rax", "rdx");

    u64 tsc = vcpu_tsc(vcpu);

    gpr[RAX] = (u32)tsc;
    gpr[RDX] = tsc >> 32;
    emul_skip(&vcpu->emul);
}

bool call_out_execute(struct vcpu *vcpu)
{
    enum operation operation = vcpu->emul.instruction->operation;
    bool opens = operation == OP_STI && !(vcpu->cpu.registers.rflags & RFLAGS_IF);

    if (operation == OP_RDTSC || (operation == OP_RDTSCP && guest_features.tsc_aux))
        read_tsc(vcpu, operation == OP_RDTSCP);
    else if (!emul_execute_system(&vcpu->emul))
        return false;
    vcpu_count_instructions(vcpu, 1);
    vcpu->cpu.blocking = (vcpu->cpu.blocking & ~INTERRUPT_SHADOW) | (opens ? BLOCKED_BY_STI : 0);
    return true;
}
