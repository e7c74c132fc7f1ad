/* penumbra.cfg and its parser, which allocates nothing and touches no hardware: the UEFI loader,
 * the hypervisor and `penumbra check` all read a configuration with the same code. */
#pragma once

#include "host/serial.h"
#include "lib/error.h"
#include "mmu/mmu.h"
#include "pmu/pmu.h"
#include "policy/policy.h"
#include "translator/options.h"

#define MAX_VMS            16
#define CONFIG_FILE_MAX    (256 * KIB)
#define CONFIG_LINE_MAX    4096 /* bytes, as UTF-8 */
#define CONFIG_NAME_MAX    31
#define CONFIG_PATH_MAX    255
#define CONFIG_CMDLINE_MAX 2047
#define COMMAND_LINE_MAX   4096 /* at the console */

enum console_format {
    FORMAT_TEXT,
    FORMAT_JSON,
};

struct host_config {
    struct serial_config serial;
    enum console_format format;
    enum counters_choice counters;
    bool isolate;
    bool qualify;
};

/* A fixed choice converts to its paging_mode. */
enum paging_choice {
    CHOICE_NESTED = MODE_NESTED,
    CHOICE_SHADOW = MODE_SHADOW,
    CHOICE_AUTO,
};

/* What a policy's verdict is for. */
enum paging_scope {
    SCOPE_VCPU,
    SCOPE_VM,
};

struct vm_config {
    char name[CONFIG_NAME_MAX + 1];
    unsigned line; /* of its section header */
    /* UTF-8, with "/" between folders and no "./". Empty: none. */
    char kernel[CONFIG_PATH_MAX + 1];
    char initrd[CONFIG_PATH_MAX + 1];
    char disk[CONFIG_PATH_MAX + 1];
    char cmdline[CONFIG_CMDLINE_MAX + 1];
    u64 memory; /* bytes, a multiple of 2 MiB */
    unsigned cpus;
    unsigned core_count; /* 0: the next free cores; otherwise equal to `cpus` */
    unsigned cores[MAX_VCPUS];
    enum paging_choice paging;
    enum paging_mode paging_start;
    enum paging_scope paging_scope;
    enum execution_mode execution;
    struct policy_settings policy;
    u64 period_ns;
    u64 nested_page; /* bytes; 0: the largest that fits */
    enum nested_layout nested_layout;
    struct mmu_options mmu;
    unsigned send_limit; /* bytes in the text of one `send` */
    bool autostart, keep_disk;
};

/* Too large for a stack. A VM's index in `vms` is its number everywhere. */
struct config {
    struct host_config host;
    unsigned vm_count;
    struct vm_config vms[MAX_VMS];
};

/* A failure's message starts "penumbra.cfg:LINE: ". Even then `config->host` holds the defaults
 * and whatever was read before the error, so that the error can go to the right serial port. */
bool config_parse(struct config *config, const void *file, size_t size, struct error *error);
