/* Random programs for the guest. */
#pragma once

/* Writes a new one over the guest's code, and leaves its run in `trace`. */
void program_make(unsigned code_size);
