/* Turns code addresses into names, for backtraces. */
#include "host/image.h"

#include "lib/format.h"
#include "lib/string.h"

static u64 line_address(const char *line)
{
    u64 address = 0;

    for (; *line != ' '; line++)
        address = address * 16 + (*line <= '9' ? *line - '0' : *line - 'a' + 10);
    return address;
}

bool symbols_describe(const char *symbols, u64 offset, char *text, size_t size)
{
    if (!*symbols)
        return false;

    u64 address = line_address(symbols) + offset;
    const char *found = symbols;

    for (const char *line = symbols; *line && line_address(line) <= address;
         line = strchr(line, '\n') + 1)
        found = line;

    const char *name = strchr(found, ' ') + 1;

    format(text, size, "%.*s+0x%lx", (int)(strchr(name, '\n') - name), name,
           address - line_address(found));
    return true;
}
