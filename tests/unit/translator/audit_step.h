/* What the two halves of the audit share. audit.c follows a unit's jumps, and audit_step.c judges
 * each instruction by what is known before it. */
#pragma once

#include <Zydis/Zydis.h>

#include "translator/cache.h"

struct host_instruction {
    const u8 *at;
    ZydisDecodedInstruction is;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

/* The steps of a check of R10, each of which needs the one before. */
enum check_stage {
    STAGE_NONE,
    STAGE_OFFSET,  /* the guest's page in slot R11 has been subtracted */
    STAGE_BOUNDED, /* it is at most `limit` */
    STAGE_CLAMPED, /* and 0 on a mispredicted path */
    STAGE_HOST,    /* it is at most `limit` bytes into the host's page */
};

/* All zeros is nothing. */
struct knowledge {
    enum check_stage stage;
    const struct page_table *table;
    u64 limit, alignment;

    u64 r11_below;    /* 0: it may be anything */
    u64 r11_constant; /* if `r11_is_constant` */
    bool r11_is_constant, r11_is_code, r11_is_found;

    const void *matched; /* the slot of `guest` just seen to hold a real page */
    bool holds_code;     /* in `held` */
    bool paid;           /* the budget has been lowered, and is not negative */
};

/* `before` is the instruction that falls into this one, or NULL. */
void audit_step(const struct cache *cache, struct knowledge *known,
                const struct host_instruction *before, const struct host_instruction *now);
void audit_require(bool holds, const struct host_instruction *instruction, const char *otherwise);

static inline bool is_register(const ZydisDecodedOperand *operand, ZydisRegister name)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->reg.value == name;
}

static inline bool is_immediate(const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
}

/* Whether it is the memory at `address`, with that index register scaled by 8, or with none. */
static inline bool is_at(const ZydisDecodedOperand *operand, const void *address,
                         ZydisRegister index)
{
    return operand->type == ZYDIS_OPERAND_TYPE_MEMORY && !operand->mem.base &&
           operand->mem.index == index && (!index || operand->mem.scale == 8) &&
           operand->mem.disp.value == (intptr_t)address;
}

static inline bool is_field(const ZydisDecodedOperand *operand, const void *field)
{
    return is_at(operand, field, ZYDIS_REGISTER_NONE);
}
