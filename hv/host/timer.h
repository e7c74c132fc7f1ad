/* One-shot timers. A timer belongs to the core that started it, and only that core touches it. */
#pragma once

#include "lib/types.h"

struct timer {
    void (*expire)(struct timer *timer); /* called from core_poll */
    u64 deadline;
    struct timer *next;
    bool armed;
};

/* `deadline` is on clock_now's scale. Starting an armed timer moves it. */
void timer_start(struct timer *timer, u64 deadline);
void timer_cancel(struct timer *timer);

/* For core_poll, after the timer's interrupt. */
void timer_run_expired(void);
