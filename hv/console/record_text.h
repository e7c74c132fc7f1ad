/* The text format's side of console/record.h. */
#pragma once

#include "console/record.h"
#include "lib/parse.h"

void text_print(const struct node *root);
/* As " name=value" pairs, without a line end. */
void text_print_pairs(const struct node *root);

/* Makes control characters, and bytes that are not UTF-8, visible and harmless. */
void text_print_safely(const char *text, size_t length);
/* The same for several lines, each but the first indented. The last is left without a line end. */
void text_print_lines(const char *text, size_t indent);

/* Rounded, such as "12.34 us". */
struct short_text text_duration(u64 ns);
