/* The translator on the real shadow MMU, at a kernel's addresses: the pages that it uses inline
 * must follow the guest's flushes and rights, and the guards of other vCPUs. */
#include "test.h"
#include "translator/translator.h"

#define LINK   (PTE_PRESENT | PTE_WRITABLE | PTE_USER | PTE_ACCESSED)
#define KERNEL (PTE_PRESENT | PTE_WRITABLE | PTE_ACCESSED | PTE_DIRTY)

/* Each of these gigabytes has a directory, whose first entry links to a leaf. */
#define TEXT UINT64_C(0xffffffff80000000)
#define HEAP UINT64_C(0xffff888000000000)

#define LOAD  TEXT
#define STORE (TEXT + 16)
#define FILL  (TEXT + 32)

enum frame {
    ROOT = 0x1000,
    TEXT_TABLES = 0x2000,
    HEAP_TABLES = 0x5000,
    CODE = 0x10000,
    OTHER_CODE = 0x11000,
    DATA = 0x200000,
    OTHER_DATA = 0x400000,
};

#define DIRECTORY(tables) ((tables) + PAGE_SIZE)
#define LEAF(tables)      ((tables) + 2 * PAGE_SIZE)

static struct mmu mmu;
static struct mmu_cpu cpu, other_cpu;
static struct registers registers;
static struct emul emul;
static struct translator translator;
static struct paging_state paging;

static struct emul_mode mode(struct emul *unused)
{
    (void)unused;
    return (struct emul_mode){.cs_attributes = SEGMENT_LONG};
}

static void get_segment(struct emul *unused, enum segment_register which, struct segment *segment)
{
    (void)unused;
    (void)which;
    *segment = (struct segment){0};
}

static u32 read_dr7(struct emul *unused)
{
    (void)unused;
    return 0;
}

static void put(u64 gpa, u64 value)
{
    assert_true(mmu_write_physical(&cpu, GPA(gpa), &value, sizeof value));
}

static u64 get(u64 gpa)
{
    return *(const u64 *)guest_map_pointer(&mmu.map, GPA(gpa));
}

static void map(u64 address, u64 tables, u64 entry)
{
    put(ROOT + 8 * level_index(address, 4), tables | LINK);
    put(tables + 8 * level_index(address, 3), DIRECTORY(tables) | LINK);
    put(DIRECTORY(tables), LEAF(tables) | LINK);
    put(LEAF(tables), entry);
}

static int start(void **state)
{
    static const struct emul_ops ops = {
        .mode = mode, .get_segment = get_segment, .read_dr7 = read_dr7};
    struct mmu_settings settings = {.memory = 8 * MIB, .vcpus = 2, .limits.address_bits = 40};
    struct error error;

    (void)state;
    paging = (struct paging_state){CR0_PE | CR0_PG | CR0_WP, ROOT, CR4_PAE | CR4_PGE | CR4_SMAP,
                                   .efer = EFER_LME | EFER_LMA | EFER_NXE};
    assert_true(mmu_create(&mmu, &settings, MODE_SHADOW, &error) &&
                mmu_add_cpu(&mmu, &cpu, 0, 0, &error) &&
                mmu_add_cpu(&mmu, &other_cpu, 1, 1, &error) &&
                emul_create(&emul, &ops, &registers, &cpu, &error));
    map(TEXT, TEXT_TABLES, CODE | KERNEL | PTE_GLOBAL);
    map(HEAP, HEAP_TABLES, DATA | KERNEL);
    put(CODE + LOAD % PAGE_SIZE, 0xf4078b48);  /* mov rax, [rdi]; hlt */
    put(CODE + STORE % PAGE_SIZE, 0xf4078948); /* mov [rdi], rax; hlt */
    put(CODE + FILL % PAGE_SIZE, 0xf4ab48);    /* stosq; hlt */
    put(DATA, 1);
    put(OTHER_DATA, 2);
    mmu_attach(&cpu, &paging);
    mmu_attach(&other_cpu, &paging);
    registers.rflags = RFLAGS_FIXED;
    translator = (struct translator){.emul = &emul};
    return 0;
}

static int finish(void **state)
{
    (void)state;
    translator_destroy(&translator);
    emul_destroy(&emul);
    mmu_destroy(&mmu);
    return 0;
}

/* On the first word of the heap. TRANSLATOR_CALLS means that it has reached the HLT. */
static enum translator_stop run(u64 rip)
{
    registers.rip = rip;
    registers.gpr[RDI] = HEAP;
    emul_hold_state(&emul);

    enum translator_stop stop = translator_run(&translator, 100);

    emul_release_state(&emul);
    assert_false(cpu.stores_directly);
    return stop;
}

static u64 load(void)
{
    assert_int_equal(run(LOAD), TRANSLATOR_CALLS);
    return registers.gpr[RAX];
}

static u64 translations(void)
{
    return cpu.counters.hash_hits + cpu.counters.hash_misses;
}

#define assert_page_fault(at, expected_address, expected_code)                                     \
    do {                                                                                           \
        assert_int_equal(run(at), TRANSLATOR_FAULTED);                                             \
        assert_int_equal(emul.fault.vector, VECTOR_PF);                                            \
        assert_int_equal(emul.fault.address, expected_address);                                    \
        assert_int_equal(emul.fault.error_code, expected_code);                                    \
        assert_int_equal(registers.rip, at);                                                       \
    } while (0)

TEST(a_page_stays_inline_until_its_invlpg)
{
    assert_int_equal(load(), 1);

    u64 before = translations();

    put(LEAF(HEAP_TABLES), OTHER_DATA | KERNEL);
    mmu_invlpg(&cpu, GVA(5 * GIB));
    assert_int_equal(load(), 1);
    assert_int_equal(translations(), before);
    mmu_invlpg(&cpu, GVA(HEAP));
    assert_int_equal(load(), 2);
}

TEST(invlpg_anywhere_in_a_large_page_drops_all_of_it)
{
    put(DIRECTORY(HEAP_TABLES), DATA | KERNEL | PTE_LARGE);
    assert_int_equal(load(), 1);
    put(DIRECTORY(HEAP_TABLES), OTHER_DATA | KERNEL | PTE_LARGE);
    mmu_invlpg(&cpu, GVA(HEAP + MIB + PAGE_SIZE));
    assert_int_equal(load(), 2);
}

TEST(a_cr3_load_drops_all_but_global_pages)
{
    assert_int_equal(load(), 1);
    put(LEAF(HEAP_TABLES), OTHER_DATA | KERNEL | PTE_GLOBAL);
    mmu_load_cr3(&cpu, ROOT, NULL);
    assert_int_equal(load(), 2);

    u64 before = translations();

    put(LEAF(HEAP_TABLES), DATA | KERNEL | PTE_GLOBAL);
    mmu_load_cr3(&cpu, ROOT, NULL);
    assert_int_equal(load(), 2);
    assert_int_equal(translations(), before);
    paging.cr4 &= ~CR4_PGE;
    mmu_set_state(&cpu, &paging);
    assert_int_equal(load(), 1);
}

TEST(code_that_is_remapped_or_loses_its_right_to_run_is_not_run)
{
    assert_int_equal(load(), 1);
    put(OTHER_CODE, 0xf400000007b8); /* mov eax, 7; hlt */
    put(LEAF(TEXT_TABLES), OTHER_CODE | KERNEL);
    mmu_invlpg(&cpu, GVA(TEXT));
    assert_int_equal(load(), 7);
    put(LEAF(TEXT_TABLES), OTHER_CODE | KERNEL | PTE_NO_EXECUTE);
    mmu_invlpg(&cpu, GVA(TEXT));
    assert_page_fault(LOAD, LOAD, PF_PRESENT | PF_FETCH);
}

TEST(a_store_sets_the_dirty_bit_and_needs_the_right_to_write)
{
    put(LEAF(HEAP_TABLES), DATA | (KERNEL & ~PTE_DIRTY));
    load();
    assert_false(get(LEAF(HEAP_TABLES)) & PTE_DIRTY);
    assert_int_equal(run(STORE), TRANSLATOR_CALLS);
    assert_true(get(LEAF(HEAP_TABLES)) & PTE_DIRTY);
    put(LEAF(HEAP_TABLES), DATA | (KERNEL & ~PTE_WRITABLE));
    mmu_invlpg(&cpu, GVA(HEAP));
    load();
    assert_page_fault(STORE, HEAP, PF_PRESENT | PF_WRITE);
    assert_page_fault(FILL, HEAP, PF_PRESENT | PF_WRITE);
}

TEST(clearing_ac_drops_the_pages_of_programs)
{
    put(LEAF(HEAP_TABLES), DATA | KERNEL | PTE_USER);
    for (unsigned round = 0; round < 2; round++) {
        registers.rflags |= RFLAGS_AC;
        assert_int_equal(load(), 1);
        assert_int_equal(run(STORE), TRANSLATOR_CALLS);
        registers.rflags &= ~RFLAGS_AC;
        assert_page_fault(round ? LOAD : STORE, HEAP, round ? PF_PRESENT : PF_PRESENT | PF_WRITE);
    }
}

static void store_after_another_vcpu_takes_the_page_for_its_root(u64 rip)
{
    registers.gpr[RAX] = 0;
    assert_int_equal(run(rip), TRANSLATOR_CALLS);
    put(DATA + 8 * level_index(TEXT, 4), TEXT_TABLES | LINK);
    mmu_load_cr3(&other_cpu, DATA, NULL);
    assert_int_equal(mmu_page_fault(&other_cpu, &(struct fault){.gva = GVA(TEXT)}), FAULT_RESUME);
    assert_true(mmu_is_guarded(&cpu, GPA(DATA)));
    registers.gpr[RAX] = HEAP_TABLES | LINK;
    assert_int_equal(run(rip), TRANSLATOR_SAVED_EXIT);
    assert_int_equal(get(DATA), HEAP_TABLES | LINK);
    mmu_audit(&mmu);
}

TEST(a_store_to_a_page_guarded_since_the_last_run_is_seen)
{
    store_after_another_vcpu_takes_the_page_for_its_root(STORE);
}

TEST(so_is_that_of_a_string_instruction)
{
    store_after_another_vcpu_takes_the_page_for_its_root(FILL);
}

TEST(calls_and_returns_work_beyond_32_bits)
{
    u64 far = HEAP + PAGE_SIZE;

    put(LEAF(HEAP_TABLES) + 8, OTHER_CODE | KERNEL);
    put(OTHER_CODE, 0x48ffffeff9058b48); /* mov rax, [the heap], by RIP; then the prefix of */
    put(OTHER_CODE + 8, 0xc3c301);       /* add rbx, rax; ret */
    put(CODE + 64, 0xf4fa75c9ffd6ff);    /* call rsi; dec ecx; jnz to the call; hlt */
    registers.gpr[RSP] = HEAP + PAGE_SIZE;
    registers.gpr[RSI] = far;
    registers.gpr[RCX] = 10;
    registers.gpr[RBX] = 0;
    assert_int_equal(run(TEXT + 64), TRANSLATOR_CALLS);
    assert_int_equal(translator.ran, 60);
    assert_int_equal(registers.gpr[RBX], 10);
    assert_int_equal(get(DATA + PAGE_SIZE - 8), TEXT + 66);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_page_stays_inline_until_its_invlpg, start, finish),
        cmocka_unit_test_setup_teardown(invlpg_anywhere_in_a_large_page_drops_all_of_it, start,
                                        finish),
        cmocka_unit_test_setup_teardown(a_cr3_load_drops_all_but_global_pages, start, finish),
        cmocka_unit_test_setup_teardown(code_that_is_remapped_or_loses_its_right_to_run_is_not_run,
                                        start, finish),
        cmocka_unit_test_setup_teardown(a_store_sets_the_dirty_bit_and_needs_the_right_to_write,
                                        start, finish),
        cmocka_unit_test_setup_teardown(clearing_ac_drops_the_pages_of_programs, start, finish),
        cmocka_unit_test_setup_teardown(a_store_to_a_page_guarded_since_the_last_run_is_seen, start,
                                        finish),
        cmocka_unit_test_setup_teardown(so_is_that_of_a_string_instruction, start, finish),
        cmocka_unit_test_setup_teardown(calls_and_returns_work_beyond_32_bits, start, finish),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
