/* Each core's timers, in a list by deadline. The APIC is touched only when its interrupt would come
 * too late; one that comes too soon finds nothing to do. */
#include "host/timer.h"

#include "host/apic.h"
#include "host/clock.h"

static struct ALIGNED(64) queue {
    struct timer *first;
    u64 alarm; /* when the APIC will interrupt */
    bool alarm_set;
    u64 last_run; /* timers that were due by then keep their turn */
} queues[MAX_CORES];

static void remove_timer(struct queue *queue, struct timer *timer)
{
    struct timer **link = &queue->first;

    while (*link != timer)
        link = &(*link)->next;
    *link = timer->next;
    timer->armed = false;
}

static void update_alarm(struct queue *queue)
{
    if (!queue->first || (queue->alarm_set && queue->alarm <= queue->first->deadline))
        return;
    queue->alarm = queue->first->deadline;
    queue->alarm_set = true;
    apic_set_timer(queue->alarm);
}

void timer_start(struct timer *timer, u64 deadline)
{
    struct queue *queue = &queues[core_current()];
    struct timer **link = &queue->first;

    if (timer->armed)
        remove_timer(queue, timer);
    while (*link && (*link)->deadline <= MAX(deadline, queue->last_run))
        link = &(*link)->next;
    timer->deadline = deadline;
    timer->next = *link;
    timer->armed = true;
    *link = timer;
    update_alarm(queue);
}

void timer_cancel(struct timer *timer)
{
    if (timer->armed)
        remove_timer(&queues[core_current()], timer);
}

void timer_run_expired(void)
{
    struct queue *queue = &queues[core_current()];
    u64 now = clock_now();
    unsigned due = 0;

    /* Counted first, so that a timer that restarts itself in the past cannot hold the core. */
    for (const struct timer *timer = queue->first; timer && timer->deadline <= now;
         timer = timer->next)
        due++;
    queue->alarm_set = false;
    queue->last_run = now;
    for (; due && queue->first && queue->first->deadline <= now; due--) {
        struct timer *timer = queue->first;

        remove_timer(queue, timer);
        timer->expire(timer);
    }
    update_alarm(queue);
}
