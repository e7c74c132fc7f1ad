/* Walks PCI configuration space: the first segment through ports, others through memory. */
#include "host/pci.h"

#include "host/acpi.h"

#define PORT_ADDRESS   0xcf8
#define PORT_DATA      0xcfc
#define ADDRESS_ENABLE 0x80000000U

#define DEVICES   32
#define FUNCTIONS 8
#define BARS      6

enum {
    VENDOR = 0x00,
    COMMAND = 0x04,
    CLASS = 0x08,
    HEADER_TYPE = 0x0e,
    BAR_0 = 0x10
};

#define NO_VENDOR      0xffff
#define VENDOR_INTEL   0x8086
#define VENDOR_ATI     0x1002
#define MULTI_FUNCTION 0x80

#define COMMAND_PORTS  0x1U
#define COMMAND_MEMORY 0x2U
#define COMMAND_MASTER 0x4U

#define BAR_PORTS        0x1U
#define BAR_64_BITS      0x4U
#define BAR_PORT_FLAGS   0x3U
#define BAR_MEMORY_FLAGS 0xfU

#define CLASS_VGA         0x0300
#define CLASS_HOST_BRIDGE 0x0600
#define CLASS_ISA_BRIDGE  0x0601
#define CLASS_SERIAL      0x0700
#define CLASS_MULTIPORT   0x0702

struct function {
    u64 window; /* 0: through ports */
    u32 number; /* bus, device and function */
};

struct uart_search {
    bool (*accept)(struct io_register base, void *context);
    void *context;
};

static struct io_register locate(struct function function, unsigned offset, u8 bytes)
{
    if (function.window)
        return (struct io_register){function.window + function.number * PAGE_SIZE + offset, true,
                                    bytes};
    io_write((struct io_register){PORT_ADDRESS, false, 4},
             ADDRESS_ENABLE | function.number << 8 | (offset & ~3U));
    return (struct io_register){PORT_DATA + offset % 4, false, bytes};
}

static u32 read_config(struct function function, unsigned offset, u8 bytes)
{
    return io_read(locate(function, offset, bytes));
}

static void change_command(struct function function, u32 clear, u32 set)
{
    u32 old = read_config(function, COMMAND, 2), wanted = (old & ~clear) | set;

    if (wanted != old)
        io_write(locate(function, COMMAND, 2), wanted);
}

static bool is_present(struct function function)
{
    u16 vendor = (u16)read_config(function, VENDOR, 2);

    return vendor != NO_VENDOR && vendor != 0;
}

typedef bool visitor_t(struct function function, u16 class, const struct uart_search *search);

/* Every bus is tried, since a machine may have roots that no bridge leads to. */
static bool visit_range(struct acpi_pci_range range, visitor_t *visit,
                        const struct uart_search *search)
{
    for (u32 slot = range.first_bus * DEVICES; slot < (range.last_bus + 1U) * DEVICES; slot++) {
        struct function function = {range.address, slot * FUNCTIONS};

        if (!is_present(function))
            continue;

        unsigned count = read_config(function, HEADER_TYPE, 1) & MULTI_FUNCTION ? FUNCTIONS : 1;

        for (; count--; function.number++)
            if (is_present(function) &&
                visit(function, read_config(function, CLASS, 4) >> 16, search))
                return true;
    }
    return false;
}

static bool visit_all(visitor_t *visit, const struct uart_search *search)
{
    if (visit_range((struct acpi_pci_range){.last_bus = UINT8_MAX}, visit, search))
        return true;
    for (unsigned i = 0; i < host_acpi.pci_range_count; i++)
        if (visit_range(host_acpi.pci_ranges[i], visit, search))
            return true;
    return false;
}

/* The chipset's own bridges carry the processor's traffic, and integrated graphics reads the
 * picture from main memory. */
static bool must_stay_master(struct function function, u16 class)
{
    u32 vendor = read_config(function, VENDOR, 2);

    return class == CLASS_HOST_BRIDGE || class == CLASS_ISA_BRIDGE ||
           (class == CLASS_VGA && (vendor == VENDOR_INTEL || vendor == VENDOR_ATI));
}

static bool stop_dma(struct function function, u16 class, const struct uart_search *search)
{
    (void)search;
    if (!must_stay_master(function, class))
        change_command(function, COMMAND_MASTER, 0);
    return false;
}

void pci_stop_dma(void)
{
    visit_all(stop_dma, NULL);
}

static bool offer_uart(struct function function, u16 class, const struct uart_search *search)
{
    if (class != CLASS_SERIAL && class != CLASS_MULTIPORT)
        return false;
    for (unsigned bar = 0; bar < BARS; bar++) {
        u64 value = read_config(function, BAR_0 + 4 * bar, 4);
        bool in_memory = !(value & BAR_PORTS);

        if (in_memory && value & BAR_64_BITS)
            value |= (u64)read_config(function, BAR_0 + 4 * ++bar, 4) << 32;
        value &= ~(u64)(in_memory ? BAR_MEMORY_FLAGS : BAR_PORT_FLAGS);
        if (!value)
            continue;
        change_command(function, 0, in_memory ? COMMAND_MEMORY : COMMAND_PORTS);
        if (search->accept((struct io_register){value, in_memory, 1}, search->context))
            return true;
    }
    return false;
}

bool pci_find_uart(bool (*accept)(struct io_register base, void *context), void *context)
{
    return visit_all(offer_uart, &(struct uart_search){accept, context});
}
