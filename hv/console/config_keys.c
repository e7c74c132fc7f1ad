/* The tables of configuration keys. docs/configuration.md describes each, and a test checks it. */
#include "console/config_keys.h"

#include "console/config_values.h"
#include "lib/format.h"

const char *const config_format_names[] = {"text", "json", NULL};
const char *const config_paging_names[] = {"nested", "shadow", "auto", NULL};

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
};

static const struct config_key vm_keys[] = {
    {"kernel", &config_path, VM(kernel)},
    {"initrd", &config_path, VM(initrd)},
    {"cmdline", &config_cmdline, VM(cmdline)},
    {"disk", &config_path, VM(disk)},
    {"memory", &config_memory, VM(memory)},
    {"cpus", &config_cpus, VM(cpus)},
    {"cores", &config_cores, .offset = 0},
    {"paging", &config_choice, VM(paging), config_paging_names},
    {"paging_start", &config_choice, VM(paging_start), mode_names},
    {"policy", &config_policy, VM(policy)},
    {"period", &config_period, VM(period_ns)},
    {"nested_page", &config_page, VM(nested_page), page_names},
    {"nested_format", &config_choice, VM(nested_layout), layout_names},
    {"autostart", &config_yes_no, VM(autostart)},
    {"shadow.pool", &config_pool, VM(mmu.pool_size)},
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

void config_visit(enum config_section section, const void *settings,
                  void (*visit)(void *context, const char *key, const char *value), void *context)
{
    const struct vm_config *vm = settings;
    char value[CONFIG_VALUE_SIZE];
    struct config_key key;

    for (unsigned i = 0; config_key_at(section, i, &key); i++) {
        value[0] = '\0';
        key.type->write(&(struct config_field){&key, (char *)settings + key.offset}, value);
        visit(context, key.name, value);
    }
    for (unsigned i = 0; section == SECTION_VM; i++) {
        const char *parameter = policy_parameter(&vm->policy, i, value);

        if (!parameter)
            break;
        format(key.name, sizeof key.name, CONFIG_POLICY_PREFIX "%s", parameter);
        visit(context, key.name, value);
    }
}
