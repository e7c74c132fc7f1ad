/* Any bytes as ACPI tables: as each kind of table under a sound root, and as raw memory. */
// sources: hv/host/acpi.c
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "host/acpi.h"

#define HEADER_SIZE 36

/* Above any address in the input. */
enum {
    RSDP = 0x1000000,
    RSDT,
    TABLE
};

static const u8 *input;
static size_t input_size;
static u8 *table;

static const void *map(u64 address, u64 size)
{
    static const u32 rsdp[5] = {0x20445352, 0x20525450, 0, 0, RSDT}; /* "RSD PTR " */
    static const u32 rsdt[10] = {0x54445352, sizeof rsdt, [9] = TABLE};

    if (address == RSDP)
        return size <= sizeof rsdp ? rsdp : NULL;
    if (address == RSDT)
        return size <= sizeof rsdt ? rsdt : NULL;
    if (address == TABLE)
        return size <= HEADER_SIZE + input_size ? table : NULL;
    return address <= input_size && size <= input_size - (address - 1) ? input + address - 1 : NULL;
}

static void parse(u64 rsdp)
{
    static struct acpi acpi;

    acpi_parse(rsdp, map, &acpi);
    assert(acpi.ioapic_count <= ACPI_MAX_IOAPICS && acpi.pci_range_count <= ACPI_MAX_PCI_RANGES);
    assert(acpi.console.irq < ACPI_ISA_IRQS);
    assert(!acpi.console.base.address || acpi.console.base.bytes);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size);

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
    static const char *const signatures[] = {"APIC", "FACP", "HPET", "MCFG", "SPCR", "SSDT"};
    u32 length = (u32)(HEADER_SIZE + size);

    input = data;
    input_size = size;
    table = calloc(1, length);
    memcpy(table + 4, &length, sizeof length);
    memcpy(table + HEADER_SIZE, data, size);
    for (unsigned i = 0; i < COUNT_OF(signatures); i++) {
        memcpy(table, signatures[i], 4);
        parse(RSDP);
    }
    parse(1);
    free(table);
    return 0;
}
