/* The instructions that cannot be copied, and become inline code: the stack, branches, and the
 * flags that the hypervisor's own processor must not have. */
#include "emul/snapshot.h"
#include "mmu/base/bytes.h"
#include "translator/builder.h"

static u64 branch_target(const struct builder *b)
{
    return builder_wrap(b, builder_next_rip(b) + b->instruction->immediate);
}

/* ---- The stack ---- */

static void push_constant(struct builder *b, u64 value)
{
    struct place top = memory_stack(b, RSP, true);

    emit_constant(&b->out, SPARE, value);
    emit_store(&b->out, b->code_size, top, SPARE);
    memory_move_stack(b, -(s64)b->code_size);
}

static void translate_push(struct builder *b)
{
    unsigned source = b->instruction->source, size = b->code_size, reg = SPARE;

    if (source == OPERAND_IMMEDIATE) {
        push_constant(b, b->instruction->immediate);
        return;
    }
    if (source == OPERAND_MEMORY) {
        emit_load(&b->out, size, SPARE, memory_operand(b, size, false));
        emit_store(&b->out, 8, at_field(&b->cache->held), SPARE);
    }

    struct place top = memory_stack(b, RSP, true);

    if (source == OPERAND_MEMORY)
        emit_load(&b->out, 8, SPARE, at_field(&b->cache->held));
    else
        reg = register_take(b, source, SPARE);
    emit_store(&b->out, size, top, reg);
    memory_move_stack(b, -(s64)size);
}

/* POP RSP ends with the value that it has read. */
static void translate_pop(struct builder *b)
{
    unsigned destination = b->instruction->destination;
    unsigned reg = register_for(b, destination, SPARE);
    struct place top = memory_stack(b, RSP, false);

    memory_move_stack(b, b->code_size);
    emit_load(&b->out, b->code_size, reg, top);
    register_give_back(b, destination, reg);
}

static void translate_leave(struct builder *b)
{
    struct place top = memory_stack(b, RBP, false);

    emit_op(&b->out, HOST_LEA, b->code_size, GUEST_RSP, at_offset(RBP, b->code_size));
    emit_load(&b->out, b->code_size, RBP, top);
    register_give_back(b, RBP, RBP);
}

/* AL has OF, and AH the low byte. */
static void translate_pushf(struct builder *b)
{
    struct place top = memory_stack(b, RSP, true);
    struct emitter *out = &b->out;

    flags_spoil(b);
    emit_op(out, HOST_MOVZX, 4, SPARE, in_register(RAX));
    emit_shift(out, OP_SHL, 4, SPARE, __builtin_ctz(RFLAGS_OF) + 8);
    emit_op(out, sized(HOST_OR_TO_REG, 2), 2, SPARE, in_register(RAX));
    emit_shift(out, OP_SHR, 4, SPARE, 8);
    emit_op(out, sized(HOST_OR_TO_REG, 4), 4, SPARE, at_field(&b->cache->rflags));
    emit_store(out, b->code_size, top, SPARE);
    memory_move_stack(b, -(s64)b->code_size);
}

/* ---- Branches ---- */

/* Finds the unit for the guest's address in `target`, and returns where its code is noted. Only a
 * canonical address can be found, and the emulator makes the branch to any other. */
static struct place look_up(struct builder *b, struct place target)
{
    const struct instruction *instruction = b->instruction;
    bool is_simple = instruction->operation != OP_CALL && !instruction->immediate;
    struct pending_site *pending = unit_add_site(b, is_simple ? SITE_JUMP : SITE_DECODE);
    struct emitter *out = &b->out;

    flags_spoil(b);
    b->cover.base = NO_REGISTER;
    emit_load(out, b->code_size, ADDRESS, target);
    emit_op(out, HOST_IMUL_BY, 4, SPARE, in_register(ADDRESS));
    emit_number(out, CODE_HASH_FACTOR, 4);
    emit_shift(out, OP_SHR, 4, SPARE, 32 - JUMP_BITS);
    emit_op(out, sized(HOST_CMP_RM, 8), 8, ADDRESS, at_element(b->cache->jump_rip, SPARE));
    unit_jump_to(b, IF_NOT_EQUAL, pending);
    pending->site.size = instruction->operation == OP_RET ? (u8)b->code_size : 0;
    return at_element((const void *)b->cache->jump_code, SPARE);
}

static void jump_through(struct builder *b, struct place code)
{
    emit_op(&b->out, HOST_JUMP_OR_PUSH, 4, EXTENSION_JUMP, code);
    EMIT_TEXT(&b->out, "\xcc"); /* int3, where speculation that runs past the jump stops */
    b->closed = true;
}

static void translate_indirect(struct builder *b)
{
    unsigned source = b->instruction->source;
    struct place code =
        look_up(b, source == OPERAND_MEMORY ? memory_operand(b, b->code_size, false)
                                            : in_register(register_take(b, source, ADDRESS)));

    if (b->instruction->operation == OP_CALL) {
        emit_load(&b->out, 8, SPARE, code);
        code = at_field(&b->cache->held);
        emit_store(&b->out, 8, code, SPARE);
        push_constant(b, builder_next_rip(b));
    }
    jump_through(b, code);
}

static void translate_branch(struct builder *b)
{
    const struct instruction *instruction = b->instruction;

    if (instruction->source != OPERAND_IMMEDIATE) {
        translate_indirect(b);
    } else if (!is_canonical(branch_target(b))) {
        unit_call_out(b, SITE_CALL);
    } else if (instruction->operation == OP_JCC) {
        flags_restore(b);
        unit_link(b, instruction->number, branch_target(b));
    } else {
        if (instruction->operation == OP_CALL)
            push_constant(b, builder_next_rip(b));
        unit_link(b, ALWAYS, branch_target(b));
    }
}

static void translate_ret(struct builder *b)
{
    struct place code = look_up(b, memory_stack(b, RSP, false));

    memory_move_stack(b, (s64)(b->code_size + b->instruction->immediate));
    jump_through(b, code);
}

/* ---- The rest ---- */

static void translate_system_flag(struct builder *b)
{
    enum operation operation = b->instruction->operation;
    u64 flag = operation == OP_CLI ? RFLAGS_IF : RFLAGS_DF;

    flags_spoil(b);
    if (operation == OP_STD)
        emit_alu(&b->out, OP_OR, 8, at_field(&b->cache->rflags), flag);
    else
        emit_alu(&b->out, OP_AND, 8, at_field(&b->cache->rflags), ~flag);
}

/* CMC, CLC or STC. */
static void translate_carry(struct builder *b)
{
    flags_restore(b);
    emit_number(&b->out, 0xf0U | b->instruction->number, 1);
    b->flags_in_rax = false;
}

static void translate_fence(struct builder *b)
{
    emit_op(&b->out, ESCAPED | 0xae, 4, b->instruction->number % 8, in_register(RAX));
}

static void translate_nop(struct builder *b)
{
    if (b->instruction->operation == OP_PAUSE)
        EMIT_TEXT(&b->out, "\xf3\x90");
}

static const struct {
    void (*translate)(struct builder *b);
    bool needs_full_size;
} rules[OPERATIONS] = {
    [OP_PUSH] = {translate_push, true},
    [OP_POP] = {translate_pop, true},
    [OP_LEAVE] = {translate_leave, true},
    [OP_PUSHF] = {translate_pushf, true},
    [OP_JCC... OP_CALL] = {translate_branch, true},
    [OP_RET] = {translate_ret, true},
    [OP_CLD... OP_CLI] = {translate_system_flag, false},
    [OP_CHANGE_CARRY] = {translate_carry, false},
    [OP_FENCE] = {translate_fence, false},
    [OP_NOP] = {translate_nop, false},
    [OP_PAUSE] = {translate_nop, false},
};

bool control_knows(const struct builder *b, const struct instruction *instruction)
{
    enum operation operation = instruction->operation;

    return rules[operation].translate &&
           (!rules[operation].needs_full_size || instruction->size == b->code_size) &&
           (operation != OP_POP || instruction->destination != OPERAND_MEMORY);
}

void control_translate(struct builder *b)
{
    rules[b->instruction->operation].translate(b);
}
