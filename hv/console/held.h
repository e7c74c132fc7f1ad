/* Samples that `trace VM hold` keeps back. At a short period the serial line cannot carry them as
 * they come, and printing them would take time from a vCPU on the console's core. */
#pragma once

#include "console/queue.h"

#define HELD_SAMPLES 4096

/* There is one store. Fails while another VM has the use of it. */
bool held_begin(unsigned vm);
/* From now on the VM's samples are given out, and no more are kept. */
void held_release(unsigned vm);
/* Returns false if the sample was not kept, because none are or because the store is full. */
bool held_keep(unsigned vm, const struct sample_body *body);
bool held_take(unsigned vm, struct entry *entry);
