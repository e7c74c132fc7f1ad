/* The VM in which `selftest` and `qualify` run the built-in guest. */
#include "console/trial.h"
#include "lib/format.h"

#define SELFTEST_CPUS 2

static const char settings[] = "[vm selftest]\n"
                               "kernel = nano.bin\n"
                               "memory = 16M\n"
                               "autostart = no\n";

extern const u8 selftest_image[], selftest_image_end[];

bool trial_prepare_vm(unsigned index, const char *cmdline, struct error *error)
{
    static struct config config;
    struct vm_config *own = &config.vms[0];
    struct vm *vm = &vms[index];

    if (!vm->config) {
        if (!config_parse(&config, settings, sizeof(settings) - 1, error))
            return false;
        vm_init(vm, index, own, vms[0].listener);
        vm->builtin_kernel =
            (struct guest_file){own->kernel, selftest_image, selftest_image_end - selftest_image};
    }
    format(own->cmdline, sizeof own->cmdline, "%s", cmdline);
    own->cpus = vm->placement.cpus = placement_free_cores(vm->cores, SELFTEST_CPUS);
    return own->cpus ||
           fail(error, "no_cores", "selftest needs a core, and VMs have them all; stop one first");
}
