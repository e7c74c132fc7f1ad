/* Tests have no UART whose FIFO could overflow. */
#include "host/serial.h"

void serial_keep_up(void)
{
}
