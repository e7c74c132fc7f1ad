/* Host threads that stand in for cores: a kick stays pending until core_sleep or take_kick. */
#pragma once

#include <setjmp.h>

#include "lib/types.h"

#define CORES 4

void threads_reset(void);
void threads_become_core(unsigned core);
bool threads_take_kick(void);

/* From now on, a core that sleeps with a timer armed wakes at its deadline without delay. */
void threads_skip_to_deadlines(void);
/* A panic stores its message here and jumps, if `threads_panic_target` is set. */
extern char threads_panic_message[256];
extern jmp_buf *threads_panic_target;
