/* Typing, and reading the screen. */
#include "user.h"

static size_t consumed;
static json_t *latest;
static json_int_t next_seq, latest_time;

int boot_text(void **state)
{
    (void)state;
    machine_boot(FORMAT_TEXT);
    assert_non_null(strstr(machine.screen, "is ready"));
    machine_clear_screen();
    serial_write_now("penumbra> ", strlen("penumbra> "));
    return 0;
}

int boot_json(void **state)
{
    (void)state;
    consumed = 0;
    next_seq = latest_time = 0;
    machine_boot(FORMAT_JSON);
    expect("'type':'ready','version':'" PENUMBRA_VERSION "'");
    return 0;
}

void type(const char *text)
{
    machine_type(text, strlen(text));
}

void guest_prints(unsigned vm, const char *text)
{
    for (; *text; text++)
        console_guest_output(vm, (u8)*text);
}

json_t *next_record(void)
{
    const char *line = machine.screen + consumed, *end = line;
    json_error_t error;

    if (!*line)
        return NULL;
    while (*end >= ' ' && *end <= '~')
        end++;
    assert_memory_equal(end, "\r\n", 2);
    consumed += (size_t)(end - line) + 2;
    json_decref(latest);
    latest =
        json_loadb(line, (size_t)(end - line), JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
    if (!latest)
        fail_msg("%s in %.200s", error.text, line);

    json_int_t seq = -1, time = -1;

    assert_int_equal(json_unpack(latest, "{sIsI}", "seq", &seq, "time", &time), 0);
    assert_int_equal(seq, next_seq++);
    assert_true(time >= latest_time);
    latest_time = time;
    return latest;
}

json_t *expect(const char *members)
{
    char text[1024];
    const char *name;
    json_t *value, *record = next_record();

    (void)snprintf(text, sizeof text, "{%s}", members);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';

    json_t *wanted = json_loads(text, JSON_ALLOW_NUL, NULL);

    assert_non_null(wanted);
    json_object_foreach(wanted, name, value)
    {
        if (!json_equal(value, json_object_get(record, name)))
            fail_msg("expected %s but got %.900s", text, json_dumps(record, JSON_COMPACT));
    }
    json_decref(wanted);
    return record;
}

void expect_nothing(void)
{
    assert_string_equal(machine.screen + consumed, "");
}

const char *member(const json_t *record, const char *name)
{
    const char *text = json_string_value(json_object_get(record, name));

    return text ? text : "";
}

const char *seen(void)
{
    static char shown[MIB];
    char *line = shown;
    size_t column = 0, length = 0;

    for (const char *at = machine.screen;; at++) {
        if (*at == '\r' || *at == '\b') {
            column = *at == '\r' ? 0 : column - 1;
        } else if (*at && *at != '\n') {
            line[column++] = *at;
            length = MAX(length, column);
        } else {
            while (length && line[length - 1] == ' ')
                length--;
            line[length] = *at;
            line += length + 1;
            length = 0;
        }
        if (!*at)
            break;
    }
    machine_clear_screen();
    return shown;
}
