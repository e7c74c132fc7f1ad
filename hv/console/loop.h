/* The console's loop, as its commands see it. */
#pragma once

/* Prints all that the VMs have queued so far, and waits until it has left the UART. */
void loop_drain(void);
