/* Feeds samples to a policy. */
#pragma once

#include "unit.h"

#include "policy/policy.h"

extern struct policy policy;
extern char reason[VERDICT_REASON_SIZE]; /* of the latest verdict */
extern u64 funds;                        /* likewise */

/* `key` may be NULL. */
void start(const char *name, const char *key, const char *value);
/* Returns the verdict's name. */
const char *feed(const struct sample *sample);
