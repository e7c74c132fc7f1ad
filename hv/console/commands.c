/* The table of commands, and what each makes of its arguments. docs/console.md describes each, and
 * a test checks it. */
#include "config/keys.h"
#include "console/call.h"
#include "console/held.h"
#include "console/loop.h"
#include "console/output.h"
#include "console/qualify.h"
#include "console/record.h"
#include "console/replies.h"
#include "console/selftest.h"
#include "console/terminal.h"
#include "host/clock.h"
#include "host/host.h"
#include "lib/parse.h"
#include "lib/string.h"

static bool run_help(struct call *call)
{
    return !call->word_count || command_find(call->words[0], &call->error);
}

static bool run_format(struct call *call)
{
    return parse_choice(call->words[0], config_format_names, &record_format, &call->error);
}

static const char *vm_name(const struct call *call)
{
    return call->config->vms[call->vm].name;
}

static bool require_alive(struct call *call)
{
    struct vm_status status;

    vm_read_status(call->vm, &status);
    return (status.state != VM_STOPPED && status.state != VM_CRASHED) ||
           fail(&call->error, "not_running", "VM '%s' is not running; use 'start %s'",
                vm_name(call), vm_name(call));
}

static bool run_attach(struct call *call)
{
    if (record_format != FORMAT_TEXT)
        return fail(&call->error, "text_only", "attach needs 'format text'; scripts use 'send'");
    return require_alive(call);
}

static void attach(struct call *call)
{
    output_text("attached to %s; Ctrl-] returns\n", vm_name(call));
    terminal_attach(call->vm);
}

static size_t text_length(const struct call *call)
{
    return (size_t)(call->line.text + call->line.length - call->rest);
}

/* All or nothing: the next line's end would make the guest run a part. The NUL at the end of the
 * line has become the newline. */
static void try_to_send(struct call *call, u64 now)
{
    call->retry_at = now + GUEST_INPUT_RETRY_NS;
    if (vm_send(call->vm, call->rest, text_length(call) + 1))
        call_answer(call, true);
    else if (!require_alive(call))
        call_answer(call, false);
    else if (now >= call->give_up_at)
        call_answer(call, fail(&call->error, "input_full",
                               "VM '%s' is not reading its serial port; nothing was sent",
                               vm_name(call)));
}

static bool run_send(struct call *call)
{
    unsigned limit = call->config->vms[call->vm].send_limit;
    u64 now = clock_now();

    if (text_length(call) > limit)
        return fail(&call->error, "line_too_long",
                    "not sent: the text has %zu bytes, and the shell of VM '%s' might run only the "
                    "first %u; split the line, or raise `send_limit` if that guest takes more",
                    text_length(call), vm_name(call), limit);
    call->line.text[call->line.length] = '\n';
    call->state = CALL_WAITING;
    call->retry = try_to_send;
    call->give_up_at = now + GUEST_INPUT_PATIENCE_NS;
    try_to_send(call, now);
    return true;
}

static bool run_paging(struct call *call)
{
    static const char *const words[] = {"nested", "shadow", "auto", "restore", NULL};
    unsigned index = 0;

    if (!parse_choice(call->words[0], words, &index, &call->error))
        return false;
    if (index > CHOICE_AUTO)
        call->request.kind = REQUEST_RESTORE;
    else
        call->request.choice = index;
    return call_submit(call);
}

/* KEY=VALUE, or policy.KEY=VALUE as in the configuration. */
static bool set_parameter(struct policy_settings *settings, char *word, struct error *error)
{
    char *equals = strchr(word, '=');
    const char *key = after_prefix(word, CONFIG_POLICY_PREFIX);

    if (!equals)
        return fail(error, "usage", "expected KEY=VALUE, without blanks, not '%.40s'", word);
    *equals = '\0';
    return policy_set(settings, key ? key : word, equals + 1, error);
}

/* Works on a copy, so that one bad word changes nothing. */
static bool run_policy(struct call *call)
{
    struct policy_settings *settings = &call->request.policy;
    struct vm_status status;

    if (!call->word_count)
        return true;
    vm_read_status(call->vm, &status);
    *settings = status.settings.policy;

    bool named = !strchr(call->words[0], '=');

    if (named && !policy_choose(settings, call->words[0], &call->error))
        return false;
    for (unsigned i = named; i < call->word_count; i++)
        if (!set_parameter(settings, call->words[i], &call->error))
            return false;
    return policy_check(settings, &call->error) && call_submit(call);
}

static bool run_scope(struct call *call)
{
    unsigned index = 0;

    if (!call->word_count)
        return true;
    if (!parse_choice(call->words[0], config_scope_names, &index, &call->error))
        return false;
    call->request.scope = index;
    return call_submit(call);
}

static bool run_execution(struct call *call)
{
    unsigned index = 0;

    if (!call->word_count)
        return true;
    if (!parse_choice(call->words[0], config_execution_names, &index, &call->error))
        return false;
    call->request.execution = index;
    return call_submit(call);
}

/* The second word of `flip` and `trace`. */
static bool parse_by_vcpu(struct call *call)
{
    static const char *const words[] = {"vcpus", NULL};
    unsigned index = 0;

    call->request.by_vcpu = call->word_count > 1;
    return !call->request.by_vcpu || parse_choice(call->words[1], words, &index, &call->error);
}

static bool run_periodic(struct call *call)
{
    struct request *request = &call->request;
    u64 *exits = request->kind == REQUEST_FLIP ? &request->period_exits : NULL;

    request->period_ns = request->period_exits = 0;
    return parse_switch_period(call->words[0], &request->period_ns, exits, &call->error) &&
           parse_by_vcpu(call) && call_submit(call);
}

static bool run_stats(struct call *call)
{
    static const char *const words[] = {"reset", "region", NULL};
    unsigned index = 0;

    if (call->word_count && !parse_choice(call->words[0], words, &index, &call->error))
        return false;
    call->request.reset = call->word_count && index == 0;
    call->request.region = index == 1;
    return call_submit(call);
}

static bool run_on_or_off(struct call *call)
{
    return parse_switch(call->words[0], &call->request.on, &call->error) && call_submit(call);
}

static bool run_trace(struct call *call)
{
    if (!parse_by_vcpu(call))
        return false;
    if (same_word(call->words[0], "hold")) {
        if (!held_begin(call->vm))
            return fail(&call->error, "busy", "another VM's samples are being held");
        call->request.on = true;
    } else if (parse_switch(call->words[0], &call->request.on, &call->error)) {
        held_release(call->vm);
    } else {
        return false;
    }
    return call_submit(call);
}

static bool run_profile(struct call *call)
{
    call->request.turn = call->word_count;
    return call->word_count ? run_on_or_off(call) : call_submit(call);
}

/* VCPU is the last word, and optional. */
static bool run_on_vcpu(struct call *call)
{
    unsigned index = call->command->most - 1;
    u64 vcpu = 0;

    if (index < call->word_count &&
        !parse_u64_in(call->words[index], 0, call->config->vms[call->vm].cpus - 1, &vcpu,
                      &call->error))
        return false;
    call->request.vcpu = (unsigned)vcpu;
    return call_submit(call);
}

static bool run_translate(struct call *call)
{
    return parse_hex(call->words[0], &call->request.address, &call->error) && run_on_vcpu(call);
}

static bool run_disk(struct call *call)
{
    return parse_u64(call->words[0], &call->request.address, &call->error) && call_submit(call);
}

/* A kept disk is only in the host's memory until somebody has fetched it. */
static bool spare_kept_disks(struct call *call)
{
    static const char *const words[] = {"force", NULL};

    if (call->word_count)
        return parse_choice(call->words[0], words, &(unsigned){0}, &call->error);
    for (unsigned i = 0; i < call->config->vm_count; i++)
        if (call->config->vms[i].keep_disk && call->config->vms[i].disk[0])
            return fail(&call->error, "kept_disk",
                        "the changes to the disk of VM '%s' would be lost. `penumbra run` saves "
                        "them when you quit with Ctrl-] Ctrl-X; '%s force' drops them",
                        call->config->vms[i].name, call->command->name);
    return true;
}

static void reboot(struct call *call)
{
    (void)call;
    loop_drain();
    host_reboot();
}

static void power_off(struct call *call)
{
    (void)call;
    loop_drain();
    host_power_off();
}

#define ON_VM(kind, function, reply)                                                               \
    .names_vm = true, .request = (kind), .run = (function), .describe = (reply)

const struct command commands[] = {
    {"help", "[COMMAND]", "list the commands, or explain one", .most = 1, .run = run_help,
     .describe = reply_help},
    {"info", "", "show processor, memory and version", .describe = reply_info},
    {"list", "", "show VMs' states, cores and modes", .describe = reply_list},
    {"start", "VM", "boot a stopped VM afresh", ON_VM(REQUEST_START, call_submit, reply_state),
     .order = REPLY_BETWEEN_RUNS},
    {"stop", "VM", "end a VM at once", ON_VM(REQUEST_STOP, call_submit, reply_state),
     .order = REPLY_AFTER_RECORDS},
    {"pause", "VM", "freeze a VM", ON_VM(REQUEST_PAUSE, call_submit, reply_state)},
    {"resume", "VM", "let a paused VM run on", ON_VM(REQUEST_RESUME, call_submit, reply_state)},
    {"attach", "VM", "use its terminal until Ctrl-]", .names_vm = true, .run = run_attach,
     .then = attach},
    {"send", "VM TEXT", "type a line on the guest's terminal", .names_vm = true, .verbatim = true,
     .run = run_send},
    {"paging", "VM nested|shadow|auto|restore", "hold a mode, or let a policy choose",
     ON_VM(REQUEST_PAGING, run_paging, reply_state), .least = 1, .most = 1,
     .order = REPLY_AFTER_RECORDS},
    {"paging_scope", "VM [vm|vcpu]", "show or set what a verdict is for",
     ON_VM(REQUEST_SCOPE, run_scope, reply_scope), .most = 1, .order = REPLY_AFTER_RECORDS},
    {"execution", "VM [direct|hybrid|translated]", "show or set how kernel code is run",
     ON_VM(REQUEST_EXECUTION, run_execution, reply_execution), .most = 1},
    {"policy", "VM [NAME] [KEY=VALUE...]", "show or set policy and thresholds",
     ON_VM(REQUEST_POLICY, run_policy, reply_policy), .most = CALL_WORDS_MAX},
    {"flip", "VM PERIOD|off [vcpus]", "change the mode every PERIOD",
     ON_VM(REQUEST_FLIP, run_periodic, reply_activities), .least = 1, .most = 2},
    {"bounce", "VM PERIOD|off", "switch away and back every PERIOD",
     ON_VM(REQUEST_BOUNCE, run_periodic, reply_activities), .least = 1, .most = 1},
    {"stats", "VM [reset|region]", "show counters, and maybe zero them",
     ON_VM(REQUEST_STATS, run_stats, reply_stats), .most = 1},
    {"trace", "VM on|off|hold [vcpus]", "print each sample, now or later",
     ON_VM(REQUEST_TRACE, run_trace, reply_activities), .least = 1, .most = 2},
    {"profile", "VM [on|off]", "show where exits and their time go",
     ON_VM(REQUEST_PROFILE, run_profile, reply_profile), .most = 1},
    {"translate", "VM ADDRESS [VCPU]", "walk the tables for a hex address",
     ON_VM(REQUEST_TRANSLATE, run_translate, reply_translate), .least = 1, .most = 2},
    {"regs", "VM [VCPU]", "show a vCPU's registers", ON_VM(REQUEST_REGS, run_on_vcpu, reply_regs),
     .most = 1},
    {"dump", "VM", "show vCPUs, exits, switches, output",
     ON_VM(REQUEST_DUMP, call_submit, reply_dump)},
    {"nmi", "VM [VCPU]", "send the guest an NMI", ON_VM(REQUEST_NMI, run_on_vcpu, NULL), .most = 1},
    {"disk", "VM OFFSET", "show a block that the guest changed",
     ON_VM(REQUEST_DISK, run_disk, reply_disk), .least = 1, .most = 1},
    {"selftest", "", "check the host with its own guest", .run = selftest_begin,
     .describe = selftest_describe},
    {"qualify", "", "try all that a new machine must do", .order = REPLY_TAKES_RECORDS,
     .run = qualify_begin, .describe = qualify_describe},
    {"format", "text|json", "choose the output format", .least = 1, .most = 1, .run = run_format,
     .describe = reply_format},
    {"reboot", "[force]", "restart the host", .most = 1, .run = spare_kept_disks, .then = reboot},
    {"poweroff", "[force]", "turn the host off", .most = 1, .run = spare_kept_disks,
     .then = power_off},
    {.name = NULL},
};
