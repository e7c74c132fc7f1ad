/* The steps of `qualify`, and their judgement. Each is announced on the serial line and on the
 * screen before it begins, so that a machine which hangs or resets has named it. */
#include "console/qualify.h"

#include "console/announce.h"
#include "console/editor.h"
#include "console/output.h"
#include "console/replies.h"
#include "console/selftest.h"
#include "host/host.h"
#include "host/outer.h"
#include "host/screen.h"
#include "lib/format.h"
#include "lib/string.h"

#define SCREEN_COLUMNS 80
#define SCREEN_FIGURES 2 /* of each step */

#define NANO(words, paging)                                                                        \
    &(const struct trial)                                                                          \
    {                                                                                              \
        NULL, TRIAL_NANO, "quiet=1 " words, paging, 0, 0                                           \
    }
#define BENCH(paging, flip)                                                                        \
    &(const struct trial)                                                                          \
    {                                                                                              \
        NULL, TRIAL_LINUX, "qualify-bench", paging, flip, 0                                        \
    }

static const struct step {
    const char *name;
    const struct trial *trial;
    bool needs_counters;
    const char *shown[SCREEN_FIGURES];
} steps[] = {
    {"self-test, shadow", &selftest_trials[0], .shown = {"passed"}},
    {"self-test, nested", &selftest_trials[1], .shown = {"passed"}},
    {"self-test, flip by time", &selftest_trials[2], .shown = {"passed", "switches"}},
    {"self-test, flip by exits", &selftest_trials[3], .shown = {"passed", "switches"}},
    {"counters, shadow", NANO("counters", CHOICE_SHADOW), true, {"load_walks"}},
    {"counters, nested", NANO("counters", CHOICE_NESTED), true, {"load_walks"}},
    {"costs, shadow", NANO("bench", CHOICE_SHADOW), .shown = {"exit", "tlbmiss"}},
    {"costs, nested", NANO("bench", CHOICE_NESTED), .shown = {"exit", "tlbmiss"}},
    {"Linux boots", &(const struct trial){.guest = TRIAL_LINUX_BOOT, .paging = CHOICE_SHADOW},
     .shown = {"time"}},
    {"bench, shadow", BENCH(CHOICE_SHADOW, 0), .shown = {"forkwait", "stride"}},
    {"bench, nested", BENCH(CHOICE_NESTED, 0), .shown = {"forkwait", "stride"}},
    {"bench, switching", BENCH(CHOICE_NESTED, 2 * NS_PER_MS), .shown = {"median_pause"}},
};

#define STEPS ((unsigned)COUNT_OF(steps))

enum judgement {
    PASS,
    SKIP,
    FAIL
};

static const char *const judgement_names[] = {"pass", "skip", "fail"};

static struct outcome {
    enum judgement judgement;
    const char *detail; /* why it failed or was skipped */
    struct trial_result result;
} outcomes[STEPS];

static unsigned current;

/* ---- Judging ---- */

/* Why a step cannot be tried here, or NULL. */
static const char *obstacle(const struct call *call, const struct step *step)
{
    const struct trial *trial = step->trial;

    if (!vendor_features.nested_format &&
        (trial->paging == CHOICE_NESTED || trial->flip_ns || trial->flip_exits))
        return "the processor has no nested paging";
    if (step->needs_counters && pmu_source() == COUNTERS_SOFT)
        return pmu_source_reason();
    if (trial->guest != TRIAL_NANO && trial_linux_vm(call->config) == call->config->vm_count)
        return "the configuration has no VM called " TRIAL_VM;
    return NULL;
}

static bool physical_counters_are_broken(void)
{
    return pmu_is_broken() && !outer_hypervisor() && !outer_is_qemu();
}

static void excuse(const struct step *step, struct outcome *outcome, const char *reason)
{
    memset(outcome, 0, sizeof *outcome);
    outcome->detail = reason;
    outcome->judgement = step->needs_counters && physical_counters_are_broken() ? FAIL : SKIP;
}

static const char *failure(const struct trial *trial, const struct trial_result *result)
{
    if (result->refusal.code)
        return result->refusal.message;
    if (!result->finished || result->failed)
        return result->problem_count ? result->problems[0] : "the guest gave no verdict";
    if ((trial->flip_ns || trial->flip_exits) && !result->switches)
        return "the mode never changed";
    return NULL;
}

static void judge(const struct trial *trial, struct outcome *outcome)
{
    struct trial_result *result = &outcome->result;

    outcome->detail = failure(trial, result);
    outcome->judgement = outcome->detail ? FAIL : result->passed ? PASS : SKIP;
    if (outcome->judgement == SKIP)
        outcome->detail = "the guest's processor lacks what it checks";
    if (trial->guest == TRIAL_LINUX_BOOT)
        trial_add_figure(result, "ms", "time", result->time_ns / NS_PER_MS);
    else if (result->finished && !result->figure_count)
        trial_add_figure(result, "checks", "passed", result->passed);
    if (result->switches) {
        trial_add_figure(result, "times", "switches", result->switches);
        trial_add_figure(result, "ns", "median_pause", result->pause_median_ns);
        trial_add_figure(result, "ns", "longest_pause", result->pause_max_ns);
    }
}

/* NULL if none has. */
static const struct outcome *first_failure(void)
{
    for (const struct outcome *outcome = outcomes; outcome < outcomes + STEPS; outcome++)
        if (outcome->judgement == FAIL)
            return outcome;
    return NULL;
}

/* ---- On the screen, all of which fits in 25 rows of 80 ---- */

static PRINTF(1, 2) void show(const char *text, ...)
{
    char line[4 * SCREEN_COLUMNS];
    va_list arguments;

    va_start(arguments, text);
    vformat(line, sizeof line, text, arguments);
    va_end(arguments);
    screen_write(line);
}

static void show_heading(void)
{
    screen_clear();
    show("Penumbra " PENUMBRA_VERSION " is qualifying this machine.\n");
    show("%.48s; %u cores; %s; counters: %s\n", host_facts()->processor, core_count(), vendor.name,
         counter_source_name(pmu_source()));
    show("If the screen stays still for four minutes, the last step shown has hung.\n\n");
}

static void show_outcome(const struct step *step, const struct outcome *outcome)
{
    static const char *const words[] = {"pass", "skip", "FAIL"};
    const struct trial_result *result = &outcome->result;
    char note[SCREEN_COLUMNS / 2 + 2];
    const char *detail = outcome->detail ? outcome->detail : "";
    size_t length = format(note, sizeof note, " %s", detail) - 1;

    if (strlen(detail) > strlen(note + 1)) /* or a number that was cut would pass for another */
        memcpy(note + sizeof note - sizeof "...", "...", sizeof "...");
    for (unsigned i = 0; i < result->figure_count && !outcome->detail; i++) {
        const struct figure *figure = &result->figures[i];

        for (unsigned k = 0; k < SCREEN_FIGURES && step->shown[k]; k++)
            if (!strcmp(figure->name, step->shown[k]))
                length += format(note + length, sizeof note - length, " %s %s%s", figure->name,
                                 figure->value, strlen(figure->unit) <= 2 ? figure->unit : "");
    }
    show("%s %s\n", words[outcome->judgement], note);
}

static void show_verdict(void)
{
    const struct outcome *failed = first_failure();

    if (failed)
        show("\nFAILED at %s: %.240s\n", steps[failed - outcomes].name, failed->detail);
    else
        show("\nPASSED.\n");
    show("Photograph this screen. It is safe to turn the machine off.\n");
}

/* ---- On the serial line ---- */

/* `outcome` is NULL for a step that has only begun. */
static void describe_step(unsigned index, const struct outcome *outcome)
{
    record_number("number", index + 1);
    record_number("of", STEPS);
    record_string("name", steps[index].name);
    record_string("result", outcome ? judgement_names[outcome->judgement] : "begun");
    if (!outcome)
        return;
    record_string("detail", outcome->detail);
    record_open(NODE_LIST, "problems");
    for (unsigned i = 0; i < outcome->result.problem_count; i++)
        record_string(NULL, outcome->result.problems[i]);
    record_close();
    record_open(NODE_TABLE, "figures");
    for (unsigned i = 0; i < outcome->result.figure_count; i++) {
        const struct figure *figure = &outcome->result.figures[i];

        record_open(NODE_OBJECT, NULL);
        record_string("name", figure->name);
        record_text(NODE_LITERAL, "value", figure->value, strlen(figure->value));
        record_string("unit", figure->unit);
        record_close();
    }
    record_close();
}

static void announce_step(const struct outcome *outcome)
{
    char words[SCREEN_COLUMNS];

    format(words, sizeof words, "* step %u of %u, %s: %s", current + 1, STEPS, steps[current].name,
           outcome ? judgement_names[outcome->judgement] : "begun");
    editor_hide();
    record_begin();
    describe_step(current, outcome);
    announce_host_event("step", words);
    output_flush_now();
}

void qualify_describe(const struct call *call)
{
    reply_info(call);
    record_open(NODE_LIST, "steps");
    for (unsigned i = 0; i < STEPS; i++) {
        record_open(NODE_OBJECT, NULL);
        describe_step(i, &outcomes[i]);
        record_close();
    }
    record_close();
    record_bool("passed", !first_failure());
}

/* ---- Running ---- */

static void run_from_current(struct call *call);

static void conclude_step(void)
{
    show_outcome(&steps[current], &outcomes[current]);
    announce_step(&outcomes[current]);
    current++;
}

static void after_trial(struct call *call)
{
    judge(steps[current].trial, &outcomes[current]);
    conclude_step();
    run_from_current(call);
}

static void run_from_current(struct call *call)
{
    for (; current < STEPS; conclude_step()) {
        const struct step *step = &steps[current];
        const char *reason = obstacle(call, step);

        show("%2u/%u %-26s", current + 1, STEPS, step->name);
        announce_step(NULL);
        if (!reason) {
            trial_run(call, step->trial, &outcomes[current].result, after_trial);
            return;
        }
        excuse(step, &outcomes[current], reason);
    }
    show_verdict();
    call_answer(call, true);
}

bool qualify_begin(struct call *call)
{
    current = 0;
    call->state = CALL_WAITING;
    show_heading();
    run_from_current(call);
    return true;
}
