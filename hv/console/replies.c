/* The replies about the host, and about a VM as a whole. */
#include "console/replies.h"

#include "config/keys.h"
#include "host/clock.h"
#include "host/host.h"
#include "host/outer.h"
#include "lib/format.h"
#include "lib/string.h"

void reply_help(const struct call *call)
{
    const struct command *only =
        call->word_count ? command_find(call->words[0], &(struct error){0}) : NULL;

    record_open(NODE_TABLE, "commands");
    for (const struct command *command = commands; command->name; command++) {
        if (only && command != only)
            continue;
        record_open(NODE_OBJECT, NULL);
        record_string("command", command->name);
        record_string("arguments", command->arguments);
        record_string("summary", command->summary);
        record_close();
    }
    record_close();
}

void reply_info(const struct call *call)
{
    const struct host_facts *facts = host_facts();
    char boot_id[17];

    (void)call;
    format(boot_id, sizeof boot_id, "%016lx", facts->boot_id);
    record_string("version", PENUMBRA_VERSION);
    record_string("processor", facts->processor);
    record_number("cores", core_count());
    record_number("unused_cores", facts->unused_cores);
    record_number("tsc_hz", clock_tsc_hz());
    record_string("vendor", vendor.name);
    record_string("features", vendor_features.summary);
    record_bool("nested_paging", vendor_features.nested_format);
    record_string("outer_hypervisor", outer_hypervisor());
    record_value(NODE_SIZE, "memory", facts->memory_bytes);
    record_value(NODE_SIZE, "free_memory", memory_free_bytes());
    record_string("counter_source", counter_source_name(pmu_source()));
    record_string("counter_reason", pmu_source_reason());
    record_string("loader", facts->loader);
    record_string("serial", serial_description());
    record_number("host_nmis", host_nmi_count());
    record_string("boot_id", boot_id);
    record_duration("uptime_ns", clock_now());
}

static void describe_mixture(u64 shadowed, unsigned cpus)
{
    if (shadowed && shadowed != BITS(cpus - 1, 0))
        record_set("shadow_vcpus", shadowed);
}

static void describe_state(const struct vm_status *status)
{
    record_string("state", vm_state_name(status->state));
    record_string("mode", paging_mode_name(status->mode));
    record_string("paging", config_paging_names[status->settings.choice]);
    describe_mixture(status->shadowed, status->cpus);
}

void reply_list(const struct call *call)
{
    record_open(NODE_TABLE, "vms");
    for (unsigned vm = 0; vm < call->config->vm_count; vm++) {
        struct vm_status status;

        vm_read_status(vm, &status);
        record_open(NODE_OBJECT, NULL);
        record_string("name", call->config->vms[vm].name);
        describe_state(&status);
        record_string("policy", policy_name(status.settings.policy.kind));
        record_value(NODE_SIZE, "memory", call->config->vms[vm].memory);
        record_number("cpus", status.cpus);
        record_open(NODE_WORDS, "cores");
        for (unsigned i = 0; status.cores && i < status.cpus; i++)
            record_number(NULL, status.cores[i]);
        record_close();
        record_close();
    }
    record_close();
}

void reply_format(const struct call *call)
{
    (void)call;
    record_string("format", config_format_names[record_format]);
}

struct vm_status reply_begin_with_status(const struct call *call)
{
    struct vm_status status;

    vm_read_status(call->vm, &status);
    reply_vm_name(call);
    return status;
}

void reply_state(const struct call *call)
{
    struct vm_status status = reply_begin_with_status(call);

    describe_state(&status);
}

void reply_scope(const struct call *call)
{
    struct vm_status status = reply_begin_with_status(call);

    record_string("paging_scope", config_scope_names[status.settings.scope]);
    describe_state(&status);
}

void reply_execution(const struct call *call)
{
    struct vm_status status = reply_begin_with_status(call);

    record_string("execution", config_execution_names[status.settings.execution]);
}

void reply_activities(const struct call *call)
{
    struct vm_settings settings = reply_begin_with_status(call).settings;

    record_value(settings.flip_ns ? NODE_DURATION : NODE_NULL, "flip_ns", settings.flip_ns);
    record_value(settings.flip_exits ? NODE_NUMBER : NODE_NULL, "flip_exits", settings.flip_exits);
    record_value(settings.bounce_ns ? NODE_DURATION : NODE_NULL, "bounce_ns", settings.bounce_ns);
    record_bool("trace", settings.trace);
}

void reply_policy(const struct call *call)
{
    struct policy_settings policy = reply_begin_with_status(call).settings.policy;
    char value[POLICY_VALUE_SIZE];
    const char *key;

    record_string("policy", policy_name(policy.kind));
    record_duration("period_ns", call->config->vms[call->vm].period_ns);
    record_open(NODE_OBJECT, "parameters");
    for (unsigned i = 0; (key = policy_parameter(&policy, i, value)); i++)
        record_text(NODE_LITERAL, key, value, strlen(value));
    record_close();
}

struct counter {
    const char *name;
    size_t offset;
};

#define MMU(field)  #field, offsetof(struct mmu_counters, field)
#define EMUL(field) #field, offsetof(struct emul_counters, field)
/* Programs and stored results know this counter by another name. */
#define TABLE_WRITES "trace_faults", offsetof(struct mmu_counters, table_writes)

static const struct counter mmu_counters[] = {
    {MMU(true_faults)}, {MMU(hidden_faults)},    {TABLE_WRITES},        {MMU(mmio_faults)},
    {MMU(cr3_loads)},   {MMU(invalidations)},    {MMU(resyncs)},        {MMU(prefetched)},
    {MMU(tables_made)}, {MMU(tables_dropped)},   {MMU(evictions)},      {MMU(shootdowns)},
    {MMU(hash_hits)},   {MMU(hash_misses)},      {MMU(promotions)},     {MMU(demotions)},
    {MMU(pages_moved)}, {MMU(promotion_cycles)}, {MMU(restore_cycles)},
};

static const struct counter emul_counters[] = {
    {EMUL(site_misses)}, {EMUL(cluster_runs)}, {EMUL(cluster_instructions)}, {EMUL(exits_saved)},
    {EMUL(units)},       {EMUL(adaptations)},  {EMUL(cache_flushes)},
};

static void describe_counters(const char *name, const void *values, const struct counter *counters,
                              size_t count)
{
    record_open(NODE_GRID, name);
    for (size_t i = 0; i < count; i++)
        record_number(counters[i].name, *(const u64 *)((const char *)values + counters[i].offset));
    record_close();
}

static void describe_marks(const struct region_marks *marks)
{
    record_number("regions", marks->count);
    record_number("open_regions", marks->open);
    record_number("stray_ends", marks->stray_ends);
    record_open(NODE_TABLE, "bounds");
    for (unsigned i = 0; i < MIN(marks->count, (u64)REGION_BOUNDS); i++) {
        record_open(NODE_OBJECT, NULL);
        record_duration("begin_ns", marks->bounds[i].begin);
        record_duration("end_ns", marks->bounds[i].end);
        record_close();
    }
    record_close();
}

void reply_stats(const struct call *call)
{
    const struct vm_stats *stats = &call->request.stats;

    reply_vm_name(call);
    record_string("mode", paging_mode_name(stats->mode));
    describe_mixture(stats->shadowed, call->config->vms[call->vm].cpus);
    record_string("counter_source", counter_source_name(pmu_source()));
    record_number("switches", stats->switches);
    record_number("exits", stats->exits);
    record_number("sampling_exits", stats->sampling_exits);
    record_open(NODE_GRID, "time_ns");
    for (enum paging_mode mode = 0; mode < PAGING_MODES; mode++)
        record_duration(paging_mode_name(mode), stats->time_ns[mode]);
    record_close();
    record_open(NODE_GRID, "pause_ns");
    record_duration("median", stats->pause_median_ns);
    record_duration("max", stats->pause_max_ns);
    record_close();
    record_open(NODE_GRID, "exits_by_reason");
    for (enum exit_reason reason = 0; reason < EXIT_REASONS; reason++)
        if (stats->exits_by_reason[reason])
            record_number(exit_reason_name(reason), stats->exits_by_reason[reason]);
    record_close();
    describe_spent(stats);
    record_open(NODE_GRID, "flipped_during");
    for (enum flip_case flip_case = 0; flip_case < FLIP_CASES; flip_case++)
        if (stats->flipped_during[flip_case])
            record_number(flip_case_name(flip_case), stats->flipped_during[flip_case]);
    record_close();
    record_open(NODE_GRID, "superpages");
    record_number("bytes", stats->superpages.bytes);
    record_number("percent", 100 * stats->superpages.bytes / call->config->vms[call->vm].memory);
    record_number("displaced_bytes", stats->superpages.displaced_bytes);
    record_number("price", stats->superpages.price);
    record_close();
    describe_counters("mmu", &stats->mmu, mmu_counters, COUNT_OF(mmu_counters));
    describe_counters("emulator", &stats->emul, emul_counters, COUNT_OF(emul_counters));
    if (call->request.region)
        describe_marks(&stats->marks);
}
