/* Kicks use relaxed atomics and a bare futex, so that they order nothing in ThreadSanitizer's eyes:
 * whatever order it sees comes from the protocol. */
#include "threads.h"

#include <linux/futex.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "host/clock.h"
#include "host/core.h"
#include "host/panic.h"
#include "host/timer.h"

char threads_panic_message[256];
jmp_buf *threads_panic_target;

static _Atomic u32 kicked[CORES];
static bool skipping;
static _Thread_local unsigned self;
static _Thread_local u64 skipped;
static _Thread_local struct timer *armed;

void threads_reset(void)
{
    for (unsigned i = 0; i < CORES; i++)
        kicked[i] = 0;
    skipping = false;
}

void threads_become_core(unsigned core)
{
    self = core;
}

void threads_skip_to_deadlines(void)
{
    skipping = true;
}

bool threads_take_kick(void)
{
    return atomic_exchange_explicit(&kicked[self], 0, memory_order_relaxed);
}

void core_kick(unsigned core)
{
    atomic_exchange_explicit(&kicked[core], 1, memory_order_relaxed);
    syscall(SYS_futex, &kicked[core], FUTEX_WAKE_PRIVATE, 1);
}

/* No timer ends a real sleep here, so a lost kick hangs the test. */
void core_sleep(void)
{
    if (skipping && armed) {
        skipped += armed->deadline - MIN(armed->deadline, clock_now());
        return;
    }
    while (!threads_take_kick())
        syscall(SYS_futex, &kicked[self], FUTEX_WAIT_PRIVATE, 0, NULL);
}

u64 clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_SECOND + now.tv_nsec + skipped;
}

void timer_start(struct timer *timer, u64 deadline)
{
    timer->deadline = deadline;
    armed = timer;
}

void timer_cancel(struct timer *timer)
{
    if (armed == timer)
        armed = NULL;
}

void panic(const char *text, ...)
{
    va_list arguments;

    va_start(arguments, text);
    (void)vsnprintf(threads_panic_message, sizeof(threads_panic_message), text, arguments);
    va_end(arguments);
    if (threads_panic_target)
        longjmp(*threads_panic_target, 1);
    (void)fprintf(stderr, "panic: %s\n", threads_panic_message);
    abort();
}
