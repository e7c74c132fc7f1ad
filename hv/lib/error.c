/* Fills in an error for the user. */
#include "lib/error.h"

#include "lib/format.h"

bool fail(struct error *error, const char *code, const char *text, ...)
{
    va_list arguments;

    va_start(arguments, text);
    vformat(error->message, sizeof error->message, text, arguments);
    va_end(arguments);
    error->code = code;
    return false;
}
