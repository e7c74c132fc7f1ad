/* The C library's string functions. Bulk moves go eight bytes at a time, which suits processors
 * without fast byte strings, and emulators. */
#include "lib/string.h"

#include "lib/types.h"

#undef memcpy
#undef memset

void *memcpy(void *to, const void *from, size_t size)
{
    void *next = to;
    size_t words = size / sizeof(u64), rest = size % sizeof(u64);

    __asm__ volatile("rep movsq" : "+D"(next), "+S"(from), "+c"(words) : : "memory");
    if (rest)
        __asm__ volatile("rep movsb" : "+D"(next), "+S"(from), "+c"(rest) : : "memory");
    return to;
}

void *memmove(void *to, const void *from, size_t size)
{
    if ((uintptr_t)to - (uintptr_t)from >= size)
        return memcpy(to, from, size);
    /* Volatile, or the compiler might turn the loop into a call of this function. */
    while (size--)
        ((volatile u8 *)to)[size] = ((const u8 *)from)[size];
    return to;
}

void *memset(void *to, int byte, size_t size)
{
    void *next = to;
    size_t words = size / sizeof(u64), rest = size % sizeof(u64);
    u64 pattern = (u8)byte * UINT64_C(0x0101010101010101);

    __asm__ volatile("rep stosq" : "+D"(next), "+c"(words) : "a"(pattern) : "memory");
    if (rest)
        __asm__ volatile("rep stosb" : "+D"(next), "+c"(rest) : "a"(pattern) : "memory");
    return to;
}

int memcmp(const void *a, const void *b, size_t size)
{
    const u8 *left = a, *right = b;

    for (size_t i = 0; i < size; i++)
        if (left[i] != right[i])
            return left[i] - right[i];
    return 0;
}

size_t strlen(const char *text)
{
    size_t length = 0;

    while (text[length])
        length++;
    return length;
}

int strncmp(const char *a, const char *b, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i] || !a[i])
            return (u8)a[i] - (u8)b[i];
    return 0;
}

int strcmp(const char *a, const char *b)
{
    return strncmp(a, b, SIZE_MAX);
}

char *strchr(const char *text, int character)
{
    for (; *text != (char)character; text++)
        if (!*text)
            return NULL;
    return (char *)text;
}
