/* Any bytes as console input, mixed with guest output and the passing of time. Afterwards the
 * console must still answer, and all that it prints in JSON format must be
 * records. */
// sources: hv/console/[!t]*.c hv/console/terminal.c hv/console/trial.c
// sources: hv/config/*.c hv/policy/*.c hv/host/outer.c -ljansson
// sources: tests/unit/console/machine.c tests/unit/console/vms.c
#include <jansson.h>
#include <setjmp.h>
#include <string.h>

#include "../unit/console/machine.h"
#include "console/record.h"
#include "host/panic.h"

/* These input bytes are not typed. */
#define TOGGLE_GUEST 0xfe /* what follows is printed by a guest, up to the next one */
#define PASS_TIME    0xfd

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t size);

static jmp_buf ended;

static void end(void)
{
    longjmp(ended, 1);
}

static void check_records(void)
{
    for (const char *line = machine.screen, *stop; *line; line = stop + 1) {
        stop = strchr(line, '\n');
        ASSERT(stop);

        json_t *record = json_loadb(line, (size_t)(stop - line), JSON_ALLOW_NUL, NULL);

        ASSERT(json_object_get(record, "type"));
        json_decref(record);
    }
}

static void play(const u8 *bytes, size_t size)
{
    bool guest = false;

    for (const u8 *byte = bytes; byte < bytes + size; byte++) {
        bool json = record_format == FORMAT_JSON;

        machine_clear_screen();
        machine.guest_input_length = 0;
        machine.guest_room = sizeof machine.guest_input;
        if (*byte == TOGGLE_GUEST)
            guest = !guest;
        else if (*byte == PASS_TIME)
            machine_wait(NS_PER_SECOND);
        else if (guest)
            console_guest_output(WEB, *byte);
        else
            machine_type(byte, 1);
        if (json && record_format == FORMAT_JSON)
            check_records();
    }
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t size)
{
    static const char recover[] = "\x1d\x15@alive format json\n";

    if (setjmp(ended))
        return 0;
    machine_boot(size % 2 ? FORMAT_JSON : FORMAT_TEXT);
    machine.on_end = end;
    play(bytes, size);
    machine_type(recover, strlen(recover));
    ASSERT(memmem(machine.screen, machine.screen_length, "\"alive\",\"ok\":true", 17));
    return 0;
}
