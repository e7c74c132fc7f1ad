/* What a user of the fake machine does and sees. Records are read by an independent JSON parser. */
#pragma once

#include "unit.h"

#include <jansson.h>
#include <string.h>

#include "machine.h"

/* cmocka set-ups. Each leaves the screen empty. */
int boot_text(void **state);
int boot_json(void **state);

#define TEXT_TEST(test) cmocka_unit_test_setup(test, boot_text)
#define JSON_TEST(test) cmocka_unit_test_setup(test, boot_json)

void type(const char *text);
void guest_prints(unsigned vm, const char *text);

/* Takes the next line from the screen, which must be a well-formed record; NULL if there is none.
 * It lasts until the next call. */
json_t *next_record(void);
/* The next record has at least these members. Write ' for ". */
json_t *expect(const char *members);
void expect_nothing(void);
const char *member(const json_t *record, const char *name);

/* The screen as a terminal would show it, with LF between lines; then it is cleared. */
const char *seen(void);
