#include "translator/handover.h"

#include "host/clock.h"
#include "vendor/vendor.h"

#define STEP_ROW_MAX 32
#define STEP_GAP_MAX 128
#define RECALL_NS    (200 * NS_PER_US)

#define CONTROL_REGISTERS (BIT(0) | BIT(3) | BIT(4) | BIT(8))

static bool is_passed_through(u32 msr)
{
    for (unsigned i = 0; i < guest_features.passthrough_count; i++)
        if (guest_features.passthrough[i] == msr)
            return true;
    return false;
}

static enum exit_reason describe_io(struct guest_exit *exit, const struct emul *emul)
{
    const struct instruction *instruction = emul->instruction;
    bool fixed =
        instruction->destination == OPERAND_IMMEDIATE || instruction->source == OPERAND_IMMEDIATE;

    exit->io.port = fixed ? (u8)instruction->immediate : (u16)emul->registers->gpr[RDX];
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

enum exit_reason handover_describe(struct guest_exit *exit, struct emul *emul)
{
    const struct instruction *instruction = emul->instruction;

    exit->length = instruction->length;
    switch (instruction->operation) {
    case OP_IN:
    case OP_OUT:
    case OP_INS:
    case OP_OUTS:
        return describe_io(exit, emul);
    case OP_MOV_TO_CR:
    case OP_MOV_FROM_CR:
        return describe_mov(exit, instruction);
    case OP_INVLPG:
        exit->address = emul_operand_address(emul).addr;
        return EXIT_INVLPG;
    case OP_RDMSR:
    case OP_WRMSR:
        if (is_passed_through((u32)emul->registers->gpr[RCX]))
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

/* A step would show in what these do, or would not end with them. */
static bool can_be_stepped(const struct instruction *instruction)
{
    enum operation operation = instruction->operation;

    return operation != OP_MOV_TO_DR && operation != OP_MOV_FROM_DR && operation != OP_SYSCALL &&
           operation != OP_SYSRET && operation != OP_PUSHF &&
           (operation < OP_INT || operation > OP_POPF) && !instruction->delays_traps;
}

/* Its interrupt has caused the exit, which is all that is wanted. */
static void recalled(struct timer *timer)
{
    (void)timer;
}

/* The instruction is decoded afresh, since another vCPU may have rewritten it meanwhile. */
bool handover_should_step(struct step_row *row, struct emul *emul)
{
    u64 now = emul->counters.cluster_instructions;

    row->length = now - row->last_at <= STEP_GAP_MAX ? row->length + 1 : 0;
    row->last_at = now;
    if (row->length < STEP_ROW_MAX &&
        (emul_decode(emul) != EMUL_DONE || can_be_stepped(emul->instruction)))
        return true;
    row->recall.expire = recalled;
    if (!row->recall.armed)
        timer_start(&row->recall, clock_now() + RECALL_NS);
    return false;
}
