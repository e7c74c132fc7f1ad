/* `selftest` runs all of the built-in guest's checks under each kind of paging. */
#include "console/selftest.h"

#include "console/replies.h"
#include "lib/format.h"

#define ALL_CHECKS TRIAL_NANO, "quiet=1 all"

const struct trial selftest_trials[SELFTEST_TRIALS] = {
    {"shadow", ALL_CHECKS, CHOICE_SHADOW, 0, 0}, /* the only one that needs no nested paging */
    {"nested", ALL_CHECKS, CHOICE_NESTED, 0, 0},
    {"flip 1ms", ALL_CHECKS, CHOICE_SHADOW, NS_PER_MS, 0},
    {"flip 23exits", ALL_CHECKS, CHOICE_NESTED, 0, 23},
};

static struct trial_result results[SELFTEST_TRIALS];
static unsigned count, current;

static void run_next(struct call *call)
{
    if (results[current].refusal.code) {
        call->error = results[current].refusal;
        call_answer(call, false);
    } else if (++current < count) {
        trial_run(call, &selftest_trials[current], &results[current], run_next);
    } else {
        call_answer(call, true);
    }
}

bool selftest_begin(struct call *call)
{
    count = vendor_features.nested_format ? SELFTEST_TRIALS : 1;
    current = 0;
    trial_run(call, selftest_trials, results, run_next);
    return true;
}

static void describe_problems(void)
{
    char text[sizeof results->problems[0] + 16];

    record_open(NODE_LIST, "problems");
    for (unsigned i = 0; i < count; i++) {
        for (unsigned k = 0; k < results[i].problem_count; k++) {
            format(text, sizeof text, "%s: %s", selftest_trials[i].name, results[i].problems[k]);
            record_string(NULL, text);
        }
    }
    record_close();
}

void selftest_describe(const struct call *call)
{
    struct vm_status status;
    bool passed = true;

    reply_info(call);
    vm_read_status(call->vm, &status);
    record_number("cpus", status.cpus);
    record_open(NODE_TABLE, "runs");
    for (unsigned i = 0; i < count; i++) {
        const struct trial_result *result = &results[i];
        bool ok = result->finished && result->passed && !result->failed;

        record_open(NODE_OBJECT, NULL);
        record_string("paging", selftest_trials[i].name);
        record_string("result", ok ? "pass" : "fail");
        record_number("checks", result->passed + result->failed);
        record_number("failures", result->failed);
        record_number("skipped", result->skipped);
        record_number("exits", result->exits);
        record_number("switches", result->switches);
        record_duration("time_ns", result->time_ns);
        record_close();
        passed &= ok;
    }
    record_close();
    describe_problems();
    record_bool("passed", passed);
}
