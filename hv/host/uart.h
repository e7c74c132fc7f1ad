/* A 16550-compatible UART: finding one, and its registers. */
#pragma once

#include "host/io.h"
#include "host/serial.h"

enum uart_register {
    UART_DATA,
    UART_INTERRUPT_ENABLE,
    UART_FIFO_CONTROL, /* when read, the interrupt's cause */
    UART_LINE_CONTROL,
    UART_MODEM_CONTROL,
    UART_LINE_STATUS,
    UART_MODEM_STATUS,
    UART_SCRATCH,
};

#define UART_ON_RECEIVE  0x01
#define UART_ON_TRANSMIT 0x02

#define UART_RECEIVED     0x01
#define UART_OVERRUN      0x02
#define UART_CAN_TRANSMIT 0x20
#define UART_ALL_SENT     0x40

#define UART_DTR      0x01
#define UART_RTS      0x02
#define UART_IRQ_LINE 0x08

struct uart {
    struct io_register base; /* the registers are as far apart as they are wide */
    u32 baud;                /* 0: as the firmware left it */
    u32 clock_hz;
    u8 irq; /* 0: none known */
    u8 fifo_size;
};

/* Changes nothing on the line. */
bool uart_find(const struct serial_config *config, struct uart *uart, struct error *error);
/* Sets the speed and 8N1, turns the FIFOs on and the interrupts off. */
void uart_start(struct uart *uart);

u8 uart_read(const struct uart *uart, enum uart_register number);
void uart_write(const struct uart *uart, enum uart_register number, u8 value);
