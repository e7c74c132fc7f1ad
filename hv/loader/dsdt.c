/* The body of the guest's DSDT: its processors and devices, and how to turn it off. */
#include "dev/layout.h"
#include "lib/format.h"
#include "loader/load.h"

/* Resource descriptors (ACPI 6.5, section 6.4). */
#define TAG_IRQ            0x22
#define TAG_PORTS          0x47
#define TAG_FIXED_MEMORY   0x86
#define TAG_INTERRUPT      0x89
#define DECODES_16_BITS    1
#define MEMORY_WRITABLE    1
#define INTERRUPT_CONSUMER 1 /* level-triggered, active high, exclusive */

#define BYTES_16(value) (u8)(value), (u8)((value) >> 8)
#define BYTES_32(value) BYTES_16(value), BYTES_16((value) >> 16)

static void define_device(struct aml *aml, const char *name, const char *id, const u8 *resources,
                          u8 size)
{
    u8 *device = aml_open_device(aml, name);

    aml_name_string(aml, "_HID", id);
    aml_name_resources(aml, resources, size);
    aml_close(aml, device);
}

static void define_isa_device(struct aml *aml, const char *name, const char *id, u16 port, u8 ports,
                              enum board_irq irq)
{
    const u8 resources[] = {
        /* clang-format off */
        TAG_PORTS, DECODES_16_BITS, BYTES_16(port), BYTES_16(port), 1, ports,
        TAG_IRQ, BYTES_16(BIT(irq)),
        /* clang-format on */
    };

    define_device(aml, name, id, resources, sizeof(resources));
}

static void define_disk(struct aml *aml)
{
    static const u8 resources[] = {
        /* clang-format off */
        TAG_FIXED_MEMORY, BYTES_16(9), MEMORY_WRITABLE, BYTES_32(DISK_ADDRESS), BYTES_32(PAGE_SIZE),
        TAG_INTERRUPT, BYTES_16(6), INTERRUPT_CONSUMER, 1, BYTES_32(IRQ_DISK),
        /* clang-format on */
    };

    define_device(aml, "DISK", "LNRO0005", resources, sizeof(resources));
}

static void define_processor(struct aml *aml, unsigned index)
{
    char name[sizeof("C000")];

    format(name, sizeof(name), "C%03u", index);

    u8 *device = aml_open_device(aml, name);

    aml_name_string(aml, "_HID", "ACPI0007");
    aml_name_byte(aml, "_UID", index);
    aml_close(aml, device);
}

void dsdt_write(struct aml *aml, const struct load_request *request)
{
    static const u8 soft_off[] = {SLEEP_TYPE_OFF, SLEEP_TYPE_OFF, 0, 0};
    u8 *bus = aml_open_scope(aml, "_SB_");

    for (unsigned index = 0; index < request->cpus; index++)
        define_processor(aml, index);
    define_isa_device(aml, "COM1", "PNP0501", PORT_COM1, COM1_PORTS, IRQ_COM1);
    define_isa_device(aml, "RTC_", "PNP0B00", PORT_RTC, RTC_PORTS, IRQ_RTC);
    if (request->has_disk)
        define_disk(aml);
    aml_close(aml, bus);
    aml_name_package(aml, "_S5_", soft_off, sizeof(soft_off));
}
