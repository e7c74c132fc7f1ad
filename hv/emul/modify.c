/* Read-modify-write instructions. With LOCK, the write is a compare-and-exchange against what was
 * read; if another vCPU got in between, nothing changes and the guest tries again. */
#include "emul/alu.h"
#include "emul/execute.h"

struct target {
    struct access access; /* if it is memory */
    u64 value;
};

/* A bit number in a register reaches beyond the operand, in either direction. */
static u64 target_offset(const struct emul *emul)
{
    const struct instruction *instruction = emul->instruction;
    u64 offset = operand_offset(emul);

    if (alu_tests_bit(instruction->operation) && instruction->source < GPRS) {
        s64 bit = (s64)sign_extend(emul->registers->gpr[instruction->source], instruction->size);

        offset += align_down((u64)(bit >> 3), instruction->size);
        offset &= size_mask(instruction->address_size);
    }
    return offset;
}

static enum emul_result open_memory(struct emul *emul, unsigned kind, struct access *access)
{
    const struct instruction *instruction = emul->instruction;

    EMUL_TRY(access_open(emul, instruction->segment, target_offset(emul), instruction->size, kind,
                         access));
    return !instruction->lock || access_can_lock(access) ? EMUL_DONE : EMUL_UNSUPPORTED;
}

static enum emul_result read_target(struct emul *emul, unsigned kind, struct target *target)
{
    const struct instruction *instruction = emul->instruction;

    if (instruction->destination != OPERAND_MEMORY) {
        target->value = register_read(emul, instruction->destination, instruction->size);
        return EMUL_DONE;
    }
    EMUL_TRY(open_memory(emul, kind, &target->access));
    target->value = access_load(emul, &target->access);
    return EMUL_DONE;
}

static enum emul_result write_target(struct emul *emul, struct target *target, u64 value)
{
    const struct instruction *instruction = emul->instruction;

    if (instruction->destination != OPERAND_MEMORY)
        register_write(emul, instruction->destination, instruction->size, value);
    else if (!instruction->lock)
        access_write(emul, &target->access, &value);
    else if (!access_replace(emul, &target->access, &target->value, &value))
        return EMUL_AGAIN;
    return EMUL_DONE;
}

enum emul_result execute_alu(struct emul *emul)
{
    const struct instruction *instruction = emul->instruction;
    bool writes = !alu_only_compares(instruction->operation);
    u64 rflags = emul->registers->rflags, source = 0;
    struct target target;

    EMUL_TRY(read_target(emul, writes ? PF_WRITE : ACCESS_READ, &target));
    if (instruction->source == instruction->destination)
        source = target.value;
    else
        EMUL_TRY(operand_load(emul, &source));

    u64 value =
        alu_compute(instruction->operation, instruction->size, target.value, source, &rflags);

    if (writes)
        EMUL_TRY(write_target(emul, &target, value));
    emul->registers->rflags = rflags;
    return EMUL_DONE;
}

static u64 source_register(const struct emul *emul)
{
    return register_read(emul, emul->instruction->source, emul->instruction->size);
}

/* Stores `value`, and gives what it replaces to the source unless that is the same register. */
static enum emul_result exchange(struct emul *emul, struct target *target, u64 value)
{
    const struct instruction *instruction = emul->instruction;

    EMUL_TRY(write_target(emul, target, value));
    if (instruction->source != instruction->destination)
        register_write(emul, instruction->source, instruction->size, target->value);
    return EMUL_DONE;
}

enum emul_result execute_xchg(struct emul *emul)
{
    struct target target;

    EMUL_TRY(read_target(emul, PF_WRITE, &target));
    return exchange(emul, &target, source_register(emul));
}

enum emul_result execute_xadd(struct emul *emul)
{
    u64 rflags = emul->registers->rflags;
    struct target target;

    EMUL_TRY(read_target(emul, PF_WRITE, &target));

    u64 sum =
        alu_compute(OP_ADD, emul->instruction->size, target.value, source_register(emul), &rflags);

    EMUL_TRY(exchange(emul, &target, sum));
    emul->registers->rflags = rflags;
    return EMUL_DONE;
}

/* When the comparison fails, memory is still written, with its old value. A register is not. */
enum emul_result execute_cmpxchg(struct emul *emul)
{
    const struct instruction *instruction = emul->instruction;
    u64 rflags = emul->registers->rflags;
    struct target target;

    EMUL_TRY(read_target(emul, PF_WRITE, &target));
    alu_compute(OP_CMP, instruction->size, emul->registers->gpr[RAX], target.value, &rflags);
    if (rflags & RFLAGS_ZF) {
        EMUL_TRY(write_target(emul, &target, source_register(emul)));
    } else {
        if (instruction->destination == OPERAND_MEMORY)
            EMUL_TRY(write_target(emul, &target, target.value));
        register_write(emul, RAX, instruction->size, target.value);
    }
    emul->registers->rflags = rflags;
    return EMUL_DONE;
}

static unsigned __int128 register_pair(const struct emul *emul, enum gpr high, enum gpr low,
                                       unsigned half)
{
    return (unsigned __int128)register_read(emul, high, half) << 8 * half |
           register_read(emul, low, half);
}

/* CMPXCHG8B and CMPXCHG16B. */
enum emul_result execute_cmpxchg_pair(struct emul *emul)
{
    unsigned size = emul->instruction->size, half = size / 2;
    unsigned __int128 old = 0;
    struct access access;

    if (size == sizeof(old) && emul_operand_address(emul).addr % sizeof(old))
        return emul_raise(emul, VECTOR_GP, 0);
    EMUL_TRY(open_memory(emul, PF_WRITE, &access));
    access_read(emul, &access, &old);

    bool equal = old == register_pair(emul, RDX, RAX, half);
    unsigned __int128 value = equal ? register_pair(emul, RCX, RBX, half) : old;

    if (!emul->instruction->lock)
        access_write(emul, &access, &value);
    else if (!access_replace(emul, &access, &old, &value))
        return EMUL_AGAIN;
    if (equal) {
        emul->registers->rflags |= RFLAGS_ZF;
    } else {
        emul->registers->rflags &= ~RFLAGS_ZF;
        register_write(emul, RAX, half, (u64)old);
        register_write(emul, RDX, half, (u64)(old >> 8 * half));
    }
    return EMUL_DONE;
}
