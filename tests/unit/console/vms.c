/* A fake of vm/request.h, and of the layers below that `info` asks.
 * Its results are as large as results can be. */
#include "vms.h"

#include <string.h>

#include "console/trial.h"
#include "fakes/fake_memory.h"
#include "host/host.h"
#include "host/panic.h"
#include "host/screen.h"
#include "machine.h"

static struct request *pending;

const struct config *vms_reset(enum console_format format)
{
    static const char file[] = "[vm web]\nkernel=k\ncores=2-3\n"
                               "[vm big]\nkernel=k\ncores=64-127\nsend_limit=4096\n";
    static struct config config;

    if (!config.vm_count)
        ASSERT(config_parse(&config, file, strlen(file), &(struct error){0}));
    config.host.format = format;
    for (unsigned vm = 0; vm < config.vm_count; vm++)
        machine.status[vm] = (struct vm_status){.state = VM_RUNNING,
                                                .settings.choice = CHOICE_AUTO,
                                                .cpus = config.vms[vm].cpus,
                                                .cores = config.vms[vm].cores};
    fake_memory_free = 1536 * MIB;
    pending = NULL;
    return &config;
}

struct vendor vendor = {.name = "svm"};
struct vendor_features vendor_features = {&(struct nested_format){0}, .summary = "npt"};

unsigned core_count(void)
{
    return 128;
}

enum counter_source pmu_source(void)
{
    return COUNTERS_SOFT;
}

const char *pmu_source_reason(void)
{
    return NULL;
}

bool pmu_is_broken(void)
{
    return false;
}

void screen_clear(void)
{
}

void screen_write(const char *text)
{
    (void)text;
}

void host_reboot(void)
{
    machine.on_end();
    panic("on_end returned");
}

void host_power_off(void)
{
    host_reboot();
}

const char *vm_state_name(enum vm_state state)
{
    return state == VM_STOPPED ? "stopped" : "running";
}

const char *exit_reason_name(enum exit_reason reason)
{
    return reason == EXIT_IO ? "io" : "a_long_exit_reason";
}

void vm_read_status(unsigned index, struct vm_status *status)
{
    *status = machine.status[index];
}

u64 vm_exits_so_far(unsigned index)
{
    return machine.exits[index];
}

bool vm_send(unsigned index, const void *bytes, size_t size)
{
    if (machine.status[index].state == VM_STOPPED || size > machine.guest_room)
        return false;
    memcpy(machine.guest_input + machine.guest_input_length, bytes, size);
    machine.guest_input_length += size;
    machine.guest_room -= size;
    return true;
}

bool trial_prepare_vm(unsigned index, const char *cmdline, struct error *error)
{
    return fail(error, "no_cores", "no core is free for VM %u to run %s", index, cmdline);
}

void request_submit(struct request *request)
{
    ASSERT(!pending);
    machine.request = pending = request;
}

static void fill_snapshot(struct vcpu_snapshot *vcpu)
{
    memset(vcpu, 0xff, sizeof *vcpu);
    vcpu->activity = "waiting for SIPI";
    vcpu->core = vcpu->cpl = 3;
    vcpu->interrupt_shadow = vcpu->nmi_blocked = true;
    vcpu->registers.gpr[RBX] = 0x1234;
    vcpu->exit_count = EXIT_HISTORY;
    for (unsigned i = 0; i < EXIT_HISTORY; i++)
        vcpu->exits[i].reason = EXIT_HLT;
}

static void fill_dump(struct vm_dump *dump, unsigned cpus)
{
    dump->mode = MODE_SHADOW;
    dump->crash = "triple fault\nat 0x1000";
    dump->cpus = cpus;
    dump->switch_count = SWITCH_HISTORY;
    for (unsigned i = 0; i < cpus; i++)
        fill_snapshot(&dump->vcpus[i]);
    for (unsigned i = 0; i < SWITCH_HISTORY; i++)
        dump->switches[i] =
            (struct switch_record){i * NS_PER_SECOND, 1500, .to = MODE_SHADOW, .reason = "flip"};
}

static void inspect(struct request *request)
{
    if (request->kind == REQUEST_STATS)
        request->stats = (struct vm_stats){.switches = 3,
                                           .exits = 9,
                                           .time_ns = {1500000, 20},
                                           .pause_median_ns = 7,
                                           .pause_max_ns = 8,
                                           .exits_by_reason[EXIT_IO] = 9,
                                           .mmu.resyncs = 5};
    if (request->kind == REQUEST_TRANSLATE)
        request->translation =
            (struct mmu_inspection){.format = PAGING_4LEVEL,
                                    .is_ram = true,
                                    .guest = {.top = 4,
                                              .level = 3,
                                              .entry = {[4] = 0x2027, [3] = 0xe3},
                                              .page_size = GIB,
                                              .gpa = {0x123}},
                                    .hpa = {0x40000123},
                                    .nested_count = 1,
                                    .nested = {0x5007}};
    if (request->kind == REQUEST_REGS)
        fill_snapshot(&request->regs);
    if (request->kind == REQUEST_DUMP)
        fill_dump(&request->dump, machine.status[request->vm].cpus);
}

static bool serve(struct request *request, struct vm_status *status)
{
    switch (request->kind) {
    case REQUEST_START:
        status->state = VM_RUNNING;
        break;
    case REQUEST_STOP:
        if (status->state == VM_STOPPED)
            return fail(&request->error, "not_running", "it is not running");
        status->state = VM_STOPPED;
        console_stopped(request->vm, STOP_COMMAND, 0, NULL);
        break;
    case REQUEST_PAGING:
        status->settings.choice = request->choice;
        if (request->choice != CHOICE_AUTO) {
            status->mode = (enum paging_mode)request->choice;
            console_switch(
                request->vm,
                &(struct switch_record){.to = status->mode, .reason = "command", .pause_ns = 1500});
        }
        break;
    case REQUEST_SCOPE:
        status->settings.scope = request->scope;
        break;
    case REQUEST_EXECUTION:
        status->settings.execution = request->execution;
        break;
    case REQUEST_POLICY:
        status->settings.policy = request->policy;
        break;
    default:
        inspect(request);
    }
    return true;
}

bool vms_complete(void)
{
    struct request *request = pending;

    if (!request)
        return false;
    pending = NULL;
    request->ok = serve(request, &machine.status[request->vm]);
    request->done(request);
    return true;
}
