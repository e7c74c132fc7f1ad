/* A small printf for fixed buffers. */
#include "lib/format.h"

struct output {
    char *buffer;
    size_t size, length;
};

struct conversion {
    bool left, zeros, wide;
    size_t width, precision;
};

static void put(struct output *out, char character)
{
    if (out->length + 1 < out->size)
        out->buffer[out->length++] = character;
}

static void put_padded(struct output *out, const struct conversion *how, const char *text,
                       size_t length)
{
    size_t padding = how->width > length ? how->width - length : 0;

    if (how->zeros && length && *text == '-') {
        put(out, *text++);
        length--;
    }
    for (; padding && !how->left; padding--)
        put(out, how->zeros ? '0' : ' ');
    while (length--)
        put(out, *text++);
    for (; padding; padding--)
        put(out, ' ');
}

static void put_number(struct output *out, const struct conversion *how, u64 magnitude,
                       unsigned base, bool negative)
{
    char digits[24];
    size_t first = sizeof digits;

    do {
        digits[--first] = "0123456789abcdef"[magnitude % base];
        magnitude /= base;
    } while (magnitude);
    if (negative)
        digits[--first] = '-';
    put_padded(out, how, digits + first, sizeof digits - first);
}

static size_t parse_count(const char **text, va_list *arguments)
{
    size_t count = 0;

    if (**text == '*') {
        int given = va_arg(*arguments, int);

        ++*text;
        return given < 0 ? 0 : (size_t)given;
    }
    for (; **text >= '0' && **text <= '9'; ++*text)
        count = count * 10 + (size_t)(**text - '0');
    return count;
}

static struct conversion parse_conversion(const char **text, va_list *arguments)
{
    struct conversion how = {.precision = SIZE_MAX};

    for (; **text == '-' || **text == '0'; ++*text)
        *(**text == '-' ? &how.left : &how.zeros) = true;
    how.width = parse_count(text, arguments);
    if (**text == '.') {
        ++*text;
        how.precision = parse_count(text, arguments);
    }
    for (; **text == 'l' || **text == 'z'; ++*text)
        how.wide = true;
    return how;
}

static void convert(struct output *out, const struct conversion *how, char kind, va_list *arguments)
{
    switch (kind) {
    case 'd': {
        s64 value = how->wide ? va_arg(*arguments, s64) : (s64)va_arg(*arguments, int);

        put_number(out, how, value < 0 ? -(u64)value : (u64)value, 10, value < 0);
        break;
    }
    case 'u':
    case 'x':
        put_number(out, how, how->wide ? va_arg(*arguments, u64) : (u64)va_arg(*arguments, u32),
                   kind == 'u' ? 10 : 16, false);
        break;
    case 'p':
        put_padded(out, &(struct conversion){0}, "0x", 2);
        put_number(out, how, (uintptr_t)va_arg(*arguments, void *), 16, false);
        break;
    case 'c':
        put_padded(out, how, &(char){(char)va_arg(*arguments, int)}, 1);
        break;
    case 's': {
        const char *text = va_arg(*arguments, const char *);
        size_t length = 0;

        while (length < how->precision && text[length])
            length++;
        put_padded(out, how, text, length);
        break;
    }
    default:
        put(out, kind);
    }
}

size_t vformat(char *buffer, size_t size, const char *text, va_list arguments)
{
    struct output out = {buffer, size, 0};
    va_list rest;

    va_copy(rest, arguments);
    while (*text) {
        if (*text++ != '%') {
            put(&out, text[-1]);
            continue;
        }
        struct conversion how = parse_conversion(&text, &rest);

        if (*text)
            convert(&out, &how, *text++, &rest);
    }
    va_end(rest);
    if (size)
        buffer[out.length] = '\0';
    return out.length;
}

size_t format(char *buffer, size_t size, const char *text, ...)
{
    va_list arguments;

    va_start(arguments, text);
    size_t length = vformat(buffer, size, text, arguments);

    va_end(arguments);
    return length;
}
