/* A panic ends the test program, and the sanitizer prints where. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "host/panic.h"

void panic(const char *text, ...)
{
    va_list arguments;

    va_start(arguments, text);
    (void)fputs("panic: ", stderr);
    (void)vfprintf(stderr, text, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
    abort();
}
