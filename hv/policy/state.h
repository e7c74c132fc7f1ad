/* What each policy remembers between samples. Only hv/policy looks inside. */
#pragma once

#include "policy/sample.h"

struct dsp_state {
    u64 samples;
};

struct dpms_state {
    u64 samples;
};

struct adaptive_state {
    u64 samples;
};
