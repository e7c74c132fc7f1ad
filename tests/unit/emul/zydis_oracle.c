/* Compares an instruction as the decoder sees it with the same bytes as Zydis sees them. */
#include "zydis_oracle.h"

#include <Zydis/Zydis.h>
#include <string.h>

#include "mmu/base/bytes.h"
#include "names.h"

struct opinion {
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

/* Beginnings of mnemonics, where Zydis's are not just the operation's name. */
static const char *const spellings[OPERATIONS] = {
    [OP_MOV] = "mov",
    [OP_MOVSX] = "movsx cbw cwde cdqe",
    [OP_MOV_FROM_SEGMENT] = "mov",
    [OP_SETCC] = "set",
    [OP_CMOVCC] = "cmov",
    [OP_NOP] = "nop prefetch endbr rdssp",
    [OP_CMPXCHG_PAIR] = "cmpxchg8b cmpxchg16b",
    [OP_JCC] = "j",
    [OP_MOVS] = "movs",
    [OP_STOS] = "stos",
    [OP_LODS] = "lods",
    [OP_INS] = "ins",
    [OP_OUTS] = "outs",
    [OP_IMUL_BY] = "imul",
    [OP_IMUL_WIDE] = "imul",
    [OP_CWD] = "cwd cdq cqo",
    [OP_SHIFT_DOUBLE] = "shld shrd",
    [OP_BIT_COUNT] = "bsf bsr tzcnt lzcnt popcnt",
    [OP_CHANGE_CARRY] = "cmc clc stc",
    [OP_FENCE] = "lfence mfence sfence",
    [OP_MOV_TO_CR... OP_MOV_FROM_DR] = "mov",
    [OP_WBINVD] = "wb",
    [OP_IRET] = "iret",
    [OP_JMP_FAR] = "jmp",
    [OP_CALL_FAR] = "call",
    [OP_PUSHF] = "pushf",
    [OP_RET_FAR] = "ret",
    [OP_POPF] = "popf",
    [OP_POP_SEGMENT] = "pop",
    [OP_USE_SELECTOR] = "mov lds les lfs lgs lss lar lsl lldt ltr verr verw",
};

static bool ask(const u8 *bytes, unsigned available, unsigned code_size, struct opinion *opinion)
{
    static const struct {
        ZydisMachineMode mode;
        ZydisStackWidth stack;
    } modes[] = {
        {ZYDIS_MACHINE_MODE_LEGACY_16, ZYDIS_STACK_WIDTH_16},
        {ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32},
        {ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64},
    };
    ZydisDecoder decoder;

    ZydisDecoderInit(&decoder, modes[code_size / 4].mode, modes[code_size / 4].stack);
    return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, available, &opinion->instruction,
                                               opinion->operands));
}

static bool same_name(enum operation operation, const char *mnemonic)
{
    const char *word = spellings[operation];

    if (!word)
        return strcmp(emul_operation_name(operation), mnemonic) == 0;
    for (; *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");

        if (strncmp(word, mnemonic, length) == 0)
            return true;
        word += length;
    }
    return false;
}

static unsigned number_of(ZydisRegister name)
{
    if (name == ZYDIS_REGISTER_NONE)
        return OPERAND_NONE;
    if (name == ZYDIS_REGISTER_RIP || name == ZYDIS_REGISTER_EIP)
        return BASE_RIP;
    if (name >= ZYDIS_REGISTER_AH && name <= ZYDIS_REGISTER_BH)
        return OPERAND_AH + name - ZYDIS_REGISTER_AH;
    return ZydisRegisterGetId(ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name));
}

/* On an indirect branch, Zydis reads a DS prefix as CET's NOTRACK. */
static bool has_segment(const struct instruction *ours)
{
    bool branches = ours->operation == OP_JMP || ours->operation == OP_CALL;

    return ours->operation != OP_LEA && !(branches && ours->segment == SEG_DS);
}

static bool same_address(const struct instruction *ours, const ZydisDecodedOperandMem *theirs,
                         unsigned code_size)
{
    unsigned segment = (u8)ZydisRegisterGetId(theirs->segment);

    /* Zydis 4.0 takes R13D as a base where a SIB byte says that there is none. */
    if (theirs->base == ZYDIS_REGISTER_R13D && ours->base == OPERAND_NONE)
        return true;
    if (has_segment(ours) && ours->segment != segment &&
        (code_size != 8 || MAX(segment, ours->segment) >= SEG_FS))
        return false;
    return ours->base == number_of(theirs->base) && ours->index == number_of(theirs->index) &&
           (ours->index == OPERAND_NONE || 1 << ours->scale == MAX(theirs->scale, 1)) &&
           !((ours->displacement ^ (u64)theirs->disp.value) & size_mask(ours->address_size));
}

static bool same_operand(const struct instruction *ours, unsigned operand, unsigned size,
                         const ZydisDecodedOperand *theirs, unsigned code_size)
{
    bool unsized = ours->operation == OP_LEA || ours->operation == OP_INVLPG ||
                   ours->operation == OP_SGDT || ours->operation == OP_SIDT ||
                   ours->operation >= OP_JMP_FAR || ours->operation == OP_MOV_FROM_SEGMENT;

    switch (theirs->type) {
    case ZYDIS_OPERAND_TYPE_REGISTER:
        if (operand == OPERAND_NONE)
            return ours->number == (u8)ZydisRegisterGetId(theirs->reg.value);
        return operand == number_of(theirs->reg.value) && (unsized || theirs->size == 8 * size);
    case ZYDIS_OPERAND_TYPE_MEMORY:
        return operand == OPERAND_MEMORY && same_address(ours, &theirs->mem, code_size) &&
               (unsized || theirs->size == 8 * size);
    case ZYDIS_OPERAND_TYPE_IMMEDIATE:
        return operand == OPERAND_IMMEDIATE &&
               !((ours->immediate ^ theirs->imm.value.u) &
                 size_mask(theirs->imm.is_signed ? ours->size : MAX(theirs->size / 8, 1)));
    default:
        return ours->operation >= OP_JMP_FAR;
    }
}

static unsigned third_operand(const struct instruction *ours)
{
    return ours->operation == OP_SHIFT_DOUBLE && ours->number % 2 ? RCX : OPERAND_IMMEDIATE;
}

static bool same_operands(const struct instruction *ours, const struct opinion *theirs,
                          unsigned code_size)
{
    unsigned count = theirs->instruction.operand_count_visible;

    if (ours->operation == OP_NOP || ours->operation == OP_POP_SEGMENT)
        return true;
    if (ours->operation == OP_IN || ours->operation == OP_OUT ||
        (ours->operation >= OP_MOVS && ours->operation <= OP_OUTS))
        return ours->size * 8 ==
               MIN(theirs->instruction.operand_width, ours->operation >= OP_INS ? 32 : 64);
    if (count == 3 &&
        !same_operand(ours, third_operand(ours), 1, &theirs->operands[--count], code_size))
        return false;
    if (count == 2 && ours->operation != OP_USE_SELECTOR &&
        !same_operand(ours, ours->destination, ours->size, &theirs->operands[0], code_size))
        return false;
    return !count || same_operand(ours, ours->source, ours->source_size,
                                  &theirs->operands[count - 1], code_size);
}

/* Where the processor has the last word, by #UD before any exit, or the vendors differ. */
static bool may_be_invalid(const struct instruction *ours)
{
    return (ours->operation >= OP_MOV_TO_CR && ours->operation <= OP_MOV_FROM_DR) ||
           (ours->operation >= OP_MONITOR && ours->operation <= OP_VMMCALL) ||
           (ours->operation == OP_USE_SELECTOR && ours->number == SEG_CS);
}

/* The forms of known operations that the decoder leaves out on purpose. */
static bool may_be_unknown(const struct opinion *theirs, unsigned code_size)
{
    const ZydisDecodedInstruction *instruction = &theirs->instruction;
    const ZydisDecodedOperand *first = &theirs->operands[0];

    if (first->type == ZYDIS_OPERAND_TYPE_POINTER)
        return true;
    if (instruction->mnemonic == ZYDIS_MNEMONIC_PUSH &&
        first->type == ZYDIS_OPERAND_TYPE_REGISTER &&
        ZydisRegisterGetClass(first->reg.value) == ZYDIS_REGCLASS_SEGMENT)
        return true;
    if (instruction->meta.branch_type != ZYDIS_BRANCH_TYPE_NONE)
        return instruction->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR ||
               (code_size == 8 && instruction->attributes & ZYDIS_ATTRIB_HAS_OPERANDSIZE);
    return instruction->mnemonic == ZYDIS_MNEMONIC_NOP;
}

static bool has_operation(const char *mnemonic)
{
    for (unsigned operation = OP_ADD; operation < OPERATIONS; operation++)
        if (strcmp(emul_operation_name(operation), mnemonic) == 0)
            return true;
    return false;
}

const char *zydis_disagreement(const u8 *bytes, unsigned available, unsigned code_size)
{
    struct instruction ours;
    struct opinion theirs;
    bool decoded = decode_instruction(bytes, available, code_size, &ours) == DECODE_OK;

    if (!ask(bytes, available, code_size, &theirs))
        return decoded && !may_be_invalid(&ours) ? "validity" : NULL;

    const char *mnemonic = ZydisMnemonicGetString(theirs.instruction.mnemonic);

    if (!decoded)
        return has_operation(mnemonic) && !may_be_unknown(&theirs, code_size) ? "coverage" : NULL;
    if (ours.length != theirs.instruction.length)
        return "length";
    if (!same_name(ours.operation, mnemonic))
        return "operation";
    if (ours.address_size * 8 != theirs.instruction.address_width)
        return "address size";
    return same_operands(&ours, &theirs, code_size) ? NULL : "operands";
}
