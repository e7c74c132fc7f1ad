/* Runs one trial at a time: sets the paging, starts the guest or types at it, reads its lines until
 * it has finished or its time is up, and fetches its counters. */
#include "console/trial.h"

#include "console/announce.h"
#include "console/queue.h"
#include "host/clock.h"
#include "lib/format.h"
#include "lib/parse.h"
#include "lib/string.h"

#define POLL_NS        (5 * NS_PER_MS)
#define NANO_LIMIT_NS  (60 * NS_PER_SECOND)
#define LINUX_LIMIT_NS (180 * NS_PER_SECOND)
#define LINUX_READY    "penumbra-guest: ready"

enum stage {
    STAGE_STOP, /* what an earlier trial left running */
    STAGE_PAGING,
    STAGE_FLIP,
    STAGE_BEGIN,
    STAGE_GIVE_UP,
    STAGE_STATS,
};

static struct {
    const struct trial *trial;
    struct trial_result *result;
    void (*then)(struct call *call);
    enum stage stage;
} now;

/* ---- The guest's lines ---- */

static void note_problem(const char *text)
{
    struct trial_result *result = now.result;

    if (result->problem_count < TRIAL_PROBLEMS)
        format(result->problems[result->problem_count++], sizeof(result->problems[0]), "%s", text);
}

static u64 take_number(const char **text)
{
    u64 value = 0;

    while (**text && !is_digit(**text))
        ++*text;
    for (; is_digit(**text); ++*text)
        value = value * 10 + (u64)(**text - '0');
    return value;
}

static void add_figure(struct trial_result *result, const char *unit, const char *name,
                       const char *value)
{
    if (result->figure_count == TRIAL_FIGURES)
        return;

    struct figure *figure = &result->figures[result->figure_count++];

    format(figure->unit, sizeof figure->unit, "%s", unit);
    format(figure->name, sizeof figure->name, "%s", name);
    format(figure->value, sizeof figure->value, "%s", value);
}

void trial_add_figure(struct trial_result *result, const char *unit, const char *name, u64 value)
{
    struct short_text digits;

    format(digits.text, sizeof digits.text, "%lu", value);
    add_figure(result, unit, name, digits.text);
}

static bool read_figure(char *line)
{
    char *name = strchr(line, ' '), *value = name ? strchr(name + 1, ' ') : NULL;

    if (!value || !is_digit(value[1]) || strchr(value + 1, ' '))
        return false;
    *name++ = *value++ = '\0';
    add_figure(now.result, line, name, value);
    return true;
}

/* Nano prints nothing needless, so whatever else it says is a problem. */
static void read_line(char *line)
{
    struct trial_result *result = now.result;
    bool is_nano = now.trial->guest == TRIAL_NANO;
    const char *totals = after_prefix(line, is_nano ? "nano: done" : "qualify: done");

    if (now.trial->guest == TRIAL_LINUX_BOOT) {
        result->passed |= result->finished |= !strcmp(line, LINUX_READY);
    } else if (totals) {
        result->passed = take_number(&totals);
        result->failed = take_number(&totals);
        result->skipped = take_number(&totals);
        result->finished = true;
    } else if (after_prefix(line, "FAIL") || (!read_figure(line) && is_nano)) {
        note_problem(line);
    }
}

static void read_stop(const struct stopped_body *stopped)
{
    if (now.trial->guest == TRIAL_NANO && stopped->reason == STOP_EXIT) {
        now.result->failed = MAX(now.result->failed, stopped->code != 0);
        return;
    }
    now.result->finished = false;
    note_problem(stopped->reason == STOP_CRASH ? stopped->detail : "the guest stopped too soon");
}

/* Returns whether the trial is over. Linux's records are printed too, for they may explain a
 * failure. Nano's VM comes after those of the configuration, so nothing else reads its records. */
static bool read_records(const struct call *call)
{
    static struct entry entry;
    bool is_nano = now.trial->guest == TRIAL_NANO;

    while ((is_nano || !now.result->finished) && queue_take(call->vm, &entry)) {
        if (!is_nano)
            announce_entry(TRIAL_VM, &entry);
        if (entry.header.kind == ENTRY_GUEST) {
            size_t length = announce_line_length(entry.text, entry.header.size);

            entry.text[MIN(length, GUEST_LINE_MAX - 1)] = '\0';
            read_line(entry.text);
        } else if (entry.header.kind == ENTRY_STOPPED) {
            read_stop(&entry.stopped);
            return true;
        }
    }
    return !is_nano && now.result->finished;
}

static void drop_records(const struct call *call)
{
    static struct entry entry;

    while (queue_take(call->vm, &entry))
        continue;
}

/* ---- The requests ---- */

static void advance(struct request *request);

static void enter(struct call *call, enum stage stage)
{
    static const enum request_kind kinds[] = {
        [STAGE_STOP] = REQUEST_STOP,    [STAGE_PAGING] = REQUEST_PAGING,
        [STAGE_FLIP] = REQUEST_FLIP,    [STAGE_BEGIN] = REQUEST_START,
        [STAGE_GIVE_UP] = REQUEST_STOP, [STAGE_STATS] = REQUEST_STATS,
    };
    struct request *request = &call->request;

    now.stage = stage;
    request->reset = stage == STAGE_BEGIN && now.trial->guest == TRIAL_LINUX;
    request->kind = request->reset ? REQUEST_STATS : kinds[stage];
    request->region = request->by_vcpu = false;
    request->choice = now.trial->paging;
    request->period_ns = now.trial->flip_ns;
    request->period_exits = now.trial->flip_exits;
    request->vm = call->vm;
    request->done = advance;
    call->retry = NULL;
    request_submit(request);
}

static void watch(struct call *call, u64 time)
{
    call->retry_at = time + POLL_NS;
    if (read_records(call)) {
        enter(call, STAGE_STATS);
    } else if (time >= call->give_up_at) {
        now.result->finished = false;
        note_problem("the guest did not finish in time");
        enter(call, STAGE_GIVE_UP);
    }
}

static void start_watching(struct call *call)
{
    const struct trial *trial = now.trial;

    if (trial->guest == TRIAL_LINUX &&
        !(vm_send(call->vm, trial->words, strlen(trial->words)) && vm_send(call->vm, "\n", 1))) {
        fail(&now.result->refusal, "not_running", "Linux is not running");
        now.then(call);
        return;
    }
    call->retry = watch;
    call->retry_at = clock_now();
    call->give_up_at =
        call->retry_at + (trial->guest == TRIAL_NANO ? NANO_LIMIT_NS : LINUX_LIMIT_NS);
}

static void finish(struct call *call)
{
    const struct vm_stats *stats = &call->request.stats;
    struct trial_result *result = now.result;

    result->exits = stats->exits;
    result->switches = stats->switches;
    result->time_ns = stats->time_ns[MODE_NESTED] + stats->time_ns[MODE_SHADOW];
    result->pause_median_ns = stats->pause_median_ns;
    result->pause_max_ns = stats->pause_max_ns;
    now.then(call);
}

static void advance(struct request *request)
{
    struct call *call = container_of(request, struct call, request);

    if (request->kind == REQUEST_STOP) {
        drop_records(call);
        enter(call, now.stage + 1);
    } else if (!request->ok) {
        now.result->refusal = request->error;
        now.then(call);
    } else if (now.stage == STAGE_BEGIN) {
        start_watching(call);
    } else if (now.stage == STAGE_STATS) {
        finish(call);
    } else {
        enter(call, now.stage + 1);
    }
    core_post(CONSOLE_CORE, call->console);
}

unsigned trial_linux_vm(const struct config *config)
{
    unsigned vm = 0;

    while (vm < config->vm_count && !same_word(config->vms[vm].name, TRIAL_VM))
        vm++;
    return vm;
}

void trial_run(struct call *call, const struct trial *trial, struct trial_result *result,
               void (*then)(struct call *call))
{
    bool is_nano = trial->guest == TRIAL_NANO;

    now.trial = trial;
    now.result = memset(result, 0, sizeof *result);
    now.then = then;
    call->state = CALL_WAITING;
    call->vm = is_nano ? call->config->vm_count : trial_linux_vm(call->config);
    if (is_nano && !trial_prepare_vm(call->vm, trial->words, &result->refusal))
        then(call);
    else
        enter(call, trial->guest == TRIAL_LINUX_BOOT ? STAGE_STOP : STAGE_PAGING);
}
