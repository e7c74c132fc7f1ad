/* Where translated code keeps the guest's registers and flags. */
#include "translator/builder.h"

#define HOST_PUSH 0x50
#define HOST_POP  0x58

static const u8 kept_by_callee[] = {RBX, RBP, R12, R13, R14, R15};

static bool is_on_stack(unsigned operand)
{
    return operand >= R8 && operand <= R11;
}

static struct place on_stack(unsigned operand)
{
    return at_offset(RSP, (s64)sizeof(u64) * (operand - R8));
}

static unsigned host_register(unsigned gpr)
{
    return gpr == RAX ? GUEST_RAX : gpr == RSP ? GUEST_RSP : gpr;
}

static struct place stored(unsigned base, unsigned gpr)
{
    return at_offset(base, (s64)sizeof(u64) * gpr);
}

/* u32 enter(const u8 *code, u32 flags) */
static void emit_enter(struct emitter *out, struct registers *registers)
{
    for (unsigned i = 0; i < COUNT_OF(kept_by_callee); i++)
        emit_short(out, HOST_PUSH, 4, kept_by_callee[i]);
    emit_constant(out, SPARE, (uintptr_t)registers);
    emit_load(out, 8, ADDRESS, in_register(RDI));
    emit_load(out, 4, RAX, in_register(RSI));
    for (unsigned gpr = GPRS; gpr--;) {
        if (is_on_stack(gpr))
            emit_op(out, HOST_JUMP_OR_PUSH, 4, EXTENSION_PUSH, stored(SPARE, gpr));
        else
            emit_load(out, 8, host_register(gpr), stored(SPARE, gpr));
    }
    emit_op(out, HOST_JUMP_OR_PUSH, 4, EXTENSION_JUMP, in_register(ADDRESS));
}

/* A site pushes its own distance from the cache, for `enter` to return, and jumps here. */
static void emit_leave(struct emitter *out, struct cache *cache, struct registers *registers)
{
    emit_store(out, 8, at_field(&cache->address), ADDRESS);
    emit_store(out, 4, at_field(&cache->flags), RAX);
    emit_short(out, HOST_POP, 4, RAX);
    emit_constant(out, SPARE, (uintptr_t)registers);
    for (unsigned gpr = 0; gpr < GPRS; gpr++) {
        if (is_on_stack(gpr))
            emit_op(out, HOST_POP_RM, 4, 0, stored(SPARE, gpr));
        else
            emit_store(out, 8, stored(SPARE, gpr), host_register(gpr));
    }
    for (unsigned i = COUNT_OF(kept_by_callee); i--;)
        emit_short(out, HOST_POP, 4, kept_by_callee[i]);
    EMIT_TEXT(out, "\xc3\xcc"); /* ret; int3, where speculation that runs past it stops */
}

unsigned state_emit_gates(struct emitter *out, struct cache *cache, struct registers *registers)
{
    emit_enter(out, registers);

    unsigned leave = out->length;

    emit_leave(out, cache, registers);
    return leave;
}

/* ---- Flags ---- */

void flags_save(struct builder *b)
{
    if (!b->flags_in_rax)
        EMIT_TEXT(&b->out, "\x9f\x0f\x90\xc0"); /* lahf; seto al */
    b->flags_in_rax = true;
}

void flags_spoil(struct builder *b)
{
    flags_save(b);
    b->flags_in_host = false;
}

void flags_restore(struct builder *b)
{
    if (!b->flags_in_host)
        EMIT_TEXT(&b->out, "\x3c\x81\x9e"); /* cmp al, -127, which overflows for 1; sahf */
    b->flags_in_host = true;
}

/* ---- Registers. AH to BH go through memory, which is the one way that spares the flags. ---- */

static struct place spill_whole(struct builder *b, unsigned high_byte)
{
    emit_store(&b->out, 8, at_field(&b->cache->spilled), host_register(high_byte - OPERAND_AH));
    return at_field((const u8 *)&b->cache->spilled + 1);
}

unsigned register_for(struct builder *b, unsigned operand, unsigned spare)
{
    if (operand < GPRS && !is_on_stack(operand))
        return host_register(operand);
    if (spare == ADDRESS)
        b->cover.base = NO_REGISTER;
    return spare;
}

unsigned register_take(struct builder *b, unsigned operand, unsigned spare)
{
    if (operand >= OPERAND_AH)
        emit_op(&b->out, HOST_MOVZX, 4, spare, spill_whole(b, operand));
    else if (is_on_stack(operand))
        emit_load(&b->out, 8, spare, on_stack(operand));
    return register_for(b, operand, spare);
}

void register_give_back(struct builder *b, unsigned operand, unsigned host)
{
    if (b->cover.base == operand % GPRS)
        b->cover.base = NO_REGISTER;
    if (operand >= OPERAND_AH) {
        emit_store(&b->out, 1, spill_whole(b, operand), host);
        emit_load(&b->out, 8, host_register(operand - OPERAND_AH), at_field(&b->cache->spilled));
    } else if (is_on_stack(operand)) {
        emit_store(&b->out, 8, on_stack(operand), host);
    }
}
