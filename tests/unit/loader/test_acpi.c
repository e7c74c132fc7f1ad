/* The guest's ACPI tables, judged by iasl: each must disassemble, and compile again, cleanly. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "samples.h"
#include "unit.h"

#define ROOT_POINTER 0xe0000

static struct loaded vm;
static char listing[256 * KIB];

static void install(unsigned cpus, bool has_disk)
{
    u8 image[SAMPLE_SIZE];

    sample_build(SAMPLE_BZIMAGE, image);
    assert_true(sample_load(&vm, 20 * MIB, image, SAMPLE_SIZE,
                            (struct load_request){.cpus = cpus, .has_disk = has_disk}));
}

/* The FADT is table 0, and the MADT table 1. */
static u64 listed_table(unsigned index)
{
    u64 table = sample_get(&vm, sample_get(&vm, ROOT_POINTER + 24, 8) + 36 + index * 8, 8);

    assert_int_equal(sample_get(&vm, sample_get(&vm, ROOT_POINTER + 16, 4) + 36 + index * 4, 4),
                     table);
    return table;
}

/* Puts what iasl says of a table into `listing`, with runs of white space made one space. */
static void disassemble(u64 address)
{
    char path[] = "/tmp/penumbra-acpi-XXXXXX", command[512];
    FILE *file = fdopen(mkstemp(path), "w");

    assert_non_null(file);
    assert_int_equal(
        fwrite(guest_map_pointer(&vm.map, GPA(address)), sample_get(&vm, address + 4, 4), 1, file),
        1);
    assert_int_equal(fclose(file), 0);
    (void)snprintf(command, sizeof(command),
                   "t=%s; (iasl -d $t && iasl $t.dsl && cat $t.dsl) 2>&1 | tr -s '[:space:]' ' ';"
                   "rm -f $t $t.dsl $t.aml",
                   path);

    FILE *output = popen(command, "r");

    assert_non_null(output);
    listing[fread(listing, 1, sizeof(listing) - 1, output)] = 0;
    pclose(output);
    if (!strstr(listing, " 0 Errors, 0 Warnings") || strstr(listing, "Incorrect checksum"))
        fail_msg("%s", listing);
}

static unsigned occurrences(const char *words)
{
    unsigned count = 0;

    for (const char *at = listing; (at = strstr(at, words)); at++)
        count++;
    return count;
}

static void the_root_pointer_and_lists_are_sound(void **state)
{
    u8 sum = 0;

    (void)state;
    install(1, false);
    for (unsigned i = 0; i < 36; i++) {
        sum += sample_get(&vm, ROOT_POINTER + i, 1);
        if (i == 19 || i == 35)
            assert_int_equal(sum, 0);
    }
    disassemble(sample_get(&vm, ROOT_POINTER + 16, 4));
    disassemble(sample_get(&vm, ROOT_POINTER + 24, 8));
}

static void the_fadt_names_the_power_registers(void **state)
{
    (void)state;
    install(1, false);
    disassemble(listed_table(0));
    assert_int_equal(occurrences("PM1A Control Block Address : 00000604"), 1);
    assert_int_equal(occurrences("PM Timer Block Address : 00000608"), 1);
    assert_int_equal(occurrences("Address : 0000000000000CF9"), 1);
    assert_int_equal(occurrences("8042 Present on ports 60/64 (V2) : 0"), 1);
    assert_int_equal(occurrences("RTC Century Index : 32"), 1);
    disassemble(sample_get(&vm, listed_table(0) + 36, 4));
    assert_int_equal(occurrences("Signature : \"FACS\""), 1);
}

static void the_madt_and_dsdt_follow_the_vm(void **state)
{
    (void)state;
    for (unsigned cpus = 1; cpus <= 64; cpus += 63) {
        bool has_disk = cpus > 1;

        install(cpus, has_disk);
        disassemble(listed_table(1));
        assert_int_equal(occurrences("Processor Enabled : 1"), cpus);
        assert_int_equal(occurrences("Address : FEC00000"), 1);
        assert_int_equal(occurrences("[Interrupt Source Override]"), 3);
        disassemble(sample_get(&vm, listed_table(0) + 40, 4));
        assert_int_equal(occurrences("\"ACPI0007\""), cpus);
        assert_int_equal(occurrences("Name (_S5, Package"), 1);
        assert_int_equal(occurrences("IRQNoFlags () {4}"), 1);
        assert_int_equal(occurrences("\"LNRO0005\""), has_disk);
        assert_int_equal(occurrences("Memory32Fixed (ReadWrite, 0xFEB00000"), has_disk);
        assert_int_equal(occurrences("Level, ActiveHigh, Exclusive, ,, ) { 0x00000005"), has_disk);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_root_pointer_and_lists_are_sound),
        cmocka_unit_test(the_fadt_names_the_power_registers),
        cmocka_unit_test(the_madt_and_dsdt_follow_the_vm),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
