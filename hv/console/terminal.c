/* Input from the serial line: line ends, lost bytes, and `attach`. */
#include "console/terminal.h"

#include "console/events.h"
#include "console/output.h"
#include "control.h"
#include "host/serial.h"
#include "lib/string.h"

#define BYTES_PER_READ 64

static struct {
    bool attached;
    unsigned vm;
    bool after_return; /* a command has just ended with CR, so an LF is part of that */
    bool damaged;
    u64 overruns;
} terminal;

void terminal_reset(void)
{
    memset(&terminal, 0, sizeof terminal);
    terminal.overruns = serial_overruns();
    editor_reset();
}

void terminal_attach(unsigned vm)
{
    terminal.attached = true;
    terminal.vm = vm;
    queue_set_raw(vm, true);
}

void terminal_detach(void)
{
    terminal.attached = false;
    queue_set_raw(terminal.vm, false);
    editor_show();
}

bool terminal_is_attached(unsigned vm)
{
    return terminal.attached && terminal.vm == vm;
}

void terminal_prompt(void)
{
    if (!terminal.attached)
        editor_show();
}

/* Nobody knows where in the waiting input the gap is, so all of that is suspect. */
static void check_overruns(void)
{
    u64 overruns = serial_overruns();

    if (overruns == terminal.overruns)
        return;
    editor_hide();
    event_print_lost_input(overruns - terminal.overruns);
    terminal.overruns = overruns;
    terminal.damaged = true;
}

/* What a guest does not take is lost, not waited for: the key that detaches may be behind it. */
static u64 type_on_guest(u8 byte)
{
    if (byte != KEY_DETACH)
        return !control_send(terminal.vm, &byte, 1);
    terminal_detach();
    return 0;
}

enum terminal_result terminal_read(struct typed_line *line)
{
    enum terminal_result result = TERMINAL_IDLE;
    u64 refused = 0;
    u8 byte;

    check_overruns();
    for (unsigned i = 0; i < BYTES_PER_READ && result <= TERMINAL_BUSY && serial_read(&byte, 1);
         i++) {
        bool ends_return = terminal.after_return && (byte == '\n' || !byte);

        terminal.after_return = !terminal.attached && byte == '\r';
        result = TERMINAL_BUSY;
        if (ends_return)
            continue;
        if (terminal.attached)
            refused += type_on_guest(byte);
        else if (editor_key(byte, line))
            result = terminal.damaged ? TERMINAL_DAMAGED_LINE : TERMINAL_LINE;
    }
    if (refused) {
        editor_hide();
        event_print_lost_input(refused);
    }
    if (result == TERMINAL_IDLE && editor_is_empty())
        terminal.damaged = false;
    return result;
}
