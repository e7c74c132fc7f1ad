/* The ways into and out of a kernel, against the manuals: the SDM's "INT n", "IRET", "POPF",
 * "SYSCALL", "SYSRET" and "SWAPGS" in vol. 2, and the same in vol. 3 of AMD's. */
#include <string.h>

#include "checks.h"

#define GDT        PAGE(1)
#define IDT        PAGE(2)
#define TSS        PAGE(3)
#define OLD_STACK  (PAGE(5) - 0x108)
#define ZERO_STACK (PAGE(6) - 0x208)
#define IST_STACK  (PAGE(7) - 0x308)

#define VECTOR       0x21
#define HANDLER      UINT64_C(0xffffffff81234567)
#define KERNEL_CS    0x10
#define KERNEL_SS    0x18
#define USER_SS      0x2b
#define USER_CS      0x33
#define INTERRUPT    0x8e
#define TRAP         0x8f
#define ERROR_CODE   (&(u32){0x1234})
#define IOPL         BITS(13, 12)
#define VIF_AND_VIP  BITS(20, 19)
#define ID           BIT(21)
#define STATUS_FLAGS (RFLAGS_CF | RFLAGS_PF | RFLAGS_AF | RFLAGS_ZF | RFLAGS_SF | RFLAGS_OF)
#define POPPED       (STATUS_FLAGS | RFLAGS_IF | RFLAGS_DF | IOPL | RFLAGS_NT | RFLAGS_AC | ID)
#define OLD_FLAGS    (RFLAGS_FIXED | RFLAGS_CF | RFLAGS_IF | RFLAGS_DF | RFLAGS_AC)

static unsigned width;

static void put_descriptor(u16 selector, u64 attributes)
{
    guest_put(GDT + selector, 0xffff | (attributes | 0xf00) << 40, 8);
}

static u64 gate(void)
{
    return IDT + 2 * width * VECTOR;
}

static u64 handler(void)
{
    return width == 8 ? HANDLER : (u32)HANDLER;
}

static void start(unsigned code_size)
{
    guest_reset(width = code_size, 0);
    guest.cpu.walker.state.efer |= EFER_SCE;
    guest.segments[SEG_GDTR] = (struct segment){GDT, .limit = 0x37};
    guest.segments[SEG_IDTR] = (struct segment){IDT, .limit = 2 * width * (VECTOR + 1) - 1};
    guest.segments[SEG_TR] = (struct segment){TSS, 0x67, .attributes = 0x8b};
    guest.segments[SEG_CS].selector = KERNEL_CS;
    guest.segments[SEG_SS].selector = KERNEL_SS;
    put_descriptor(KERNEL_CS, guest.segments[SEG_CS].attributes);
    put_descriptor(KERNEL_SS, DATA_SEGMENT);
    put_descriptor(USER_CS & ~3, guest.segments[SEG_CS].attributes | SEGMENT_DPL);
    put_descriptor(USER_SS & ~3, DATA_SEGMENT | SEGMENT_DPL);
    guest_put(gate(), (u16)HANDLER | KERNEL_CS << 16 | (u64)INTERRUPT << 40 | HANDLER >> 16 << 48,
              8);
    guest_put(gate() + 8, HANDLER >> 32, 8);
    guest_put(TSS + 4, width == 8 ? ZERO_STACK : ZERO_STACK | (u64)KERNEL_SS << 32, 8);
    guest_put(TSS + 0x24 + 8 * 2, IST_STACK, 8); /* IST3 */
    GPR(RSP) = OLD_STACK;
    guest.registers.rflags = OLD_FLAGS;
    guest.star = UINT64_C(0x00230010) << 32;
    guest.lstar = HANDLER;
}

static void become_user(u16 code_attributes)
{
    guest.segments[SEG_CS].selector = USER_CS;
    guest.segments[SEG_CS].attributes = code_attributes | SEGMENT_DPL;
    guest.segments[SEG_SS].selector = USER_SS;
    guest.segments[SEG_SS].attributes |= SEGMENT_DPL;
}

static bool deliver(const u32 *error_code)
{
    emul_hold_state(&guest.emul);

    bool done = emul_deliver(&guest.emul, VECTOR, error_code);

    emul_release_state(&guest.emul);
    return done;
}

static bool execute(const char *code)
{
    guest_put_code(guest.registers.rip, code, strlen(code));
    assert_int_equal(emul_decode(&guest.emul), EMUL_DONE);
    return emul_execute_system(&guest.emul);
}

static void put_words(const u64 *words, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        guest_put(GPR(RSP) + i * width, words[i], width);
}

static void expect_frame(u64 top, const u64 *words, unsigned count)
{
    assert_int_equal(GPR(RSP), top - count * width);
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(guest_get(GPR(RSP) + i * width, width), words[i]);
    assert_int_equal(guest_get(top, 8) | guest_get(GPR(RSP) - 8, 8), 0);
    assert_int_equal(guest.registers.rip, handler());
    assert_int_equal(guest.segments[SEG_CS].selector, KERNEL_CS);
    assert_int_equal(guest.segments[SEG_CS].attributes, width == 8 ? LONG_SEGMENT : CODE_SEGMENT);
    assert_int_equal(guest.emul.cpl, 0);
    assert_int_equal(guest.emul.code_size, width);
}

#define WORDS(...) (const u64[]){__VA_ARGS__}, COUNT_OF(((const u64[]){__VA_ARGS__}))

#define assert_segment(which, expected_selector, expected_attributes)                              \
    do {                                                                                           \
        assert_int_equal(guest.segments[which].selector, expected_selector);                       \
        assert_int_equal(guest.segments[which].attributes, expected_attributes);                   \
    } while (0)

/* With no code, it is a delivery. */
static bool is_refused_untouched(const char *code)
{
    static struct guest before;

    if (code)
        guest_put_code(guest.registers.rip, code, strlen(code));
    before = guest;
    return !(code ? execute(code) : deliver(ERROR_CODE)) &&
           !memcmp(&before.registers, &guest.registers, sizeof guest.registers) &&
           !memcmp(before.segments, guest.segments, sizeof guest.segments) &&
           !memcmp(before.ram, guest.ram, sizeof guest.ram) && !guest.logged &&
           before.kernel_gs_base == guest.kernel_gs_base;
}

/* `set_up` must make a case that is carried out, and `change` one that is not. */
#define assert_refused(set_up, code, change)                                                       \
    do {                                                                                           \
        (set_up);                                                                                  \
        assert_false(is_refused_untouched(code));                                                  \
        (set_up);                                                                                  \
        (change);                                                                                  \
        assert_true(is_refused_untouched(code));                                                   \
    } while (0)

/* ---- Events ---- */

TEST(in_long_mode_the_stack_is_aligned_and_always_saved)
{
    u64 flags = OLD_FLAGS | RFLAGS_RF | RFLAGS_NT;

    start(8);
    guest.registers.rflags = flags;
    assert_true(deliver(ERROR_CODE));
    expect_frame(OLD_STACK - 8, WORDS(0x1234, WINDOW, KERNEL_CS, flags, OLD_STACK, KERNEL_SS));
    assert_int_equal(guest.registers.rflags, OLD_FLAGS & ~RFLAGS_IF);
    assert_segment(SEG_SS, KERNEL_SS, DATA_SEGMENT);
}

TEST(a_trap_gate_leaves_interrupts_on)
{
    start(8);
    guest_put(gate() + 5, TRAP, 1);
    assert_true(deliver(NULL));
    expect_frame(OLD_STACK - 8, WORDS(WINDOW, KERNEL_CS, OLD_FLAGS, OLD_STACK, KERNEL_SS));
    assert_int_equal(guest.registers.rflags, OLD_FLAGS);
}

TEST(from_a_program_the_stack_is_the_tss_s_and_ss_is_null)
{
    start(8);
    become_user(LONG_SEGMENT);
    assert_true(deliver(NULL));
    expect_frame(ZERO_STACK - 8, WORDS(WINDOW, USER_CS, OLD_FLAGS, OLD_STACK, USER_SS));
    assert_segment(SEG_SS, 0, 0);
    assert_int_equal(guest.last_access, PF_WRITE); /* a supervisor's, whatever AC says */
}

TEST(a_gate_s_own_stack_is_used_from_any_level)
{
    start(8);
    guest_put(gate() + 4, 3, 1);
    assert_true(deliver(NULL));
    expect_frame(IST_STACK - 8, WORDS(WINDOW, KERNEL_CS, OLD_FLAGS, OLD_STACK, KERNEL_SS));
    start(8);
    guest_put(gate() + 4, 3, 1);
    become_user(LONG_SEGMENT);
    assert_true(deliver(NULL));
    expect_frame(IST_STACK - 8, WORDS(WINDOW, USER_CS, OLD_FLAGS, OLD_STACK, USER_SS));
}

/* The kernel's addresses are 64 bits wide, whatever the program's are. */
TEST(from_a_32_bit_program_a_frame_may_cross_pages_above_4_gib)
{
    u64 high = BITS(63, 47), top = high + PAGE(6) + 16;

    start(8);
    become_user(CODE_SEGMENT);
    guest_put(TSS + 4, top, 8);
    guest.moved_by = high;
    guest.segments[SEG_GDTR].base += high;
    guest.segments[SEG_IDTR].base += high;
    guest.segments[SEG_TR].base += high;
    assert_true(deliver(NULL));
    expect_frame(top, WORDS(WINDOW, USER_CS, OLD_FLAGS, OLD_STACK, USER_SS));
}

TEST(in_protected_mode_the_stack_is_saved_only_if_it_changes)
{
    start(4);
    GPR(RSP) = OLD_STACK + 2;
    assert_true(deliver(ERROR_CODE));
    expect_frame(OLD_STACK + 2, WORDS(0x1234, WINDOW, KERNEL_CS, OLD_FLAGS));
    assert_int_equal(guest.registers.rflags, OLD_FLAGS & ~RFLAGS_IF);
    start(4);
    become_user(CODE_SEGMENT);
    assert_true(deliver(NULL));
    expect_frame(ZERO_STACK, WORDS(WINDOW, USER_CS, OLD_FLAGS, OLD_STACK, USER_SS));
    assert_segment(SEG_SS, KERNEL_SS, DATA_SEGMENT);
    assert_int_equal(guest.segments[SEG_SS].limit, UINT32_MAX);
}

TEST(a_32_bit_frame_that_wraps_round_is_left_to_the_processor)
{
    start(4);
    guest.moved_by = -GDT;
    guest.segments[SEG_GDTR].base = 0;
    guest.segments[SEG_IDTR].base = IDT - GDT;
    GPR(RSP) = 8;
    assert_true(is_refused_untouched(NULL));
    GPR(RSP) = PAGE_SIZE;
    assert_true(deliver(NULL));
}

static void start_as_user(unsigned code_size)
{
    start(code_size);
    become_user(guest.segments[SEG_CS].attributes);
}

TEST(an_unusual_delivery_is_refused)
{
    for (unsigned size = 4; size <= 8; size += 4) {
        u64 code = size == 8 ? LONG_SEGMENT : CODE_SEGMENT;

        assert_refused(start(size), NULL, guest.segments[SEG_IDTR].limit--);
        assert_refused(start(size), NULL, guest_put(gate() + 5, INTERRUPT & 0x7f, 1));
        assert_refused(start(size), NULL, guest_put(gate() + 5, 0x85, 1)); /* a task gate */
        assert_refused(start(size), NULL, guest_put(gate() + 5, 0x86, 1)); /* a 286's */
        assert_refused(start(size), NULL, guest_put(gate() + 2, 0, 2));
        assert_refused(start(size), NULL, guest_put(gate() + 2, KERNEL_SS, 2));
        assert_refused(start(size), NULL, guest_put(gate() + 2, USER_CS & ~3, 2));
        assert_refused(start(size), NULL, guest.segments[SEG_GDTR].limit = KERNEL_CS + 6);
        assert_refused(start(size), NULL, put_descriptor(KERNEL_CS, code & ~1)); /* not accessed */
        assert_refused(start(size), NULL, put_descriptor(KERNEL_CS, code | 4));  /* conforming */
        assert_refused(start(size), NULL, put_descriptor(KERNEL_CS, code & ~SEGMENT_PRESENT));
        assert_refused(start(size), NULL, put_descriptor(KERNEL_CS, code ^ 0x6000)); /* L and D */
        assert_refused(start(size), NULL, guest.pages[2].absent = true);
        assert_refused(start(size), NULL, guest.pages[2].gpa = DEVICE);
        assert_refused(start(size), NULL, guest.pages[1].gpa = DEVICE);
        assert_refused(start(size), NULL, guest.pages[4].read_only = true);
        assert_refused(start(size), NULL, guest.pages[4].gpa = DEVICE);
        assert_refused((start(size), GPR(RSP) = PAGE(5) + 2 * size), NULL,
                       guest.pages[5].absent = true);
        assert_refused(start(size), NULL, guest.registers.rflags |= RFLAGS_TF);
        assert_refused(start(size), NULL, guest_watch(0, PAGE(7), WATCH_WRITES));
        assert_refused(start_as_user(size), NULL, guest.segments[SEG_TR].limit = 10);
    }
    assert_refused(start(8), NULL, guest_put(gate() + 8, 0x8000, 4)); /* not canonical */
    assert_refused(start(8), NULL, GPR(RSP) |= BIT(60));
    assert_refused(start(4), NULL, guest_put(GDT + KERNEL_CS + 6, 0x40, 1)); /* its limit */
    assert_refused(start(4), NULL, guest.segments[SEG_SS].base = 16);
    assert_refused(start(4), NULL, guest.cpu.walker.state.cr0 = 0);
    assert_refused(start_as_user(4), NULL, guest.registers.rflags |= RFLAGS_VM);
    assert_refused(start_as_user(4), NULL, guest.segments[SEG_TR].attributes = 0x83);
    assert_refused(start_as_user(4), NULL, guest_put(TSS + 8, 0, 2));
    assert_refused(start_as_user(4), NULL, guest_put(TSS + 8, USER_SS, 2));
}

/* ---- Instructions ---- */

#define IRET    (width == 8 ? "\x48\xcf" : "\xcf")
#define POPF    "\x9d"
#define SYSCALL "\x0f\x05"
#define SYSRET  "\x48\x0f\x07"
#define SWAPGS  "\x0f\x01\xf8"
#define CLAC    "\x0f\x01\xca"
#define STAC    "\x0f\x01\xcb"
#define SGDT    "\x0f\x01\x04\x24" /* to the stack */
#define SIDT    "\x0f\x01\x0c\x24"
#define STI     "\xfb"

static void start_in_handler(unsigned code_size)
{
    start(code_size);
    put_words(WORDS(HANDLER, KERNEL_CS, ~(RFLAGS_TF | RFLAGS_VM), IST_STACK, 0));
}

TEST(iret_loads_every_flag_and_in_long_mode_the_stack)
{
    for (unsigned size = 4; size <= 8; size += 4) {
        start_in_handler(size);
        assert_true(execute(IRET));
        assert_int_equal(guest.registers.rip, handler());
        assert_int_equal(guest.registers.rflags, RFLAGS_FIXED | POPPED | VIF_AND_VIP | RFLAGS_RF);
        assert_int_equal(GPR(RSP), size == 8 ? IST_STACK : OLD_STACK + 12);
        assert_segment(SEG_SS, size == 8 ? 0 : KERNEL_SS, size == 8 ? 0 : DATA_SEGMENT);
    }
}

TEST(iret_undoes_a_delivery)
{
    for (unsigned size = 4; size <= 8; size += 4) {
        start(size);

        struct registers before = guest.registers;

        assert_true(deliver(NULL));
        guest.registers.rip = WINDOW + 64;
        assert_true(execute(IRET));
        assert_memory_equal(&guest.registers, &before, sizeof before);
        assert_segment(SEG_SS, KERNEL_SS, DATA_SEGMENT);
    }
}

TEST(an_unusual_iret_is_refused)
{
    for (unsigned size = 4; size <= 8; size += 4) {
        u64 cs = OLD_STACK + size, flags = cs + size;

        assert_refused(start_in_handler(size), IRET, guest_put(cs, USER_CS, 2));
        assert_refused(start_in_handler(size), IRET, guest_put(cs, 0, 2));
        assert_refused(start_in_handler(size), IRET, guest_put(cs, KERNEL_SS, 2));
        assert_refused(start_in_handler(size), IRET, guest_put(flags, RFLAGS_TF, 4));
        assert_refused(start_in_handler(size), IRET, guest_put(flags, RFLAGS_VM, 4));
        assert_refused(start_in_handler(size), IRET, guest.registers.rflags |= RFLAGS_NT);
        assert_refused(start_in_handler(size), IRET, guest.pages[4].absent = true);
        assert_refused(start_in_handler(size), IRET, guest.pages[1].gpa = DEVICE);
        assert_refused(start_in_handler(size), IRET,
                       become_user(guest.segments[SEG_CS].attributes));
        start_in_handler(size);
        assert_true(is_refused_untouched(size == 8 ? "\xcf" : "\x66\xcf"));
    }
    assert_refused(start_in_handler(8), IRET, guest_put(OLD_STACK, BIT(47), 8));
    assert_refused(start_in_handler(8), IRET, guest_put(OLD_STACK + 32, USER_SS, 2));
    assert_refused(start_in_handler(8), IRET, guest_put(OLD_STACK + 32, KERNEL_CS, 2));
}

TEST(popf_leaves_the_virtual_flags_and_clears_rf)
{
    for (unsigned size = 4; size <= 8; size += 4) {
        start(size);
        put_words(WORDS(~RFLAGS_TF, 0));
        assert_true(execute(POPF));
        assert_int_equal(guest.registers.rflags, RFLAGS_FIXED | POPPED);
        guest.registers.rflags |= VIF_AND_VIP | RFLAGS_RF;
        assert_true(execute(POPF));
        assert_int_equal(guest.registers.rflags, RFLAGS_FIXED | VIF_AND_VIP);
        assert_int_equal(GPR(RSP), OLD_STACK + 2 * size);
        assert_int_equal(guest.registers.rip, WINDOW + 2);

        assert_refused(start(size), POPF, put_words(WORDS(RFLAGS_TF)));
        assert_refused(start(size), POPF, guest.pages[4].gpa = DEVICE);
        assert_refused(start(size), POPF, guest.registers.rflags |= RFLAGS_TF);
        start(size);
        assert_true(is_refused_untouched("\x66" POPF));
    }
}

TEST(syscall_saves_and_masks_the_flags_and_keeps_the_stack)
{
    start_as_user(8);
    guest.syscall_mask = RFLAGS_IF | RFLAGS_AC | RFLAGS_FIXED;
    guest.registers.rflags |= RFLAGS_RF; /* by the #UD through which it exits */
    assert_true(execute(SYSCALL));
    assert_int_equal(guest.registers.rip, HANDLER);
    assert_int_equal(guest.registers.rflags, RFLAGS_FIXED | RFLAGS_CF | RFLAGS_DF);
    assert_int_equal(GPR(RCX), WINDOW + 2);
    assert_int_equal(GPR(R11), OLD_FLAGS);
    assert_int_equal(GPR(RSP), OLD_STACK);
    assert_segment(SEG_CS, KERNEL_CS, LONG_SEGMENT);
    assert_segment(SEG_SS, KERNEL_SS, DATA_SEGMENT);
    assert_int_equal(guest.emul.cpl, 0);

    assert_refused(start_as_user(8), SYSCALL, guest.cpu.walker.state.efer &= ~EFER_SCE);
    assert_refused(start_as_user(8), SYSCALL, become_user(CODE_SEGMENT));
    assert_refused(start_as_user(8), SYSCALL, guest.registers.rflags |= RFLAGS_TF);
}

TEST(sysret_goes_to_a_64_bit_program)
{
    start(8);
    GPR(RCX) = 0x7fffffffffff;
    GPR(R11) = ~RFLAGS_TF;
    assert_true(execute(SYSRET));
    assert_int_equal(guest.registers.rip, 0x7fffffffffff);
    assert_int_equal(guest.registers.rflags, 0x3c7fd7 & ~RFLAGS_TF);
    assert_int_equal(GPR(RSP), OLD_STACK);
    assert_segment(SEG_CS, USER_CS, LONG_SEGMENT | SEGMENT_DPL);
    assert_segment(SEG_SS, USER_SS, DATA_SEGMENT | SEGMENT_DPL);
    assert_int_equal(guest.emul.cpl, 3);

    assert_refused(start(8), SYSRET, GPR(RCX) = BIT(47));
    assert_refused(start(8), SYSRET, GPR(R11) = RFLAGS_TF);
    assert_refused(start(8), SYSRET, guest.cpu.walker.state.efer &= ~EFER_SCE);
    assert_refused(start(8), SYSRET, become_user(LONG_SEGMENT));
    start(8);
    assert_true(is_refused_untouched("\x0f\x07"));
}

TEST(swapgs_exchanges_the_bases_alone)
{
    start(8);
    guest.segments[SEG_GS].base = 5;
    guest.kernel_gs_base = HANDLER;
    assert_true(execute(SWAPGS));
    assert_int_equal(guest.segments[SEG_GS].base, HANDLER);
    assert_int_equal(guest.kernel_gs_base, 5);
    assert_segment(SEG_GS, 0, DATA_SEGMENT);
    assert_int_equal(guest.registers.rip, WINDOW + 3);
    assert_refused(start(8), SWAPGS, become_user(LONG_SEGMENT));
}

TEST(sgdt_and_sidt_store_a_limit_and_a_base_of_the_code_s_width)
{
    for (unsigned size = 4; size <= 8; size += 4) {
        start(size);
        guest.segments[SEG_IDTR].base = handler();
        guest_put(OLD_STACK + 2 + size, 0x55, 1);
        assert_true(execute(SGDT));
        assert_int_equal(guest_get(OLD_STACK, 2), 0x37);
        assert_int_equal(guest_get(OLD_STACK + 2, size), GDT);
        assert_true(execute(SIDT));
        assert_int_equal(guest_get(OLD_STACK, 2), guest.segments[SEG_IDTR].limit);
        assert_int_equal(guest_get(OLD_STACK + 2, size), handler());
        assert_int_equal(guest_get(OLD_STACK + 2 + size, 1), 0x55);
        assert_int_equal(guest.registers.rip, WINDOW + 8);

        assert_refused((start(size), GPR(RSP) = PAGE(5) - 4), SGDT, guest.pages[5].absent = true);
        assert_refused(start(size), SIDT, become_user(guest.segments[SEG_CS].attributes));
    }
}

TEST(sti_clac_and_stac_change_one_flag)
{
    start(8);
    assert_true(is_refused_untouched(CLAC));
    guest.cpu.walker.state.cr4 = CR4_SMAP;
    guest.registers.rflags &= ~RFLAGS_IF;
    assert_true(execute(STI) && execute(CLAC));
    assert_int_equal(guest.registers.rflags, OLD_FLAGS & ~RFLAGS_AC);
    assert_true(execute(STAC));
    assert_int_equal(guest.registers.rflags, OLD_FLAGS);
    assert_int_equal(guest.registers.rip, WINDOW + 7);
    become_user(LONG_SEGMENT);
    assert_true(is_refused_untouched(CLAC) && is_refused_untouched(STI));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(in_long_mode_the_stack_is_aligned_and_always_saved),
        cmocka_unit_test(a_trap_gate_leaves_interrupts_on),
        cmocka_unit_test(from_a_program_the_stack_is_the_tss_s_and_ss_is_null),
        cmocka_unit_test(a_gate_s_own_stack_is_used_from_any_level),
        cmocka_unit_test(from_a_32_bit_program_a_frame_may_cross_pages_above_4_gib),
        cmocka_unit_test(in_protected_mode_the_stack_is_saved_only_if_it_changes),
        cmocka_unit_test(a_32_bit_frame_that_wraps_round_is_left_to_the_processor),
        cmocka_unit_test(an_unusual_delivery_is_refused),
        cmocka_unit_test(iret_loads_every_flag_and_in_long_mode_the_stack),
        cmocka_unit_test(iret_undoes_a_delivery),
        cmocka_unit_test(an_unusual_iret_is_refused),
        cmocka_unit_test(popf_leaves_the_virtual_flags_and_clears_rf),
        cmocka_unit_test(syscall_saves_and_masks_the_flags_and_keeps_the_stack),
        cmocka_unit_test(sysret_goes_to_a_64_bit_program),
        cmocka_unit_test(swapgs_exchanges_the_bases_alone),
        cmocka_unit_test(sgdt_and_sidt_store_a_limit_and_a_base_of_the_code_s_width),
        cmocka_unit_test(sti_clac_and_stac_change_one_flag),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
