/* The audit's allow-list, its rules for operands, and what it learns from each instruction. */
#include "audit_step.h"

#define M(name) ZYDIS_MNEMONIC_##name
#define R(name) ZYDIS_REGISTER_##name

#define STACK_SLOTS 4

/* clang-format off */
#define CONDITIONS(stem) \
    M(stem##O), M(stem##NO), M(stem##B), M(stem##NB), M(stem##Z), M(stem##NZ), M(stem##BE), \
    M(stem##NBE), M(stem##S), M(stem##NS), M(stem##P), M(stem##NP), M(stem##L), M(stem##NL), \
    M(stem##LE), M(stem##NLE)

static const ZydisMnemonic allowed[] = {
    M(MOV), M(MOVZX), M(MOVSX), M(MOVSXD), M(LEA), M(XCHG), M(BSWAP), M(CWD), M(CDQ), M(CQO),
    M(ADD), M(ADC), M(SUB), M(SBB), M(CMP), M(INC), M(DEC), M(NEG),
    M(MUL), M(IMUL), M(DIV), M(IDIV), M(AND), M(OR), M(XOR), M(NOT), M(TEST),
    M(ROL), M(ROR), M(RCL), M(RCR), M(SHL), M(SHR), M(SAR), M(SHLD), M(SHRD),
    M(BT), M(BTS), M(BTR), M(BTC), M(BSF), M(BSR), M(TZCNT), M(LZCNT), M(POPCNT),
    M(XADD), M(CMPXCHG), M(CMPXCHG8B), M(CMPXCHG16B),
    M(LAHF), M(SAHF), M(CLC), M(STC), M(CMC), M(LFENCE), M(MFENCE), M(SFENCE), M(PAUSE),
    M(JMP), CONDITIONS(J), CONDITIONS(SET), CONDITIONS(CMOV),
};
/* clang-format on */

static bool is_allowed(ZydisMnemonic mnemonic)
{
    for (unsigned i = 0; i < COUNT_OF(allowed); i++)
        if (allowed[i] == mnemonic)
            return true;
    return false;
}

static bool is_written(const ZydisDecodedOperand *operand)
{
    return operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
}

static ZydisRegister whole(ZydisRegister part)
{
    return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, part);
}

static bool writes(const struct host_instruction *now, ZydisRegister name)
{
    for (const ZydisDecodedOperand *operand = now->operands;
         operand < now->operands + now->is.operand_count; operand++)
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && is_written(operand) &&
            whole(operand->reg.value) == name)
            return true;
    return false;
}

static bool does(const struct host_instruction *instruction, ZydisMnemonic mnemonic,
                 ZydisRegister first)
{
    return instruction->is.mnemonic == mnemonic && is_register(instruction->operands, first);
}

/* ---- Operands ---- */

static bool lies_in(const ZydisDecodedOperand *operand, const void *field, u64 size)
{
    u64 offset = (u64)operand->mem.disp.value - (uintptr_t)field;

    return offset < size && offset + operand->size / 8 <= size;
}

#define LIES_IN(field) lies_in(operand, &cache->field, sizeof cache->field)

static bool is_permitted_field(const struct cache *cache, const ZydisDecodedOperand *operand)
{
    if (LIES_IN(budget) || LIES_IN(rflags) || LIES_IN(held) || LIES_IN(spilled))
        return true;
    if (is_written(operand))
        return false;
    for (unsigned use = 0; use < PAGE_USES; use++)
        if (LIES_IN(pages.table[use].guest) || LIES_IN(pages.table[use].host))
            return true;
    return LIES_IN(segment_base) || LIES_IN(segment_bar) || LIES_IN(zero);
}

static bool is_permitted_element(const struct cache *cache, const struct knowledge *known,
                                 const ZydisDecodedOperand *operand)
{
    if (is_written(operand) || operand->size != 64 || !known->r11_below)
        return false;
    for (const struct page_table *table = cache->pages.table;
         table < cache->pages.table + PAGE_USES; table++)
        if (is_at(operand, table->guest, R(R11)) || is_at(operand, table->host, R(R11)))
            return known->r11_below <= COUNT_OF(table->guest);
    return known->r11_below <= COUNT_OF(cache->jump_rip) &&
           (is_at(operand, cache->jump_rip, R(R11)) ||
            (is_at(operand, cache->jump_code, R(R11)) && known->r11_is_found));
}

static void check_guest_access(const struct cache *cache, const struct knowledge *known,
                               const struct host_instruction *now,
                               const ZydisDecodedOperand *operand)
{
    s64 offset = operand->mem.disp.value;
    unsigned size = operand->size / 8;
    ZydisMnemonic mnemonic = now->is.mnemonic;
    bool tests_bit =
        mnemonic == M(BT) || mnemonic == M(BTS) || mnemonic == M(BTR) || mnemonic == M(BTC);

    audit_require(known->stage == STAGE_HOST && !operand->mem.index, now, "R10 is unchecked");
    audit_require(offset >= 0 && known->limit + offset + size <= PAGE_SIZE, now,
                  "the check does not cover the operand");
    audit_require(!is_written(operand) || known->table == &cache->pages.table[PAGES_WRITTEN], now,
                  "the page was not checked for writing");
    if (now->is.attributes & ZYDIS_ATTRIB_HAS_LOCK || mnemonic == M(XCHG) || size == 16)
        audit_require(known->alignment >= size && offset % size == 0, now, "it may be misaligned");
    if (tests_bit && !is_immediate(&now->operands[1]))
        audit_require(whole(now->operands[1].reg.value) == R(R11) && known->r11_below &&
                          known->r11_below <= operand->size,
                      now, "the bit may lie beyond the operand");
}

static void check_memory(const struct cache *cache, const struct knowledge *known,
                         const struct host_instruction *now, const ZydisDecodedOperand *operand)
{
    const ZydisDecodedOperandMem *memory = &operand->mem;
    ZydisMnemonic mnemonic = now->is.mnemonic;

    if (memory->base == R(R10)) {
        check_guest_access(cache, known, now, operand);
        return;
    }
    audit_require(now->is.meta.category != ZYDIS_CATEGORY_BITBYTE, now, "a bit of the host's");
    if (memory->base == R(RSP))
        audit_require(mnemonic == M(MOV) && !memory->index &&
                          lies_in(operand, NULL, STACK_SLOTS * sizeof(u64)),
                      now, "it is not a slot of the stack");
    else if (memory->index)
        audit_require(is_permitted_element(cache, known, operand), now, "a forbidden element");
    else
        audit_require(!memory->base && is_permitted_field(cache, operand), now,
                      "a forbidden address");
    if (is_written(operand) && !memory->base && LIES_IN(budget))
        audit_require(mnemonic == M(SUB) && is_field(operand, &cache->budget) &&
                          operand->size == 32 && is_immediate(&now->operands[1]) &&
                          now->operands[1].imm.value.s > 0,
                      now, "the budget may not fall");
}

static void check_operand(const struct cache *cache, const struct knowledge *known,
                          const struct host_instruction *now, const ZydisDecodedOperand *operand)
{
    if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER) {
        ZydisRegister name = whole(operand->reg.value);
        ZydisRegisterClass class = ZydisRegisterGetClass(operand->reg.value);

        audit_require(class == ZYDIS_REGCLASS_FLAGS || class == ZYDIS_REGCLASS_IP ||
                          (name >= R(RAX) && name <= R(R15) && name != R(RSP)),
                      now, "a register of the host's");
    } else if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY) {
        audit_require(is_immediate(operand), now, "a far pointer");
    } else if (now->is.mnemonic == M(LEA)) {
        audit_require(operand->mem.base != R(RSP) && operand->mem.base != R(RIP), now,
                      "it shows an address of the host's");
    } else {
        check_memory(cache, known, now, operand);
    }
}

/* ---- What is learnt ---- */

/* The slot of `guest` that a comparison shows to hold a page, and not the mark of an empty one. */
static const void *slot_compared(const struct cache *cache, const struct knowledge *known,
                                 const struct host_instruction *compare)
{
    const ZydisDecodedOperand *with = &compare->operands[1];
    u64 page = is_immediate(with) ? with->imm.value.u : known->r11_constant;

    if (compare->operands[0].size != 64 ||
        !(is_immediate(with) || (is_register(with, R(R11)) && known->r11_is_constant)))
        return NULL;
    for (unsigned use = 0; use < PAGE_USES; use++) {
        const u64 *slot = &cache->pages.table[use].guest[page / PAGE_SIZE % PAGE_SLOTS];

        if (is_field(compare->operands, slot))
            return slot;
    }
    return NULL;
}

/* From a conditional jump that is not taken. */
static void learn_from_test(const struct cache *cache, struct knowledge *known,
                            const struct host_instruction *test, ZydisMnemonic jump)
{
    const ZydisDecodedOperand *second = &test->operands[1];

    if (jump == M(JS) && test->is.mnemonic == M(SUB) && is_field(test->operands, &cache->budget))
        known->paid = true;
    if (jump == M(JNZ) && test->is.mnemonic == M(CMP)) {
        known->matched = slot_compared(cache, known, test);
        known->r11_is_found = is_at(test->operands, cache->jump_rip, R(R11));
    }
    if (known->stage != STAGE_OFFSET || !is_immediate(second))
        return;
    if (jump == M(JNZ) && does(test, M(TEST), R(R10B)))
        known->alignment = (second->imm.value.u + 1) & ~second->imm.value.u;
    if (jump == M(JNBE) && does(test, M(CMP), R(R10)) && second->imm.value.u < PAGE_SIZE) {
        known->stage = STAGE_BOUNDED;
        known->limit = second->imm.value.u;
    }
}

static void learn_r10(const struct cache *cache, struct knowledge *known,
                      const struct host_instruction *before, const struct host_instruction *now)
{
    const ZydisDecodedOperand *source = &now->operands[1];
    enum check_stage stage = known->stage;

    known->stage = STAGE_NONE;
    if (stage == STAGE_BOUNDED && does(now, M(CMOVNBE), R(R10)) && before->is.mnemonic == M(JNBE) &&
        is_field(source, &cache->zero))
        known->stage = STAGE_CLAMPED;
    if (stage == STAGE_CLAMPED && does(now, M(ADD), R(R10)) &&
        is_at(source, known->table->host, R(R11)))
        known->stage = STAGE_HOST;
    for (const struct page_table *table = cache->pages.table;
         table < cache->pages.table + PAGE_USES; table++) {
        u64 slot = ((uintptr_t)known->matched - (uintptr_t)table->guest) / sizeof(u64);
        bool begins = does(now, M(SUB), R(R10)) && is_at(source, table->guest, R(R11));

        if (begins || (does(now, M(MOV), R(R10)) && slot < PAGE_SLOTS &&
                       is_field(source, &table->host[slot]))) {
            known->stage = begins ? STAGE_OFFSET : STAGE_HOST;
            known->table = table;
            known->limit = 0;
            known->alignment = begins ? 1 : PAGE_SIZE;
        }
    }
}

static void learn_r11(const struct cache *cache, struct knowledge *known,
                      const struct host_instruction *now)
{
    const ZydisDecodedOperand *source = &now->operands[1];
    bool narrow = does(now, M(MOV), R(R11D));

    if (known->stage != STAGE_HOST)
        known->stage = STAGE_NONE;
    known->r11_is_found = false;
    known->r11_is_code = does(now, M(MOV), R(R11)) && is_at(source, cache->jump_code, R(R11));
    known->r11_is_constant = (narrow || does(now, M(MOV), R(R11))) && is_immediate(source);
    known->r11_constant = narrow ? (u32)source->imm.value.u : source->imm.value.u;
    known->r11_below = 0;
    if (does(now, M(MOVZX), R(R11D)))
        known->r11_below = BIT(source->size);
    else if (does(now, M(SHR), R(R11D)) && is_immediate(source))
        known->r11_below = BIT(32 - source->imm.value.u % 32);
    else if (does(now, M(AND), R(R11D)) && is_immediate(source))
        known->r11_below = (u64)(u32)source->imm.value.u + 1;
}

void audit_step(const struct cache *cache, struct knowledge *known,
                const struct host_instruction *before, const struct host_instruction *now)
{
    const ZydisDecodedOperand *operand = now->operands;

    audit_require(is_allowed(now->is.mnemonic), now, "it is not on the list");
    for (unsigned i = 0; i < now->is.raw.prefix_count; i++) {
        u8 prefix = now->is.raw.prefixes[i].value;

        audit_require(prefix == 0x66 || prefix == 0xf0 || prefix == 0xf3 || prefix >> 4 == 4, now,
                      "a forbidden prefix");
    }
    for (unsigned i = 0; i < now->is.operand_count; i++)
        check_operand(cache, known, now, &operand[i]);

    if (before && now->is.meta.category == ZYDIS_CATEGORY_COND_BR)
        learn_from_test(cache, known, before, now->is.mnemonic);
    for (unsigned i = 0; i < now->is.operand_count; i++)
        if (operand[i].type == ZYDIS_OPERAND_TYPE_MEMORY && is_written(&operand[i]) &&
            !operand[i].mem.base && lies_in(&operand[i], &cache->held, sizeof cache->held))
            known->holds_code = now->is.mnemonic == M(MOV) && known->r11_is_code &&
                                is_register(&operand[1], R(R11));
    if (writes(now, R(R10)))
        learn_r10(cache, known, before, now);
    if (writes(now, R(R11)))
        learn_r11(cache, known, now);
}
