/* The board's life cycle and clock, and what it has pending for each vCPU. */
#include "dev/parts.h"
#include "host/clock.h"
#include "host/core.h"
#include "host/panic.h"

static u64 board_size(unsigned cpus)
{
    return sizeof(struct board) + cpus * sizeof(struct lapic);
}

struct board *board_create(const struct board_settings *settings, struct error *error)
{
    ASSERT(settings->cpus >= 1 && settings->cpus <= BOARD_MAX_CPUS);

    struct board *board = memory_alloc(board_size(settings->cpus), PAGE_SIZE, MEMORY_ANYWHERE);

    if (!board) {
        fail(error, "no_memory", "too little memory for the guest's devices; lower `memory`");
        return NULL;
    }
    board->settings = *settings;
    board->epoch = clock_now();
    for (unsigned index = 0; index < settings->cpus; index++)
        lapic_power_on(&board->lapics[index], board, index);
    chipset_reset(board);
    if (settings->kept) {
        board->disk.overlay = *settings->kept;
    } else if (settings->disk &&
               !overlay_create(&board->disk.overlay, settings->disk, settings->disk_size, error)) {
        board_destroy(board);
        return NULL;
    }
    return board;
}

void board_destroy(struct board *board)
{
    if (!board)
        return;
    if (!board->settings.kept)
        overlay_destroy(&board->disk.overlay);
    memory_free(board, board_size(board->settings.cpus));
}

struct board_cpu *board_start_cpu(struct board *board, unsigned index, void *vcpu)
{
    struct lapic *lapic = &board->lapics[index];

    lapic->vcpu = vcpu;
    atomic_store(&lapic->core, core_current());
    return &lapic->cpu;
}

void board_stop_cpu(struct board_cpu *cpu)
{
    struct lapic *lapic = lapic_of(cpu);

    atomic_store(&lapic->core, NO_CORE);
    timer_cancel(&lapic->timer.host);
    if (lapic->id == 0)
        timer_cancel(&lapic->board->chipset_timer);
}

u64 board_now(const struct board *board)
{
    return (board->paused ? board->paused_at : clock_now()) - board->epoch;
}

void board_set_timer(const struct board *board, struct timer *timer, u64 deadline)
{
    if (board->paused || deadline >= NEVER - board->epoch)
        timer_cancel(timer);
    else
        timer_start(timer, board->epoch + deadline);
}

void board_pause(struct board *board)
{
    if (board->paused)
        return;
    board->paused_at = clock_now();
    board->paused_at_tsc = clock_tsc();
    board->paused = true;
}

u64 board_resume(struct board *board)
{
    if (!board->paused)
        return 0;
    board->epoch += clock_now() - board->paused_at;

    u64 ticks = clock_tsc() - board->paused_at_tsc;

    board->paused = false;
    for (unsigned index = 0; index < board->settings.cpus; index++)
        lapic_refresh_timers(&board->lapics[index]);
    return ticks;
}

static bool pic_interrupts(const struct lapic *lapic)
{
    return lapic->id == 0 && atomic_load(&lapic->board->pic_output) && lapic_passes_pic(lapic);
}

static void set_timers(struct lapic *lapic)
{
    struct board *board = lapic->board;

    board_set_timer(board, &lapic->timer.host, lapic->timer.deadline);
    if (lapic->id == 0)
        board_set_timer(board, &board->chipset_timer, atomic_load(&board->chipset_deadline));
}

/* BOARD_REVIEW is cleared before anything is read, so a later change sets it again and kicks. */
unsigned board_review(struct board_cpu *cpu)
{
    struct lapic *lapic = lapic_of(cpu);

    atomic_fetch_and(&cpu->signals, ~(unsigned)(BOARD_REVIEW | BOARD_INTERRUPT));
    if (atomic_load(&lapic->timers_stale) && atomic_exchange(&lapic->timers_stale, false))
        set_timers(lapic);
    if (lapic_next_vector(lapic) >= 0 || pic_interrupts(lapic))
        atomic_fetch_or(&cpu->signals, BOARD_INTERRUPT);
    if (cpu->held_class)
        atomic_fetch_or(&cpu->signals, BOARD_PRIORITY);
    cpu->reviewed_priority = cpu->task_priority;
    return atomic_load(&cpu->signals);
}

static int take_pic_interrupt(struct board *board)
{
    spin_lock(&board->lock);

    int vector = pic_acknowledge(&board->pic);

    chipset_route_pic(board);
    spin_unlock(&board->lock);
    return vector;
}

int board_take_interrupt(struct board_cpu *cpu)
{
    struct lapic *lapic = lapic_of(cpu);
    int vector = pic_interrupts(lapic) ? take_pic_interrupt(lapic->board) : -1;

    if (vector < 0)
        vector = lapic_acknowledge(lapic);
    board_review(cpu);
    return vector;
}

static bool take_signal(struct board_cpu *cpu, unsigned signal)
{
    return atomic_fetch_and(&cpu->signals, ~signal) & signal;
}

bool board_take_nmi(struct board_cpu *cpu)
{
    return take_signal(cpu, BOARD_NMI);
}

void board_take_init(struct board_cpu *cpu)
{
    take_signal(cpu, BOARD_INIT);
    lapic_reset(lapic_of(cpu));
}

u8 board_take_startup(struct board_cpu *cpu)
{
    u8 vector = atomic_load(&lapic_of(cpu)->startup_vector);

    take_signal(cpu, BOARD_STARTUP);
    return vector;
}

void board_send_nmi(struct board *board, unsigned index)
{
    lapic_signal(&board->lapics[index], BOARD_NMI);
}

void board_send_unhalt(struct board *board, unsigned index)
{
    lapic_signal(&board->lapics[index], BOARD_UNHALT);
}

bool board_can_wake(struct board *board)
{
    bool found = false;

    spin_lock(&board->lock);
    for (unsigned pin = 0; pin < IOAPIC_PINS; pin++) {
        u64 mode = (board->ioapic.entries[pin] & MESSAGE_MODE) >> MESSAGE_MODE_SHIFT;

        found |=
            !ioapic_masks(&board->ioapic, pin) && mode >= DELIVER_NMI && mode <= DELIVER_STARTUP;
    }
    spin_unlock(&board->lock);
    return found;
}

bool board_serial_input(struct board *board, const void *bytes, size_t size)
{
    spin_lock(&board->lock);

    bool queued = uart_receive(board, bytes, size);

    spin_unlock(&board->lock);
    return queued;
}
