/* COM1, polled. */
#include "lib/format.h"
#include "nano.h"

enum {
    UART_DATA = COM1,
    UART_INTERRUPTS,
    UART_FIFO,
    UART_LINE,
    UART_MODEM,
    UART_STATUS,
};

#define LINE_DIVISOR   0x80
#define LINE_8N1       0x03
#define FIFO_ON        0x01
#define STATUS_INPUT   0x01
#define STATUS_ROOM    0x20
#define STATUS_DRAINED 0x40
#define FIFO_SIZE      16
#define PAUSES_MAX     64

/* It backs off, since a tight loop is the slowest thing that an emulator can be asked to run. */
static void await_status(u8 bit)
{
    for (unsigned polls = 1; !(port_read8(UART_STATUS) & bit); polls += polls < PAUSES_MAX)
        for (unsigned i = 0; i < polls; i++)
            cpu_relax();
}

void serial_init(void)
{
    port_write8(UART_LINE, LINE_DIVISOR);
    port_write8(UART_DATA, 1);
    port_write8(UART_INTERRUPTS, 0);
    port_write8(UART_LINE, LINE_8N1);
    port_write8(UART_FIFO, FIFO_ON);
}

void serial_drain(void)
{
    await_status(STATUS_DRAINED);
}

void serial_read_line(char *line, size_t size)
{
    size_t length = 0;

    for (;;) {
        await_status(STATUS_INPUT);

        char next = (char)port_read8(UART_DATA);

        if (next == '\n' || next == '\r')
            break;
        if (length + 1 < size)
            line[length++] = next;
    }
    line[length] = '\0';
}

void serial_write(const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (i % FIFO_SIZE == 0)
            await_status(STATUS_ROOM);
        port_write8(UART_DATA, bytes[i]);
    }
}

void print(const char *text, ...)
{
    char line[256];
    va_list arguments;

    va_start(arguments, text);
    serial_write(line, vformat(line, sizeof(line), text, arguments));
    va_end(arguments);
}
