/* Wires the shared devices to the two interrupt controllers, and to one host timer. */
#include "dev/parts.h"

void chipset_route_pic(struct board *board)
{
    bool output = pic_output(&board->pic);

    if (output != atomic_load(&board->pic_output)) {
        atomic_store(&board->pic_output, output);
        lapic_signal(&board->lapics[0], BOARD_REVIEW);
    }
}

static unsigned ioapic_pin(enum board_irq irq)
{
    return irq == IRQ_PIT ? IOAPIC_PIN_PIT : irq;
}

void chipset_set_irq(struct board *board, enum board_irq irq, bool level)
{
    pic_set_irq(&board->pic, irq, level);
    chipset_route_pic(board);
    ioapic_set_pin(board, ioapic_pin(irq), level);
}

/* Returns how long it is until the PIT next interrupts. While nobody listens, it costs no timer. */
static u64 advance_pit(struct board *board, u64 now)
{
    if (pit_take_edge(&board->pit, now)) {
        chipset_set_irq(board, IRQ_PIT, true);
        chipset_set_irq(board, IRQ_PIT, false);
    }
    if (pic_masks(&board->pic, IRQ_PIT) && ioapic_masks(&board->ioapic, IOAPIC_PIN_PIT))
        return NEVER;
    return pit_time_to_edge(&board->pit, now);
}

void chipset_advance(struct board *board)
{
    u64 now = board_now(board);
    u64 pit = advance_pit(board, now), rtc = rtc_advance(board), uart = uart_advance(board);
    u64 wait = MIN(pit, MIN(rtc, uart));
    u64 deadline = wait == NEVER ? NEVER : now + MAX(wait, SHORTEST_TIMER_PERIOD);

    /* A timer that is set too early does no harm, and is set again when it expires. */
    if (deadline < atomic_load(&board->chipset_deadline)) {
        atomic_store(&board->chipset_deadline, deadline);
        lapic_refresh_timers(&board->lapics[0]);
    }
}

static void timer_expired(struct timer *timer)
{
    struct board *board = container_of(timer, struct board, chipset_timer);

    spin_lock(&board->lock);
    atomic_store(&board->chipset_deadline, NEVER);
    chipset_advance(board);
    spin_unlock(&board->lock);
}

void chipset_reset(struct board *board)
{
    pic_reset(&board->pic);
    ioapic_reset(&board->ioapic);
    pit_reset(&board->pit);
    rtc_reset(&board->rtc);
    uart_reset(&board->uart);
    board->chipset_deadline = NEVER;
    board->chipset_timer.expire = timer_expired;
}
