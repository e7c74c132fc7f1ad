/* The executor against this machine's processor: registers, flags, memory and faults. */
#include <string.h>

#include "emul/alu.h"
#include "emul/bytes.h"
#include "generate.h"
#include "names.h"
#include "native.h"
#include "unit.h"

#define CASES          60000
#define WRITABLE_PAGES 3 /* then one that is read-only, and the rest are absent */
#define USED_PAGES     5
#define WRITABLE_SIZE  (WRITABLE_PAGES * PAGE_SIZE)
#define COMPARED_FLAGS (ALU_LOW_FLAGS | RFLAGS_OF | RFLAGS_DF)

static struct segment data_segments[] = {
    {.base = WINDOW, .limit = 0xffff, .attributes = 0x40f3},
    {.base = WINDOW, .limit = 0xffff, .attributes = 0x00f3},
    {.base = WINDOW + 3, .limit = 0x2001, .attributes = 0x40f3},
    {.base = WINDOW, .limit = 0x0ffb, .attributes = 0x00f7}, /* expands down */
    {.base = WINDOW, .limit = 0xffff, .attributes = 0x40f1}, /* read-only */
    {0},
};
#define STACK_SEGMENTS 4

static void prepare(unsigned code_size)
{
    guest_reset(code_size, 0);
    guest.pages[WRITABLE_PAGES].read_only = true;
    for (unsigned i = WRITABLE_PAGES + 1; i < GUEST_PAGES; i++)
        guest.pages[i].absent = true;
    for (unsigned i = 0; i < WRITABLE_SIZE; i++)
        guest.ram[i] = random_below(4) ? random_word() : 0;
    guest.segments[SEG_SS].attributes |= SEGMENT_DPL;
    guest.segments[SEG_GS] = (struct segment){.base = 0x40};
    assert_true(native_prepare());
    if (code_size == 8)
        return;
    guest.segments[SEG_CS] = (struct segment){
        .base = WINDOW, .limit = 0x2fff, .attributes = code_size == 4 ? 0x40fb : 0x00fb};
    if (!native_define_segment(0, &guest.segments[SEG_CS]))
        skip(); /* the kernel has no LDTs */
    for (unsigned i = 0; data_segments[i].attributes; i++)
        assert_true(native_define_segment(i + 1, &data_segments[i]));
}

/* Makes a comparison succeed now and then, which chance never would. */
static void plant_match(const struct instruction *instruction)
{
    u64 address;

    if (instruction->destination != OPERAND_MEMORY || emul_decode(&guest.emul) != EMUL_DONE)
        return;
    address = emul_operand_address(&guest.emul).addr;
    if (address - PAGE(1) >= PAGE_SIZE)
        return;
    if (instruction->operation == OP_CMPXCHG) {
        guest_put(address, GPR(RAX), instruction->size);
    } else if (instruction->operation == OP_CMPXCHG_PAIR) {
        guest_put(address, GPR(RAX), instruction->size / 2);
        guest_put(address + instruction->size / 2, GPR(RDX), instruction->size / 2);
    }
}

static void make_case(unsigned code_size, u8 *bytes, struct instruction *instruction)
{
    u64 base = code_size == 8 ? WINDOW : 0;

    /* FS is the C library's. The vendors differ on when a REP clears the upper half of RCX. */
    do
        random_instruction(bytes, code_size, instruction);
    while (instruction->segment == SEG_FS ||
           (instruction->repeat && code_size == 8 && instruction->address_size == 4) ||
           (instruction->operation == OP_MOV_FROM_SEGMENT && code_size == 8));
    random_registers(&guest.registers, base, USED_PAGES);
    guest.registers.rflags |= RFLAGS_TF | (random_below(8) ? 0 : RFLAGS_AC);
    guest.registers.rip = base + PAGE_SIZE - 1 - random_below(random_below(4) ? PAGE_SIZE : 8);
    guest_put_code(WINDOW + guest.registers.rip - base, bytes, instruction->length);
    if (code_size != 8) {
        guest.segments[SEG_SS] = data_segments[random_below(STACK_SEGMENTS)];
        guest.segments[SEG_DS] = data_segments[random_below(COUNT_OF(data_segments))];
        guest.segments[SEG_ES] = data_segments[random_below(COUNT_OF(data_segments))];
    }
    if (random_below(2))
        plant_match(instruction);
}

/* Which of two faults comes first is up to the processor. */
static bool may_come_first(unsigned theirs, unsigned ours)
{
    if (theirs == VECTOR_DB)
        return false;
    if (guest.emul.instruction->operation == OP_CALL && ours == VECTOR_GP)
        return true;
    return ours == VECTOR_AC && theirs == VECTOR_PF;
}

static u64 undefined_flags(const struct instruction *instruction)
{
    bool by_one = instruction->source == OPERAND_IMMEDIATE && instruction->immediate == 1;

    if (instruction->operation >= OP_ROL && instruction->operation <= OP_SAR)
        return RFLAGS_AF | (by_one ? 0 : RFLAGS_OF);
    return alu_tests_bit(instruction->operation) ? RFLAGS_OF | RFLAGS_SF | RFLAGS_AF | RFLAGS_PF
                                                 : 0;
}

static const char *compare(enum emul_result result, unsigned code_size, struct registers *real)
{
    struct emul_fault outcome = native_step(real, guest.segments);
    const struct emul_fault *fault = &guest.emul.fault;
    u64 mask = size_mask(MAX(code_size, 4));

    if (outcome.vector != (result == EMUL_FAULT ? fault->vector : VECTOR_DB))
        return result == EMUL_FAULT && may_come_first(outcome.vector, fault->vector) ? NULL
                                                                                     : "vector";
    if (result == EMUL_FAULT && (outcome.error_code ^ fault->error_code) & ~PF_PRESENT)
        return "error code";
    if (outcome.vector == VECTOR_PF && outcome.address != fault->address)
        return "CR2";
    for (unsigned i = 0; i < (code_size == 8 ? GPRS : R8); i++)
        if ((real->gpr[i] ^ GPR(i)) & mask)
            return "registers";
    if (real->rip != guest.registers.rip)
        return "RIP";
    if ((real->rflags ^ guest.registers.rflags) & COMPARED_FLAGS &
        ~undefined_flags(guest.emul.instruction))
        return "flags";
    return memcmp((void *)WINDOW, guest.ram, WRITABLE_SIZE) != 0 ? "memory" : NULL;
}

static void agrees_with_the_processor(void **state)
{
    unsigned code_size = (uintptr_t)*state, completed = 0, faulted = 0, disagreements = 0;

    prepare(code_size);
    for (unsigned i = 0; i < CASES && disagreements < 10; i++) {
        struct instruction instruction;
        u8 bytes[INSTRUCTION_MAX];

        make_case(code_size, bytes, &instruction);
        memcpy((void *)WINDOW, guest.ram, WRITABLE_SIZE);

        struct registers real = guest.registers;
        enum emul_result result = emul_step(&guest.emul);

        /* Outside the window is this program's own memory; and a bus lock may be forbidden. */
        if (result == EMUL_UNSUPPORTED ||
            (result == EMUL_FAULT && guest.emul.fault.vector == VECTOR_PF &&
             guest.emul.fault.address - WINDOW >= GUEST_SIZE))
            continue;

        const char *topic = compare(result, code_size, &real);

        if (topic) {
            print_error("%s: %s%s\n", topic, hex_of(bytes, instruction.length),
                        emul_operation_name(instruction.operation));
            disagreements++;
        }
        *(result == EMUL_FAULT ? &faulted : &completed) += 1;
    }
    print_message("%u completed and %u faulted alike\n", completed, faulted);
    assert_int_equal(disagreements, 0);
    assert_true(completed > CASES / 4 && faulted > CASES / 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {"in 64-bit code", agrees_with_the_processor, NULL, NULL, (void *)8},
        {"in 32-bit code", agrees_with_the_processor, NULL, NULL, (void *)4},
        {"in 16-bit code", agrees_with_the_processor, NULL, NULL, (void *)2},
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
