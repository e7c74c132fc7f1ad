/* What each kind of kernel finds in memory, and what is said of bad files. */
#include <string.h>

#include "samples.h"
#include "unit.h"

static struct loaded vm;
static u8 image[SAMPLE_SIZE];
static const char initrd[5000] = "the initrd";
static const struct load_request full = {.initrd = {"initrd.img", initrd, sizeof(initrd)},
                                         .cmdline = "console=ttyS0"};

static u64 get(u64 address, size_t size)
{
    return sample_get(&vm, address, size);
}

static const char *text_at(u64 address)
{
    return guest_map_pointer(&vm.map, GPA(address));
}

static void load_sample(enum sample_kind kind)
{
    sample_build(kind, image);
    assert_true(sample_load(&vm, 6 * GIB, image, SAMPLE_SIZE, full));
    assert_int_equal(vm.entry.registers.rip, SAMPLE_ADDRESS);
    assert_memory_equal(text_at(SAMPLE_ADDRESS), image + SAMPLE_CODE_OFFSET,
                        SAMPLE_SIZE - SAMPLE_CODE_OFFSET);
    assert_int_equal(vm.entry.cr0, 0x11);
    assert_int_equal(vm.entry.segments[SEG_CS].selector, 0x10);
    assert_int_equal(get(vm.entry.segments[SEG_GDTR].base + 0x10, 8), 0x00cf9b000000ffff);
    assert_int_equal(get(vm.entry.segments[SEG_GDTR].base + 0x18, 8), 0x00cf93000000ffff);
}

static void expect_memory_map(u64 address, u64 count, u64 stride)
{
    static const u64 expected[][3] = {{0, 0x9fc00, 1},
                                      {0x9fc00, 0x400, 2},
                                      {0xe0000, 0x20000, 2},
                                      {MIB, 3 * GIB - MIB, 1},
                                      {4 * GIB, 3 * GIB, 1}};

    assert_int_equal(count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        for (unsigned field = 0; field < 3; field++)
            assert_int_equal(get(address + i * stride + field * 8, field < 2 ? 8 : 4),
                             expected[i][field]);
    }
}

static void expect_refusal(u64 memory, size_t size, struct load_request request, const char *words)
{
    assert_false(sample_load(&vm, memory, image, size, request));
    if (!strstr(vm.error.message, words))
        fail_msg("\"%s\" lacks \"%s\"", vm.error.message, words);
}

static void a_bzimage_gets_its_zero_page(void **state)
{
    (void)state;
    load_sample(SAMPLE_BZIMAGE);

    u64 params = vm.entry.registers.gpr[RSI];

    assert_string_equal(text_at(get(params + 0x228, 4)), "console=ttyS0");
    assert_int_equal(get(params + 0x218, 4), 2 * GIB - 2 * PAGE_SIZE);
    assert_string_equal(text_at(get(params + 0x218, 4)), initrd);
    assert_int_equal(get(params + 0x21c, 4), sizeof(initrd));
    assert_int_equal(get(params + 0x210, 1), 0xff);
    assert_memory_equal(text_at(get(params + 0x70, 8)), "RSD PTR ", 8);
    expect_memory_map(params + 0x2d0, get(params + 0x1e8, 1), 20);

    image[0x234] = 0; /* not relocatable */
    assert_true(sample_load(&vm, 32 * MIB, image, SAMPLE_SIZE, full));
    assert_int_equal(vm.entry.registers.rip, MIB);
}

static void a_pvh_kernel_gets_its_start_info(void **state)
{
    (void)state;
    load_sample(SAMPLE_PVH);

    u64 info = vm.entry.registers.gpr[RBX], module = get(info + 16, 8);

    assert_int_equal(get(info, 8), 0x1336ec578);
    assert_int_equal(get(info + 12, 4), 1);
    assert_string_equal(text_at(get(module, 8)), initrd);
    assert_int_equal(get(module + 8, 8), sizeof(initrd));
    assert_string_equal(text_at(get(info + 24, 8)), "console=ttyS0");
    assert_memory_equal(text_at(get(info + 32, 8)), "RSD PTR ", 8);
    expect_memory_map(get(info + 40, 8), get(info + 48, 4), 24);
}

static void multiboot_images_get_their_information(void **state)
{
    (void)state;
    for (unsigned kind = SAMPLE_MULTIBOOT_ELF; kind <= SAMPLE_MULTIBOOT_FLAT; kind++) {
        load_sample(kind);

        u64 info = vm.entry.registers.gpr[RBX], module = get(info + 24, 4);

        assert_int_equal(vm.entry.registers.gpr[RAX], 0x2badb002);
        assert_int_equal(get(info, 4), 0x24d);
        assert_int_equal(get(info + 8, 4), (3 * GIB - MIB) / KIB);
        assert_string_equal(text_at(get(info + 16, 4)), "vmlinuz console=ttyS0");
        assert_int_equal(get(info + 20, 4), 1);
        assert_string_equal(text_at(get(module, 4)), initrd);
        assert_int_equal(get(module + 4, 4) - get(module, 4), sizeof(initrd));
        assert_string_equal(text_at(get(module + 8, 4)), "initrd.img");
        assert_int_equal(get(get(info + 48, 4), 4), 20);
        expect_memory_map(get(info + 48, 4) + 4, get(info + 44, 4) / 24, 24);
    }
}

static void every_truncation_is_refused(void **state)
{
    (void)state;
    for (unsigned kind = 0; kind < SAMPLE_KINDS; kind++) {
        sample_build(kind, image);
        /* A bzImage states its size only to 16 bytes. */
        for (size_t size = 0; size <= SAMPLE_SIZE - 16; size++)
            expect_refusal(20 * MIB, size, (struct load_request){0},
                           size < 0x206 ? "vmlinuz is " : "vmlinuz is truncated");
    }
}

static void too_little_memory_is_said_plainly(void **state)
{
    struct load_request huge = {.initrd = {"big.img", initrd, 3 * GIB}};

    (void)state;
    for (unsigned kind = 0; kind < SAMPLE_KINDS; kind++) {
        sample_build(kind, image);
        assert_true(sample_load(&vm, 20 * MIB, image, SAMPLE_SIZE, (struct load_request){0}));
        expect_refusal(2 * MIB, SAMPLE_SIZE, (struct load_request){0},
                       "too little memory for vmlinuz: loading takes 20 MiB and the VM has 2 MiB");
        expect_refusal(20 * MIB, SAMPLE_SIZE, full, "vmlinuz and initrd.img: loading takes 21 MiB");
        expect_refusal(6 * GIB, SAMPLE_SIZE, huge, "big.img is too large");
    }
}

static void a_long_command_line_is_refused(void **state)
{
    static char cmdline[2049];
    struct load_request request = {.cmdline = memset(cmdline, 'x', 2048)};

    (void)state;
    sample_build(SAMPLE_BZIMAGE, image);
    expect_refusal(20 * MIB, SAMPLE_SIZE, request, "has 2048 characters and vmlinuz takes 2047");
    request.cmdline++;
    assert_true(sample_load(&vm, 20 * MIB, image, SAMPLE_SIZE, request));
}

static void damaged_headers_name_their_fault(void **state)
{
    static const struct {
        enum sample_kind kind;
        unsigned offset, size;
        u64 value;
        const char *words;
    } cases[] = {
        {SAMPLE_BZIMAGE, 0x206, 2, 0x200, "too old"},
        {SAMPLE_BZIMAGE, 0x1f4, 4, 0, "no code"},
        {SAMPLE_BZIMAGE, 0x258, 8, UINT64_MAX, "first 3 GiB"},
        {SAMPLE_BZIMAGE, 0x202, 1, 0, "not a kernel"},
        {SAMPLE_PVH, 18, 2, 183, "another processor"},
        {SAMPLE_PVH, 32, 8, UINT64_MAX, "truncated"},
        {SAMPLE_PVH, 56, 2, 0xffff, "table of segments"},
        {SAMPLE_PVH, 64 + 24, 8, 0x80000, "holds the boot information"},
        {SAMPLE_PVH, 64 + 40, 8, 1, "larger in the file"},
        {SAMPLE_PVH, 0x100, 4, UINT32_MAX, "neither a PVH entry nor"},
        {SAMPLE_PVH, 0x124, 4, 5, "entry point"},
        {SAMPLE_PVH, 0, 2, 0x8b1f, "gzip"},
        {SAMPLE_MULTIBOOT_ELF, 0, 1, 0, "not ELF"},
        {SAMPLE_MULTIBOOT_ELF, 0x104, 8, 0xe4524ff600000008, "unknown feature"},
        {SAMPLE_MULTIBOOT_FLAT, 0x110, 4, 0, "out of order"},
        {SAMPLE_MULTIBOOT_FLAT, 0x11c, 4, 0, "entry point"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        sample_build(cases[i].kind, image);
        sample_put(image, cases[i].offset, cases[i].size, cases[i].value);
        expect_refusal(32 * MIB, SAMPLE_SIZE, full, cases[i].words);
        assert_string_equal(vm.error.code, "bad_kernel");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bzimage_gets_its_zero_page),
        cmocka_unit_test(a_pvh_kernel_gets_its_start_info),
        cmocka_unit_test(multiboot_images_get_their_information),
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(too_little_memory_is_said_plainly),
        cmocka_unit_test(a_long_command_line_is_refused),
        cmocka_unit_test(damaged_headers_name_their_fault),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
