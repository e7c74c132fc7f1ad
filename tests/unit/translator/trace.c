/* The processor runs the guest's kernel code at CPL 3, so a few things are done for it: CLI, the
 * system flags that PUSHF stores, and FS, which is the C library's and for which GS stands in. */
#include "trace.h"

#include <string.h>

#include "emul/alu.h"
#include "emul/generate.h"
#include "emul/native.h"
#include "emul/operand.h"
#include "unit.h"

#define PREFIX_FS    0x64
#define PREFIX_GS    0x65
#define CACHE_LINE   64
#define REPEATS_MOST 24
#define NATIVE_FLAGS (ALU_LOW_FLAGS | RFLAGS_OF | RFLAGS_DF)

struct trace trace;

static unsigned width;
static struct segment flat[SEG_DS + 1];
static struct segment based[] = {
    {.base = 0x1230, .limit = UINT32_MAX, .attributes = DATA_SEGMENT},
    {.base = 0xfffff000, .limit = UINT32_MAX, .attributes = DATA_SEGMENT},
    {.base = 0x40, .limit = PAGE(5) - 1, .attributes = DATA_SEGMENT},
};

bool trace_prepare(unsigned code_size)
{
    width = code_size;
    guest_reset(code_size, 0);
    guest.intel = __builtin_cpu_is("intel");
    for (unsigned i = 0; i < GUEST_PAGES; i++)
        guest.pages[i].absent = PAGE(i) - CODE_START >= CODE_SIZE &&
                                PAGE(i) - DATA_START >= DATA_SIZE && i != READ_ONLY_PAGE;
    guest.pages[READ_ONLY_PAGE].read_only = true;
    for (unsigned i = 0; i < DATA_SIZE; i++)
        trace_now()->data[i] = (u8)random_word();
    assert_true(native_prepare());
    for (unsigned i = 0; i < CODE_SIZE / PAGE_SIZE; i++) /* for a run beyond the trace's end */
        guest.pages[i].read_only = true;
    memset(flat, 0, sizeof flat);
    for (unsigned i = 0; code_size == 4 && i < COUNT_OF(flat); i++) {
        flat[i] = guest.segments[i];
        if (!native_define_segment(i, &flat[i]))
            return false;
    }
    for (unsigned i = 0; code_size == 4 && i < COUNT_OF(based); i++)
        assert_true(native_define_segment(COUNT_OF(flat) + i, &based[i]));
    return true;
}

void trace_begin(u64 rip)
{
    struct step *first = trace.steps;

    memmove(first->data, trace_now()->data, DATA_SIZE);
    for (unsigned i = 0; i < 64; i++)
        store_sized(first->data + 8 * random_below(DATA_SIZE / 8), random_value(DATA_START, 3), 8);
    memcpy((void *)DATA_START, first->data, DATA_SIZE);
    random_registers(&first->registers, DATA_START, 3);
    for (unsigned i = 0; i < GPRS; i++)
        first->registers.gpr[i] &= size_mask(width);
    first->registers.rflags |= RFLAGS_IF;
    first->registers.rip = rip;
    for (unsigned i = SEG_FS; i <= SEG_GS; i++)
        guest.segments[i] =
            width == 8 ? (struct segment){.base = random_value(DATA_START, 3) % GIB} : PICK(based);
    trace.length = 0;
}

/* ---- What may be run ---- */

static u64 linear(enum segment_register segment, u64 offset)
{
    return (guest.segments[segment].base + offset) & size_mask(width);
}

u64 trace_address(const struct instruction *instruction)
{
    struct registers *registers = &trace_now()->registers;
    struct emul emul = {.registers = registers, .instruction = instruction, .code_size = (u8)width};
    u64 offset = operand_offset(&emul);

    if (alu_tests_bit(instruction->operation) && instruction->source < GPRS) {
        s64 bit = (s64)sign_extend(registers->gpr[instruction->source], instruction->size);

        offset += (u64)(bit >> 3) & -(u64)instruction->size;
    }
    return linear(instruction->segment, offset & size_mask(instruction->address_size));
}

static bool is_near(u64 address, u64 start, u64 size, u64 margin)
{
    return address - (start - margin) < size + 2 * margin;
}

/* Under five-level paging too. */
static bool is_far_from_canonical(u64 address)
{
    return (u8)((address >> 56) + 2) > 3;
}

/* This process has nothing below the window. The code is still being written. */
static bool may_touch(u64 address, u64 reach)
{
    return is_far_from_canonical(address) ||
           (address >= reach && address < PAGE(GUEST_PAGES) + MIB &&
            !is_near(address, CODE_START, CODE_SIZE, reach));
}

/* Whether an access that wraps round a segment of 4 GiB faults is up to the processor (SDM vol. 3,
 * "Limit Checking"). */
static bool may_wrap(enum segment_register segment, u64 address, u64 reach)
{
    return width == 4 && (u32)(address - guest.segments[segment].base + reach) < 2 * reach;
}

static bool is_data(u64 address, u64 reach)
{
    return address - (DATA_START + reach) < DATA_SIZE - 2 * reach;
}

/* The vendors differ on when a REP clears the upper half of RCX, and on which of a MOVS's two
 * faults comes first. */
static bool allows_string(const struct instruction *instruction, const u64 *gpr)
{
    u64 mask = size_mask(instruction->address_size);
    u64 count = instruction->repeat ? gpr[RCX] & mask : 1, reach = (count + 1) * instruction->size;
    u64 from = linear(instruction->segment, gpr[RSI] & mask), to = gpr[RDI] & mask;

    return count <= REPEATS_MOST && may_touch(from, reach) && may_touch(to, reach) &&
           !may_wrap(instruction->segment, from, reach) &&
           !(instruction->repeat && width == 8 && instruction->address_size == 4) &&
           (instruction->operation != OP_MOVS || is_data(to, reach) ||
            (is_data(from, reach) && instruction->segment < SEG_FS));
}

/* They also differ on what a CALL stores before it finds its target bad. */
static bool allows_branch(const struct instruction *instruction, const struct step *now)
{
    bool returns = instruction->operation == OP_RET;
    u64 at = returns ? now->registers.gpr[RSP] : trace_address(instruction), target;

    if (width == 4 || (!returns && instruction->source == OPERAND_IMMEDIATE))
        return true;
    if (!returns && instruction->source < GPRS)
        target = now->registers.gpr[instruction->source];
    else if (at - DATA_START <= DATA_SIZE - sizeof target)
        target = load_sized(now->data + (at - DATA_START), sizeof target);
    else
        return true;
    return is_canonical(target) ||
           (is_far_from_canonical(target) && instruction->operation != OP_CALL);
}

/* A bus lock may be forbidden. CMPXCHG16B could have either of two faults. */
static bool allows_operand(const struct instruction *instruction)
{
    u64 address = trace_address(instruction);

    if (instruction->operation == OP_POP && instruction->base == RSP)
        return is_data(address, 16);
    return may_touch(address, 16) && !may_wrap(instruction->segment, address, 16) &&
           (instruction->size != 16 || is_canonical(address)) &&
           !(instruction->lock && address % CACHE_LINE + instruction->size > CACHE_LINE);
}

bool trace_allows(const struct instruction *instruction)
{
    const struct step *now = trace_now();
    enum operation operation = instruction->operation;
    const u64 *gpr = now->registers.gpr;

    if (operation > OP_CLI || operation == OP_INS || operation == OP_OUTS ||
        operation == OP_MOV_FROM_SEGMENT)
        return false;
    if (operation >= OP_MOVS && operation <= OP_LODS)
        return allows_string(instruction, gpr);
    if (operation_uses_stack(operation) && !may_touch(gpr[operation == OP_LEAVE ? RBP : RSP], 16))
        return false;
    if (operation >= OP_JMP && operation <= OP_RET && !allows_branch(instruction, now))
        return false;
    return !has_memory_operand(instruction) || allows_operand(instruction);
}

/* ---- Running it ---- */

static void place_code(u64 rip, const struct instruction *instruction)
{
    u8 *code = memcpy((void *)rip, guest_at(rip), instruction->length);

    if (instruction->segment < SEG_FS)
        return;
    assert_true(native_load_gs(&guest.segments[instruction->segment]));
    if (instruction->segment == SEG_FS)
        *(u8 *)memchr(code, PREFIX_FS, instruction->length) = PREFIX_GS;
}

/* A REP traps after each element. */
static void run(struct step *step, struct registers *registers)
{
    const struct instruction *instruction = &step->instruction;
    bool is_string = instruction->operation >= OP_MOVS && instruction->operation <= OP_LODS;
    u64 system_flags = registers->rflags & ~NATIVE_FLAGS;

    place_code(registers->rip, instruction);
    do {
        registers->rflags |= RFLAGS_TF;
        step->outcome = native_step(registers, flat);
    } while (is_string && step->outcome.vector == VECTOR_DB &&
             registers->rip == step->registers.rip);
    registers->rflags = (registers->rflags & NATIVE_FLAGS) | system_flags;
    for (unsigned i = 0; i < GPRS; i++)
        registers->gpr[i] &= size_mask(width);
    if (instruction->operation == OP_PUSHF && step->outcome.vector == VECTOR_DB) {
        u8 *second_byte = (u8 *)registers->gpr[RSP] + 1;

        *second_byte = (*second_byte & ~((RFLAGS_TF | RFLAGS_IF) >> 8)) | (u8)(system_flags >> 8);
    }
}

bool trace_step(void)
{
    struct step *step = trace_now(), *next = step + 1;
    u64 rip = step->registers.rip;

    if (trace.length == TRACE_STEPS || rip - CODE_START >= CODE_SIZE - INSTRUCTION_MAX ||
        decode_instruction(guest_at(rip), INSTRUCTION_MAX, width, &step->instruction) !=
            DECODE_OK ||
        !trace_allows(&step->instruction))
        return false;
    next->registers = step->registers;
    if (step->instruction.operation == OP_CLI) {
        step->outcome.vector = VECTOR_DB;
        next->registers.rflags &= ~RFLAGS_IF;
    } else {
        run(step, &next->registers);
    }
    step->at_fault = next->registers;
    if (step->instruction.operation == OP_CLI || step->outcome.vector != VECTOR_DB)
        next->registers.rip += step->instruction.length;
    memcpy(next->data, (const void *)DATA_START, DATA_SIZE);
    trace.length++;
    return true;
}
