/* Operands that are in memory or on the stack. */
#include "emul/operand.h"

#include "lib/string.h"

gva_t emul_operand_address(struct emul *emul)
{
    return GVA(access_linear_address(emul, emul->instruction->segment, operand_offset(emul)));
}

enum emul_result operand_load_memory(struct emul *emul, u64 *value)
{
    struct access access;

    EMUL_TRY(operand_open(emul, emul->instruction->source_size, ACCESS_READ, &access));
    *value = access_load(emul, &access);
    return EMUL_DONE;
}

enum emul_result emul_read_source(struct emul *emul, void *to)
{
    const struct instruction *instruction = emul->instruction;
    struct access access;

    if (instruction->source != OPERAND_MEMORY) {
        u64 value = register_read(emul, instruction->source, instruction->source_size);

        memcpy(to, &value, instruction->source_size);
        return EMUL_DONE;
    }
    EMUL_TRY(operand_open(emul, instruction->source_size, ACCESS_READ, &access));
    access_read(emul, &access, to);
    return EMUL_DONE;
}

enum emul_result emul_write_destination(struct emul *emul, u64 value)
{
    const struct instruction *instruction = emul->instruction;
    struct access access;

    if (instruction->destination != OPERAND_MEMORY) {
        register_write(emul, instruction->destination, instruction->size, value);
        return EMUL_DONE;
    }
    EMUL_TRY(operand_open(emul, instruction->size, PF_WRITE, &access));
    access_write(emul, &access, &value);
    return EMUL_DONE;
}

unsigned stack_width(struct emul *emul)
{
    if (emul->code_size == 8)
        return 8;
    return emul_segment(emul, SEG_SS)->attributes & SEGMENT_BIG ? 4 : 2;
}

enum emul_result stack_open_push(struct emul *emul, unsigned size, struct access *slot)
{
    u64 top = (emul->registers->gpr[RSP] - size) & size_mask(stack_width(emul));

    return access_open(emul, SEG_SS, top, size, PF_WRITE, slot);
}

enum emul_result stack_push(struct emul *emul, unsigned size, u64 value)
{
    struct access slot;

    EMUL_TRY(stack_open_push(emul, size, &slot));
    access_write(emul, &slot, &value);
    stack_release(emul, RSP, -(u64)size);
    return EMUL_DONE;
}

enum emul_result stack_peek(struct emul *emul, enum gpr pointer, unsigned size, u64 *value)
{
    u64 top = register_read(emul, pointer, stack_width(emul));
    struct access access;

    EMUL_TRY(access_open(emul, SEG_SS, top, size, ACCESS_READ, &access));
    *value = access_load(emul, &access);
    return EMUL_DONE;
}

void stack_release(struct emul *emul, enum gpr pointer, u64 bytes)
{
    register_write(emul, RSP, stack_width(emul), emul->registers->gpr[pointer] + bytes);
}
