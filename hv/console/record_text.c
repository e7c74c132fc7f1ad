/* Prints a record for people: aligned names and values, and tables. */
#include "console/record_text.h"

#include "console/output.h"
#include "lib/format.h"
#include "lib/string.h"

#define INDENT      2
#define GAP         2
#define LINE_WIDTH  80
#define COLUMNS_MAX 12

/* Two decimals at most, in the largest unit that leaves a whole part. */
static struct short_text scaled(u64 value, u64 step, const char *const units[4])
{
    struct short_text result;
    unsigned unit = 0;
    u64 scale = 1;

    for (; unit < 3 && value / scale >= step; unit++)
        scale *= step;
    if (value % scale)
        format(result.text, sizeof result.text, "%lu.%02lu %s", value / scale,
               value % scale * 100 / scale, units[unit]);
    else
        format(result.text, sizeof result.text, "%lu %s", value / scale, units[unit]);
    return result;
}

struct short_text text_duration(u64 ns)
{
    return scaled(ns, 1000, (const char *const[]){"ns", "us", "ms", "s"});
}

static struct short_text number_text(const struct node *node)
{
    struct short_text result = {"-"};

    if (node->kind == NODE_DURATION)
        return text_duration(node->number);
    if (node->kind == NODE_SIZE)
        return scaled(node->number, KIB, (const char *const[]){"B", "KiB", "MiB", "GiB"});
    if (node->kind == NODE_BOOL)
        format(result.text, sizeof result.text, "%s", node->number ? "yes" : "no");
    else if (node->kind != NODE_NULL)
        format(result.text, sizeof result.text, node->kind == NODE_HEX ? "0x%lx" : "%lu",
               node->number);
    return result;
}

/* The length of the printable character at `text`, or 0. U+0080 to U+009F are controls too. */
static size_t printable_length(const u8 *text, size_t room)
{
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    u8 least = text[0] == 0xc2 || text[0] == 0xe0 ? 0xa0 : text[0] == 0xf0 ? 0x90 : 0x80;

    if (text[0] < 0xc2 || text[0] > 0xf4)
        return text[0] == '\t' || (text[0] >= ' ' && text[0] <= '~');
    for (size_t i = 1; i < length; i++, least = 0x80)
        if (i == room || text[i] < least || text[i] > 0xbf)
            return 0;
    return length;
}

void text_print_safely(const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        size_t size = printable_length((const u8 *)text + at, length - at);

        if (size)
            output_bytes(text + at, size);
        else
            output_text("\\x%02x", (u8)text[at]);
        at += size ? size : 1;
    }
}

void text_print_lines(const char *text, size_t indent)
{
    for (const char *end; (end = strchr(text, '\n')) && end[1]; text = end + 1) {
        text_print_safely(text, (size_t)(end - text));
        output_char('\n');
        output_repeat(' ', indent);
    }
    text_print_safely(text, strlen(text) - (strchr(text, '\n') != NULL));
}

/* Measures a value that fits on one line, and prints it if asked to. */
static size_t cell(const struct node *node, bool print)
{
    size_t width = 0;

    if (node->kind == NODE_WORDS) {
        for (const struct node *word = node + 1; word < node_next(node); word++) {
            if (print && width)
                output_char(',');
            width += (width != 0) + cell(word, print);
        }
        return width ? width : cell(&(struct node){.kind = NODE_NULL}, print);
    }
    if (node->kind == NODE_STRING || node->kind == NODE_LITERAL) {
        if (print)
            text_print_safely(node->text, node->size);
        return node->size;
    }

    struct short_text number = number_text(node);

    if (print)
        output_text("%s", number.text);
    return strlen(number.text);
}

/* Likewise for a name. People see a unit beside each value, so the name loses its "_ns". */
static size_t label(const struct node *node, bool print)
{
    size_t length = node->name ? strlen(node->name) : 0;

    if (length > 3 && strcmp(node->name + length - 3, "_ns") == 0)
        length -= 3;
    if (print)
        output_bytes(node->name, length);
    return length;
}

static bool is_block(const struct node *node)
{
    return node->kind > NODE_WORDS;
}

static void print_row(const struct node *row, size_t (*show)(const struct node *, bool),
                      const size_t *widths, size_t indent)
{
    size_t padding = indent;

    for (const struct node *node = row + 1; node < node_next(row); node = node_next(node)) {
        output_repeat(' ', padding);
        padding = *widths++ - show(node, true) + GAP;
    }
    output_char('\n');
}

static void print_table(const struct node *table, size_t indent)
{
    size_t widths[COLUMNS_MAX] = {0};

    for (const struct node *row = table + 1; row < node_next(table); row = node_next(row)) {
        size_t *width = widths;

        for (const struct node *node = row + 1; node < node_next(row); node = node_next(node)) {
            size_t widest = MAX(cell(node, false), label(node, false));

            *width = MAX(*width, widest);
            width++;
        }
    }
    if (table->size)
        print_row(table + 1, label, widths, indent);
    for (const struct node *row = table + 1; row < node_next(table); row = node_next(row))
        print_row(row, cell, widths, indent);
}

static void print_grid(const struct node *grid, size_t indent)
{
    size_t names = 0, values = 0, padding = indent;

    for (const struct node *node = grid + 1; node < node_next(grid); node++) {
        names = MAX(names, label(node, false));
        values = MAX(values, cell(node, false));
    }

    size_t columns = MAX((LINE_WIDTH - indent + GAP) / (names + 1 + values + GAP), 1U);

    for (size_t i = 1; i <= grid->size; i++) {
        output_repeat(' ', padding);
        output_repeat(' ', names - label(grid + i, true) + 1);
        padding = values - cell(grid + i, true) + GAP;
        if (i % columns == 0 || i == grid->size) {
            output_char('\n');
            padding = indent;
        }
    }
}

static void print_block(const struct node *block, size_t indent);

static void print_member(const struct node *node, size_t indent, size_t column)
{
    if (node->name || !is_block(node))
        output_repeat(' ', indent);
    if (!is_block(node)) {
        output_repeat(' ', column - label(node, true));
        if (node->name && node->kind == NODE_STRING)
            text_print_lines(node->text, indent + column);
        else
            cell(node, true);
        output_char('\n');
        return;
    }
    if (label(node, true))
        output_text(":\n");
    print_block(node, indent + (node->name ? INDENT : 0));
}

static void print_members(const struct node *block, size_t indent)
{
    size_t column = 0;

    for (const struct node *node = block + 1; node < node_next(block); node = node_next(node))
        if (node->name && !is_block(node))
            column = MAX(column, label(node, false) + GAP);
    for (const struct node *node = block + 1; node < node_next(block); node = node_next(node)) {
        if (block->kind == NODE_LIST && is_block(node) && node > block + 1)
            output_char('\n');
        if (!is_block(node) || node->size)
            print_member(node, indent, column);
    }
}

static void print_block(const struct node *block, size_t indent)
{
    if (block->kind == NODE_TABLE)
        print_table(block, indent);
    else if (block->kind == NODE_GRID)
        print_grid(block, indent);
    else
        print_members(block, indent);
}

void text_print(const struct node *root)
{
    bool lone_table = root->size && root[1].kind == NODE_TABLE && root[1].size + 1 == root->size;

    print_block(lone_table ? root + 1 : root, 0);
}

void text_print_pairs(const struct node *root)
{
    for (const struct node *node = root + 1; node < node_next(root); node = node_next(node)) {
        output_char(' ');
        label(node, true);
        output_char('=');
        cell(node, true);
    }
}
