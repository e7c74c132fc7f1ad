/* How a guest's kernel code is run. */
#pragma once

enum execution_mode {
    EXECUTION_HYBRID,     /* translated where exits are dense */
    EXECUTION_DIRECT,     /* always by the processor */
    EXECUTION_TRANSLATED, /* wherever it can be */
};
