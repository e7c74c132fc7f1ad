/* The fake serial line, clock and core. */
#include "machine.h"

#include <string.h>

#include "host/clock.h"
#include "host/host.h"
#include "host/panic.h"
#include "host/timer.h"
#include "vms.h"

struct machine machine;

static struct work *posted, *listener;
static struct timer *the_timer;
static const u8 *input;
static size_t input_left, unsent;

u64 clock_tsc_hz(void)
{
    return 3 * NS_PER_SECOND;
}

u64 clock_now(void)
{
    return machine.now;
}

void core_post(unsigned core, struct work *work)
{
    ASSERT(core == CONSOLE_CORE);
    posted = work;
}

void timer_start(struct timer *timer, u64 deadline)
{
    the_timer = timer;
    timer->deadline = deadline;
    timer->armed = true;
}

void timer_cancel(struct timer *timer)
{
    timer->armed = false;
}

void host_on_panic(void (*report)(const char *message, const char *const *frames, unsigned count))
{
    ASSERT(report == console_panic);
}

void serial_listen(struct work *work)
{
    listener = work;
}

size_t serial_read(void *bytes, size_t size)
{
    size = MIN(size, input_left);
    for (size_t i = 0; i < size; i++, input_left--)
        ((u8 *)bytes)[i] = *input++;
    return size;
}

bool serial_may_bring(u8 byte)
{
    return input_left && memchr(input, byte, input_left);
}

const struct host_facts *host_facts(void)
{
    static const struct host_facts facts = {
        .processor = "Fake", .loader = "uefi", .memory_bytes = 4 * GIB, .boot_id = 0xabc};

    return &facts;
}

u64 host_nmi_count(void)
{
    return 0;
}

const char *serial_description(void)
{
    return "fake";
}

u64 serial_overruns(void)
{
    return machine.overruns;
}

void serial_write_now(const void *bytes, size_t size)
{
    ASSERT(size < sizeof machine.screen - machine.screen_length);
    memcpy(machine.screen + machine.screen_length, bytes, size);
    machine.screen_length += size;
    machine.screen[machine.screen_length] = '\0';
}

size_t serial_write(const void *bytes, size_t size)
{
    size = MIN(size, MACHINE_UART_QUEUE - unsent);
    unsent += size;
    serial_write_now(bytes, size);
    return size;
}

/* The line wakes its listener no more often than host/serial.h promises. */
static bool transmit(void)
{
    if (machine.stalled || !unsent)
        return false;
    if (unsent > MACHINE_UART_QUEUE / 2)
        posted = listener;
    unsent = 0;
    return true;
}

static bool poll(void)
{
    struct work *work = posted;

    posted = NULL;
    if (work) {
        machine.polls++;
        work->run(work);
    } else if (machine_timer_armed() && the_timer->deadline <= machine.now) {
        the_timer->armed = false;
        the_timer->expire(the_timer);
    } else {
        return false;
    }
    return true;
}

void machine_run(void)
{
    while (poll() || (!machine.slow_requests && vms_complete()) || transmit())
        continue;
}

void machine_complete(void)
{
    ASSERT(vms_complete());
    machine_run();
}

void machine_type(const void *bytes, size_t size)
{
    ASSERT(!input_left);
    input = bytes;
    input_left = size;
    posted = listener;
    machine_run();
}

void machine_wait(u64 ns)
{
    machine.now += ns;
    machine_run();
}

bool machine_timer_armed(void)
{
    return the_timer && the_timer->armed;
}

void machine_clear_screen(void)
{
    machine.screen_length = 0;
    machine.screen[0] = '\0';
}

void machine_boot(enum console_format format)
{
    memset(&machine, 0, offsetof(struct machine, guest_input));
    machine.guest_room = sizeof machine.guest_input;
    input_left = unsent = 0;
    console_start(vms_reset(format));
    machine_run();
}
