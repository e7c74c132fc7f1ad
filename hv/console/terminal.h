/* Sends what is typed to the line editor, or to the guest that is attached. */
#pragma once

#include "console/editor.h"

void terminal_reset(void);

enum terminal_result {
    TERMINAL_IDLE, /* no input waits */
    TERMINAL_BUSY,
    TERMINAL_LINE,
    TERMINAL_DAMAGED_LINE, /* input was lost in it, or near it */
};

/* Takes a bounded amount of input, and never more than one line. */
enum terminal_result terminal_read(struct typed_line *line);

void terminal_attach(unsigned vm);
void terminal_detach(void);
bool terminal_is_attached(unsigned vm);
/* Shows the prompt, unless a guest has the terminal. */
void terminal_prompt(void);
