/* The executor against this machine's processor: registers, flags, memory and faults. */
#include <string.h>

#include "emul/alu.h"
#include "generate.h"
#include "mmu/base/bytes.h"
#include "names.h"
#include "native.h"
#include "unit.h"

#define CASES          60000
#define REPORTS_MAX    20
#define MOVS_TO_STOS   (0xaa - 0xa4)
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

/* The case in hand: where it starts, and how it ended in the emulator and on the processor. */
static struct {
    struct registers registers;
    u8 ram[WRITABLE_SIZE];
} start;
static struct emul_fault ours, theirs;
static struct registers real;

static void prepare(unsigned code_size)
{
    guest_reset(code_size, 0);
    guest.intel = __builtin_cpu_is("intel");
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

/* An instruction that ends, or ends one repetition, takes the single-step trap. */
static enum emul_result run_emulator(void)
{
    guest.registers = start.registers;
    memcpy(guest.ram, start.ram, WRITABLE_SIZE);

    enum emul_result result = emul_step(&guest.emul);

    ours = result == EMUL_FAULT ? guest.emul.fault : (struct emul_fault){.vector = VECTOR_DB};
    return result;
}

static void run_processor(void)
{
    real = start.registers;
    memcpy((void *)WINDOW, start.ram, WRITABLE_SIZE);
    theirs = native_step(&real, guest.segments);
}

/* Outside the window is this program's own memory. */
static bool leaves_the_window(void)
{
    return ours.vector == VECTOR_PF && ours.address - WINDOW >= GUEST_SIZE;
}

static const char *difference(unsigned code_size)
{
    u64 mask = size_mask(MAX(code_size, 4));

    if (theirs.vector != ours.vector)
        return "vector";
    if (ours.vector != VECTOR_DB && (theirs.error_code ^ ours.error_code) & ~PF_PRESENT)
        return "error code";
    if (ours.vector == VECTOR_PF && theirs.address != ours.address)
        return "CR2";
    for (unsigned i = 0; i < (code_size == 8 ? GPRS : R8); i++)
        if ((real.gpr[i] ^ GPR(i)) & mask)
            return "registers";
    if (real.rip != guest.registers.rip)
        return "RIP";
    if ((real.rflags ^ guest.registers.rflags) & COMPARED_FLAGS &
        ~native_undefined_flags(guest.emul.instruction, &start.registers))
        return "flags";
    return memcmp((void *)WINDOW, guest.ram, WRITABLE_SIZE) != 0 ? "memory" : NULL;
}

/* Guests never have five-level paging, but this process may, and then more is canonical to it. */
static bool took_a_wide_address(void)
{
    u64 last = theirs.address + guest.emul.instruction->size - 1;

    if (!native_has_wide_addresses() || (ours.vector != VECTOR_GP && ours.vector != VECTOR_SS))
        return false;
    if (theirs.vector == VECTOR_PF)
        return !is_canonical(theirs.address) || !is_canonical(last);
    return theirs.vector == VECTOR_DB && !is_canonical(real.rip);
}

/* The manual does not have a CALL store anything before it faults, and some models may not. */
static bool follows_the_manual(unsigned code_size)
{
    bool intel = guest.intel;

    guest.intel = false;
    run_emulator();
    guest.intel = intel;
    return !difference(code_size);
}

/* Which of an instruction's faults comes first is up to the processor (SDM vol. 3, "Priority Among
 * Concurrent Events"). One of the two must have been waiting behind the other: so take the cause of
 * that other away, and see that both then raise it. */
static bool only_the_order_differs(unsigned code_size)
{
    const struct instruction *instruction = guest.emul.instruction;
    unsigned waiting = theirs.vector;

    if (ours.vector == VECTOR_DB || theirs.vector == VECTOR_DB ||
        (ours.vector == theirs.vector &&
         (ours.vector != VECTOR_PF || ours.address == theirs.address)))
        return false;
    if (ours.vector == VECTOR_AC || theirs.vector == VECTOR_AC) {
        waiting = ours.vector == VECTOR_AC ? theirs.vector : ours.vector;
        start.registers.rflags &= ~RFLAGS_AC;
    } else if (instruction->operation == OP_CALL && theirs.vector == VECTOR_GP) {
        start.registers.gpr[RSP] = (code_size == 8 ? WINDOW : 0) + 2 * PAGE_SIZE - 16;
    } else if (instruction->operation == OP_MOVS) {
        start.ram[start.registers.rip % WINDOW + instruction->length - 1] += MOVS_TO_STOS;
    } else {
        /* CMPXCHG16B, off its boundary and at a stack address that is not canonical. */
        return instruction->size == 16 && ours.vector == VECTOR_GP && theirs.vector == VECTOR_SS &&
               !is_canonical(emul_operand_address(&guest.emul).addr + instruction->size - 1);
    }
    run_emulator();
    if (ours.vector != waiting)
        return false;
    if (leaves_the_window())
        return true;
    run_processor();
    return !difference(code_size) || took_a_wide_address() || follows_the_manual(code_size);
}

static void agrees_with_the_processor(void **state)
{
    unsigned code_size = (uintptr_t)*state, completed = 0, faulted = 0, allowed = 0, wrong = 0;

    prepare(code_size);
    for (unsigned i = 0; i < CASES; i++) {
        struct instruction instruction;
        u8 bytes[INSTRUCTION_MAX];

        make_case(code_size, bytes, &instruction);
        start.registers = guest.registers;
        memcpy(start.ram, guest.ram, WRITABLE_SIZE);
        /* What is unsupported is a bus lock, which may be forbidden. */
        if (run_emulator() == EMUL_UNSUPPORTED || leaves_the_window())
            continue;
        run_processor();

        const char *topic = difference(code_size);
        unsigned our_vector = ours.vector, their_vector = theirs.vector;

        if (!topic)
            *(ours.vector == VECTOR_DB ? &completed : &faulted) += 1;
        else if (took_a_wide_address() || follows_the_manual(code_size) ||
                 only_the_order_differs(code_size))
            allowed++;
        else if (wrong++ < REPORTS_MAX)
            print_error("case %u, %s: %s%s; vector %u, and the processor's %u\n", i, topic,
                        hex_of(bytes, instruction.length),
                        emul_operation_name(instruction.operation), our_vector, their_vector);
    }
    print_message("%u completed and %u faulted alike; %u differed as the manuals allow\n",
                  completed, faulted, allowed);
    assert_int_equal(wrong, 0);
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
