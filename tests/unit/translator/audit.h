/* Reads all that the translator writes to its code window, with Zydis, and aborts unless it can
 * show the code safe whatever the guest's registers and memory hold. It shares no table with the
 * translator. */
#pragma once

#include "translator/translator.h"

/* From now on. */
void audit_watch(const struct translator *translator);
