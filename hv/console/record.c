/* Builds the tree of the record that is being described. */
#include "console/record.h"

#include "host/panic.h"
#include "lib/string.h"

/* A dump of the largest VM needs the most. */
#define NODES_MAX   (MAX_VCPUS * 160 + 2048)
#define STRINGS_MAX (48 * KIB)
#define DEPTH_MAX   8

enum console_format record_format;

static struct {
    size_t count, string_bytes, depth;
    struct node *open[DEPTH_MAX];
    struct node nodes[NODES_MAX];
    char strings[STRINGS_MAX];
} record;

static struct node *add(enum node_kind kind, const char *name)
{
    ASSERT(record.count < NODES_MAX);
    record.nodes[record.count] = (struct node){.name = name, .kind = kind};
    return &record.nodes[record.count++];
}

void record_begin(void)
{
    record.count = record.string_bytes = record.depth = 0;
    record_open(NODE_OBJECT, NULL);
}

void record_open(enum node_kind kind, const char *name)
{
    ASSERT(record.depth < DEPTH_MAX);
    record.open[record.depth++] = add(kind, name);
}

void record_close(void)
{
    ASSERT(record.depth);

    struct node *node = record.open[--record.depth];

    node->size = (u32)(record.nodes + record.count - node - 1);
}

void record_value(enum node_kind kind, const char *name, u64 value)
{
    add(kind, name)->number = value;
}

void record_text(enum node_kind kind, const char *name, const char *text, size_t length)
{
    struct node *node = add(kind, name);
    char *copy = record.strings + record.string_bytes;

    ASSERT(length < STRINGS_MAX - record.string_bytes);
    memcpy(copy, text, length);
    copy[length] = '\0';
    record.string_bytes += length + 1;
    node->text = copy;
    node->size = (u32)length;
}

void record_string(const char *name, const char *text)
{
    if (text)
        record_text(NODE_STRING, name, text, strlen(text));
    else
        record_value(NODE_NULL, name, 0);
}

const struct node *record_root(void)
{
    record_close();
    return record.nodes;
}
