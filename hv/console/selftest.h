/* The `selftest` command. */
#pragma once

#include "console/call.h"

bool selftest_begin(struct call *call);
void selftest_describe(const struct call *call);
