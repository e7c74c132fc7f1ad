/* Executes a decoded instruction: moves, the stack and branches here, the rest by table. */
#include "emul/execute.h"

#include "emul/alu.h"

static bool condition_holds(const struct emul *emul)
{
    return alu_condition(emul->instruction->number, alu_flags_from(emul->registers->rflags));
}

static enum emul_result execute_nop(struct emul *emul)
{
    (void)emul;
    return EMUL_DONE;
}

static enum emul_result execute_mov(struct emul *emul)
{
    u64 value;

    EMUL_TRY(operand_load(emul, &value));
    if (emul->instruction->operation == OP_MOVSX)
        value = sign_extend(value, emul->instruction->source_size);
    return emul_write_destination(emul, value);
}

static enum emul_result execute_mov_from_segment(struct emul *emul)
{
    return emul_write_destination(emul, emul_segment(emul, emul->instruction->number)->selector);
}

static enum emul_result execute_lea(struct emul *emul)
{
    return emul_write_destination(emul, operand_offset(emul));
}

static enum emul_result execute_setcc(struct emul *emul)
{
    return emul_write_destination(emul, condition_holds(emul));
}

/* The source is read and the destination written whether or not the condition holds. */
static enum emul_result execute_cmovcc(struct emul *emul)
{
    u64 value;

    EMUL_TRY(operand_load(emul, &value));
    if (!condition_holds(emul))
        value = emul->registers->gpr[emul->instruction->destination];
    return emul_write_destination(emul, value);
}

static enum emul_result execute_push(struct emul *emul)
{
    u64 value;

    EMUL_TRY(operand_load(emul, &value));
    return stack_push(emul, emul->instruction->size, value);
}

/* Virtual-8086 mode has rules of its own, which are left to the processor. */
static enum emul_result execute_pushf(struct emul *emul)
{
    u64 flags = emul->registers->rflags;

    if (flags & RFLAGS_VM)
        return EMUL_UNSUPPORTED;
    return stack_push(emul, emul->instruction->size, flags & ~RFLAGS_RF);
}

/* A destination that involves RSP sees it already moved. */
static enum emul_result execute_pop(struct emul *emul)
{
    u64 value, rsp = emul->registers->gpr[RSP];

    EMUL_TRY(stack_peek(emul, RSP, emul->instruction->size, &value));
    stack_release(emul, RSP, emul->instruction->size);

    enum emul_result result = emul_write_destination(emul, value);

    if (result != EMUL_DONE)
        emul->registers->gpr[RSP] = rsp;
    return result;
}

static enum emul_result execute_leave(struct emul *emul)
{
    unsigned size = emul->instruction->size;
    u64 value;

    EMUL_TRY(stack_peek(emul, RBP, size, &value));
    stack_release(emul, RBP, size);
    register_write(emul, RBP, size, value);
    return EMUL_DONE;
}

static bool may_branch_to(struct emul *emul, u64 target)
{
    return emul->code_size == 8 ? is_canonical(target)
                                : target <= emul_segment(emul, SEG_CS)->limit;
}

/* Processors take a fault on the stack before one on the target. Intel's have by then stored the
 * return address, which stays behind just below the stack pointer. */
static enum emul_result refuse_call(struct emul *emul)
{
    u64 return_address = next_rip(emul);
    struct access slot;

    EMUL_TRY(stack_open_push(emul, emul->instruction->size, &slot));
    if (emul->ops->is_intel(emul))
        access_write(emul, &slot, &return_address);
    return emul_raise(emul, VECTOR_GP, 0);
}

/* JMP, Jcc and CALL. */
static enum emul_result execute_branch(struct emul *emul)
{
    const struct instruction *instruction = emul->instruction;
    u64 target;

    if (instruction->operation == OP_JCC && !condition_holds(emul)) {
        emul->registers->rip = next_rip(emul);
        return EMUL_DONE;
    }
    EMUL_TRY(operand_load(emul, &target));
    if (instruction->source == OPERAND_IMMEDIATE)
        target = (target + next_rip(emul)) & size_mask(instruction->size);
    if (!may_branch_to(emul, target))
        return instruction->operation == OP_CALL ? refuse_call(emul)
                                                 : emul_raise(emul, VECTOR_GP, 0);
    if (instruction->operation == OP_CALL)
        EMUL_TRY(stack_push(emul, instruction->size, next_rip(emul)));
    emul->registers->rip = target;
    return EMUL_DONE;
}

static enum emul_result execute_ret(struct emul *emul)
{
    const struct instruction *instruction = emul->instruction;
    u64 target;

    EMUL_TRY(stack_peek(emul, RSP, instruction->size, &target));
    if (!may_branch_to(emul, target))
        return emul_raise(emul, VECTOR_GP, 0);
    stack_release(emul, RSP, instruction->size + instruction->immediate);
    emul->registers->rip = target;
    return EMUL_DONE;
}

static enum emul_result (*const handlers[OPERATIONS])(struct emul *) = {
    [OP_ADD... OP_BTC] = execute_alu,
    [OP_MOV... OP_MOVSX] = execute_mov,
    [OP_MOV_FROM_SEGMENT] = execute_mov_from_segment,
    [OP_LEA] = execute_lea,
    [OP_SETCC] = execute_setcc,
    [OP_CMOVCC] = execute_cmovcc,
    [OP_NOP] = execute_nop,
    [OP_XCHG] = execute_xchg,
    [OP_XADD] = execute_xadd,
    [OP_CMPXCHG] = execute_cmpxchg,
    [OP_CMPXCHG_PAIR] = execute_cmpxchg_pair,
    [OP_PUSH] = execute_push,
    [OP_POP] = execute_pop,
    [OP_LEAVE] = execute_leave,
    [OP_JCC... OP_CALL] = execute_branch,
    [OP_RET] = execute_ret,
    [OP_MOVS... OP_LODS] = execute_string,
    [OP_PUSHF] = execute_pushf,
};

void emul_skip(struct emul *emul)
{
    emul->registers->rip = next_rip(emul);
    emul->registers->rflags &= ~RFLAGS_RF;
}

NOINLINE enum emul_result emul_execute(struct emul *emul)
{
    enum operation operation = emul->instruction->operation;

    if (unlikely(!handlers[operation]))
        return EMUL_UNSUPPORTED;
    EMUL_TRY(handlers[operation](emul));
    if (operation_branches(operation))
        emul->registers->rflags &= ~RFLAGS_RF;
    else
        emul_skip(emul);
    return EMUL_DONE;
}

/* Nearly every exit is for an aligned MOV from a register in 64-bit code, on which only paging
 * can fault. */
static bool is_plain_store(const struct emul *emul)
{
    const struct instruction *instruction = emul->instruction;

    return instruction->operation == OP_MOV && instruction->destination == OPERAND_MEMORY &&
           instruction->source < GPRS && instruction->segment < SEG_FS && emul->code_size == 8 &&
           !breakpoints_armed(emul);
}

enum emul_result emul_step(struct emul *emul)
{
    EMUL_TRY(emul_decode(emul));
    if (!is_plain_store(emul))
        return emul_execute(emul);

    u64 address = operand_offset(emul), size = emul->instruction->size;
    const u64 *value = &emul->registers->gpr[emul->instruction->source];
    struct translation page;

    if (unlikely(address & (size - 1) || !is_canonical(address)))
        return emul_execute(emul);
    EMUL_TRY(access_translate(emul, address, PF_WRITE | access_privilege(emul), &page));
    if (page.host)
        mmu_write_physical(emul->mmu, page.gpa, value, size);
    else
        emul->ops->write_mmio(emul, page.gpa, size, load_sized(value, size));
    emul_skip(emul);
    return EMUL_DONE;
}

enum emul_result emul_string_io(struct emul *emul)
{
    enum emul_result result = emul_decode(emul);

    if (result != EMUL_DONE)
        return result;
    if (emul->instruction->operation != OP_INS && emul->instruction->operation != OP_OUTS)
        return EMUL_AGAIN;
    EMUL_TRY(execute_string(emul));
    emul_skip(emul);
    return EMUL_DONE;
}
