/* Prints the records that no command asked for. */
#pragma once

#include "console/queue.h"

void event_print_ready(void);
void event_print(const char *vm_name, const struct entry *entry);
void event_print_lost_input(u64 count);

/* The length of a guest's line without its line end. */
size_t event_line_length(const char *line, size_t length);
