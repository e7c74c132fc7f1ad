/* The tables of configuration keys. docs/configuration.md describes each, and a test checks it. */
#include "config/keys.h"

#include "config/values.h"
#include "lib/format.h"
#include "lib/string.h"

const char *const config_format_names[] = {"text", "json", NULL};
const char *const config_paging_names[] = {"nested", "shadow", "auto", NULL};
const char *const config_execution_names[] = {"hybrid", "direct", "translated", NULL};
const char *const config_scope_names[] = {"vcpu", "vm", NULL};

static const char *const counter_names[] = {"auto", "hardware", "soft", NULL};
static const char *const mode_names[] = {"nested", "shadow", NULL};
static const char *const layout_names[] = {"native", "stdp", NULL};
static const char *const page_names[] = {"4K", "2M", "1G", NULL};

#define HOST(field) .offset = offsetof(struct host_config, field)
#define VM(field)   .offset = offsetof(struct vm_config, field)

static const struct config_key host_keys[] = {
    {"serial", &config_serial, HOST(serial)},
    {"format", &config_choice, HOST(format), config_format_names},
    {"counters", &config_choice, HOST(counters), counter_names},
    {"isolate", &config_yes_no, HOST(isolate)},
    {"qualify", &config_yes_no, HOST(qualify)},
};

static const struct config_key vm_keys[] = {
    {"kernel", &config_path, VM(kernel)},
    {"initrd", &config_path, VM(initrd)},
    {"cmdline", &config_cmdline, VM(cmdline)},
    {"disk", &config_path, VM(disk)},
    {"keep_disk", &config_yes_no, VM(keep_disk)},
    {"memory", &config_memory, VM(memory)},
    {"cpus", &config_count, VM(cpus), .most = MAX_VCPUS},
    {"cores", &config_cores, .offset = 0},
    {"paging", &config_choice, VM(paging), config_paging_names},
    {"paging_start", &config_choice, VM(paging_start), mode_names},
    {"paging_scope", &config_choice, VM(paging_scope), config_scope_names},
    {"execution", &config_choice, VM(execution), config_execution_names},
    {"policy", &config_policy, VM(policy)},
    {"period", &config_period, VM(period_ns)},
    {"nested_page", &config_page, VM(nested_page), page_names},
    {"nested_format", &config_choice, VM(nested_layout), layout_names},
    {"autostart", &config_yes_no, VM(autostart)},
    {"send_limit", &config_count, VM(send_limit), .most = COMMAND_LINE_MAX},
    {"shadow.pool", &config_pool, VM(mmu.pool_size)},
    {"shadow.force_superpages", &config_yes_no, VM(mmu.force_superpages)},
};

_Static_assert(COUNT_OF(vm_keys) + MMU_TECHNIQUES <= CONFIG_KEYS_MAX, "too many keys");

bool config_key_at(enum config_section section, unsigned index, struct config_key *key)
{
    const struct config_key *table = section == SECTION_HOST ? host_keys : vm_keys;
    unsigned count = section == SECTION_HOST ? COUNT_OF(host_keys) : COUNT_OF(vm_keys);

    if (index < count) {
        *key = table[index];
        return true;
    }

    unsigned technique = index - count;

    if (section == SECTION_HOST || technique >= MMU_TECHNIQUES)
        return false;
    *key =
        (struct config_key){.type = &config_technique, VM(mmu.disabled), .mask = 1U << technique};
    format(key->name, sizeof key->name, "shadow.%s", mmu_technique_name(technique));
    return true;
}

/* Defaults differ from policy to policy, so one that is spelt out would outlive a change of policy.
 */
static void visit_parameters(const struct policy_settings *settings, config_visitor *visit,
                             void *context)
{
    struct policy_settings defaults = {.kind = settings->kind};
    char key[CONFIG_KEY_SIZE], value[POLICY_VALUE_SIZE], usual[POLICY_VALUE_SIZE];

    for (unsigned i = 0; policy_parameter(&defaults, i, usual); i++) {
        format(key, sizeof key, CONFIG_POLICY_PREFIX "%s", policy_parameter(settings, i, value));
        visit(context, key, strcmp(value, usual) == 0 ? "" : value);
    }
}

void config_visit(enum config_section section, const void *settings, config_visitor *visit,
                  void *context)
{
    char value[CONFIG_VALUE_SIZE];
    struct config_key key;

    for (unsigned i = 0; config_key_at(section, i, &key); i++) {
        value[0] = '\0';
        key.type->write(&(struct config_field){&key, (char *)settings + key.offset}, value);
        visit(context, key.name, value);
    }
    if (section == SECTION_VM)
        visit_parameters(&((const struct vm_config *)settings)->policy, visit, context);
}
