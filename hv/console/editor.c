/* The line editor. It draws with CR, backspace and spaces only, so any terminal will do. */
#include "console/editor.h"

#include "console/output.h"
#include "console/record.h"
#include "lib/string.h"

#define PROMPT         "penumbra> "
#define PROMPT_COLUMNS (sizeof PROMPT - 1)
#define SCREEN_COLUMNS 79
#define WINDOW_BYTES   (SCREEN_COLUMNS - PROMPT_COLUMNS) /* of a longer line, round the cursor */
#define HISTORY_LINES  32

#define ESCAPE 0x1b
#define DELETE 0x7f

enum escape_state {
    ESCAPE_NONE,
    ESCAPE_BEGUN,
    ESCAPE_SEQUENCE, /* after ESC [ or ESC O */
};

static struct {
    size_t cursor;
    size_t columns; /* on the screen; 0 while hidden */
    bool cut;       /* the screen lacks some of the line */
    enum escape_state escape;
    u8 parameter;             /* of the escape sequence: its only byte, or UINT8_MAX */
    u64 remembered, recalled; /* lines in the history, ever; the one in `line` */
    struct typed_line line;
} editor;

/* The slot after the newest line keeps the unfinished one while older ones are looked at. */
static struct typed_line history[HISTORY_LINES];

static bool is_continuation(char byte)
{
    return ((u8)byte & 0xc0) == 0x80;
}

static void echo(char byte)
{
    output_char((char)((u8)byte < ' ' ? ' ' : byte));
    editor.columns += !is_continuation(byte);
}

void editor_hide(void)
{
    /* A line that has wrapped cannot be erased; it stays above. */
    if (editor.columns > SCREEN_COLUMNS)
        output_char('\n');
    else if (editor.columns)
        output_erase_line(editor.columns);
    editor.columns = 0;
}

static void draw(size_t first, size_t end)
{
    output_fresh_line();
    output_text(PROMPT);
    editor.columns = PROMPT_COLUMNS;
    editor.cut = first || end < editor.line.length;
    for (size_t at = first; at < end; at++)
        echo(editor.line.text[at]);
}

void editor_show(void)
{
    size_t first = editor.cursor > WINDOW_BYTES ? editor.cursor - WINDOW_BYTES : 0;
    size_t end = MIN(editor.line.length, first + WINDOW_BYTES);

    if (editor.columns || record_format != FORMAT_TEXT)
        return;
    draw(first, end);
    for (size_t at = editor.cursor; at < end; at++)
        output_repeat('\b', !is_continuation(editor.line.text[at]));
}

static size_t previous_character(void)
{
    size_t at = editor.cursor;

    while (at && is_continuation(editor.line.text[--at]))
        continue;
    return at;
}

static size_t next_character(void)
{
    size_t at = editor.cursor;

    while (at < editor.line.length && ++at < editor.line.length &&
           is_continuation(editor.line.text[at]))
        continue;
    return at;
}

static void erase(size_t first, size_t end)
{
    memmove(editor.line.text + first, editor.line.text + end, editor.line.length - end);
    editor.line.length -= end - first;
    editor.cursor = first;
}

static void erase_before(void)
{
    erase(previous_character(), editor.cursor);
}

static void erase_under(void)
{
    erase(editor.cursor, next_character());
}

static void erase_rest(void)
{
    erase(editor.cursor, editor.line.length);
}

static void erase_word(void)
{
    size_t at = editor.cursor;

    while (at && editor.line.text[at - 1] == ' ')
        at--;
    while (at && editor.line.text[at - 1] != ' ')
        at--;
    erase(at, editor.cursor);
}

static void erase_all(void)
{
    editor.line.length = editor.cursor = 0;
    editor.line.too_long = false;
    editor.recalled = editor.remembered;
}

static void go_left(void)
{
    editor.cursor = previous_character();
}

static void go_right(void)
{
    editor.cursor = next_character();
}

static void go_home(void)
{
    editor.cursor = 0;
}

static void go_end(void)
{
    editor.cursor = editor.line.length;
}

static void copy_line(struct typed_line *to, const struct typed_line *from)
{
    memcpy(to, from, offsetof(struct typed_line, text) + from->length);
    to->text[to->length] = '\0';
}

static void recall(u64 number)
{
    if (editor.recalled == editor.remembered)
        copy_line(&history[editor.remembered % HISTORY_LINES], &editor.line);
    copy_line(&editor.line, &history[number % HISTORY_LINES]);
    editor.recalled = number;
    go_end();
}

static void recall_older(void)
{
    if (editor.recalled && editor.remembered - editor.recalled < HISTORY_LINES - 1)
        recall(editor.recalled - 1);
}

static void recall_newer(void)
{
    if (editor.recalled < editor.remembered)
        recall(editor.recalled + 1);
}

static const struct binding {
    void (*act)(void);
    u8 control;
    u8 final, parameter; /* of an escape sequence */
    bool in_json;        /* where other control characters are text, for `send` */
} bindings[] = {
    {erase_before, CONTROL('H'), .in_json = true},
    {erase_before, DELETE, .in_json = true},
    {erase_all, CONTROL('U'), .in_json = true},
    {erase_all, .control = CONTROL('C')},
    {erase_word, .control = CONTROL('W')},
    {erase_rest, .control = CONTROL('K')},
    {erase_under, CONTROL('D'), '~', .parameter = '3'},
    {recall_older, CONTROL('P'), .final = 'A'},
    {recall_newer, CONTROL('N'), .final = 'B'},
    {go_right, CONTROL('F'), .final = 'C'},
    {go_left, CONTROL('B'), .final = 'D'},
    {go_home, CONTROL('A'), .final = 'H'},
    {go_end, CONTROL('E'), .final = 'F'},
    {go_home, .final = '~', .parameter = '1'},
    {go_home, .final = '~', .parameter = '7'},
    {go_end, .final = '~', .parameter = '4'},
    {go_end, .final = '~', .parameter = '8'},
};

static void act(const struct binding *binding)
{
    editor_hide();
    binding->act();
    editor_show();
}

static void insert(u8 byte)
{
    struct typed_line *line = &editor.line;
    bool appends = editor.cursor == line->length;

    if (line->length == COMMAND_LINE_MAX) {
        line->too_long = true;
        return;
    }
    memmove(line->text + editor.cursor + 1, line->text + editor.cursor,
            line->length++ - editor.cursor);
    line->text[editor.cursor++] = (char)byte;
    if (appends && editor.columns)
        echo((char)byte);
    else
        editor_hide();
    editor_show();
}

static void take_control(u8 byte)
{
    bool json = record_format == FORMAT_JSON;

    for (size_t i = 0; i < COUNT_OF(bindings); i++) {
        if (bindings[i].control == byte && (!json || bindings[i].in_json)) {
            act(&bindings[i]);
            return;
        }
    }
    if (json || byte == '\t')
        insert(byte);
}

/* Returns whether `byte` belonged to the sequence. Unknown sequences are swallowed whole. */
static bool take_escape(u8 byte)
{
    if (editor.escape == ESCAPE_BEGUN) {
        editor.escape = byte == '[' || byte == 'O' ? ESCAPE_SEQUENCE : ESCAPE_NONE;
        editor.parameter = 0;
        return editor.escape == ESCAPE_SEQUENCE;
    }
    if (byte >= ' ' && byte < '@') {
        editor.parameter = editor.parameter ? UINT8_MAX : byte;
        return true;
    }
    editor.escape = ESCAPE_NONE;
    if (byte < '@' || byte > '~')
        return false;
    for (size_t i = 0; i < COUNT_OF(bindings); i++)
        if (bindings[i].final == byte && (byte != '~' || bindings[i].parameter == editor.parameter))
            act(&bindings[i]);
    return true;
}

static void finish(struct typed_line *line)
{
    const struct typed_line *newest = &history[(editor.remembered - 1) % HISTORY_LINES];

    if (record_format == FORMAT_TEXT) {
        if (!editor.columns || editor.cut) {
            editor_hide();
            draw(0, editor.line.length);
        }
        output_char('\n');
    }
    editor.columns = 0;
    copy_line(line, &editor.line);
    if (line->length && !line->too_long &&
        (!editor.remembered || strcmp(newest->text, line->text) != 0))
        copy_line(&history[editor.remembered++ % HISTORY_LINES], line);
    erase_all();
}

bool editor_key(u8 byte, struct typed_line *line)
{
    if (editor.escape != ESCAPE_NONE && take_escape(byte))
        return false;
    if (byte == '\r' || byte == '\n') {
        finish(line);
        return true;
    }
    if (byte == ESCAPE)
        editor.escape = ESCAPE_BEGUN;
    else if (byte >= ' ' && byte != DELETE)
        insert(byte);
    else if (byte && byte != KEY_DETACH)
        take_control(byte);
    return false;
}

bool editor_is_empty(void)
{
    return !editor.line.length;
}

void editor_reset(void)
{
    memset(&editor, 0, sizeof editor);
}
