/* Reads and writes fixed-point decimals. */
#include "policy/decimal.h"

#include "lib/format.h"

#define EXPONENT_LIMIT 1000

/* `digits` times ten to the `exponent`. */
struct number {
    u64 digits;
    int exponent;
    bool too_long;
};

/* The two readers return what follows their part, or NULL if it is malformed. */
static const char *read_mantissa(const char *text, struct number *number)
{
    bool point = false, any = false;

    for (; is_digit(*text) || (*text == '.' && !point); text++) {
        if (*text == '.') {
            point = true;
            continue;
        }
        any = true;
        number->exponent -= point;
        if (number->digits <= DECIMAL_MAX)
            number->digits = number->digits * 10 + (u64)(*text - '0');
        else if (*text == '0')
            number->exponent++;
        else
            number->too_long = true;
    }
    return any ? text : NULL;
}

static const char *read_exponent(const char *text, struct number *number)
{
    int exponent = 0;

    if (lower_case(*text) != 'e')
        return text;
    text++;
    int sign = *text == '-' ? -1 : 1;
    if (*text == '-' || *text == '+')
        text++;
    if (!is_digit(*text))
        return NULL;
    for (; is_digit(*text); text++)
        exponent = MIN(exponent * 10 + (*text - '0'), EXPONENT_LIMIT);
    number->exponent += sign * exponent;
    return text;
}

bool decimal_parse(const char *text, u64 *value, struct error *error)
{
    struct number number = {.exponent = DECIMAL_PLACES};
    const char *rest = read_mantissa(text, &number);

    rest = rest ? read_exponent(rest, &number) : NULL;
    if (!rest || *rest)
        return fail(error, "bad_value", "'%s' is not a number such as 10, 0.1 or 5000e-7", text);

    for (; number.exponent < 0 && number.digits % 10 == 0; number.exponent++)
        number.digits /= 10;
    for (; number.exponent > 0 && number.digits <= DECIMAL_MAX; number.exponent--)
        number.digits *= 10;
    if (number.too_long || number.exponent || number.digits > DECIMAL_MAX)
        return fail(error, "bad_value", "'%s' is out of range: 0 to 1e9, in steps of 1e-9", text);
    *value = number.digits;
    return true;
}

struct short_text decimal_text(u64 value)
{
    struct short_text out;
    size_t length =
        format(out.text, sizeof out.text, "%lu.%09lu", value / DECIMAL_ONE, value % DECIMAL_ONE);

    while (out.text[length - 1] == '0')
        length--;
    out.text[length - (out.text[length - 1] == '.')] = '\0';
    return out;
}

u64 decimal_shorten(u64 value)
{
    u64 unit = 1;

    while (value / unit >= 1000)
        unit *= 10;
    return value / unit * unit;
}
