/* Chooses the counter source, once, for the whole machine. */
#include "pmu/pmu.h"

#include "lib/format.h"
#include "pmu/counters.h"

static enum counter_source source;
static struct error reason;

bool pmu_init(enum counters_choice choice, struct error *error)
{
    struct pmu_identity identity = pmu_identify();
    struct counters counters;

    source = COUNTERS_SOFT;
    if (choice == COUNTERS_CHOICE_SOFT) {
        format(reason.message, sizeof reason.message, "the configuration asks for it");
    } else if (counters_plan(&counters, &identity, &reason) && counters_check(&counters, &reason)) {
        source = identity.vendor == PMU_INTEL ? COUNTERS_INTEL : COUNTERS_AMD;
        format(reason.message, sizeof reason.message, "the events of %s", counters.model->name);
    } else if (choice == COUNTERS_CHOICE_HARDWARE) {
        return fail(error, reason.code, "counters = hardware, but %s; use counters = auto or soft",
                    reason.message);
    }
    return true;
}

enum counter_source pmu_source(void)
{
    return source;
}

const char *pmu_source_reason(void)
{
    return reason.message;
}
