/* The program: read the configuration, check it against the machine, build the VMs that start at
 * boot, open the console, and set every core to serving vCPUs. */
#include "console/console.h"
#include "host/host.h"
#include "host/isolation.h"
#include "pmu/pmu.h"
#include "svm/svm.h"
#include "vcpu/cpuid.h"
#include "vmx/vmx.h"

_Noreturn void hypervisor_main(void);

static struct config config;

static const struct vm_listener listener = {console_guest_output, console_guest_has_room,
                                            console_switch,       console_sample,
                                            console_stopped,      console_notice};

static bool start_virtualization(struct error *error)
{
    static const struct vendor *const vendors[] = {&svm_vendor, &vmx_vendor, NULL};

    if (!vendor_probe(vendors, error))
        return false;
    cpuid_init();
    msr_init();
    return vendor_enable(error);
}

static void read_config(void)
{
    struct error error, serial_error;
    const struct boot_file *file = host_file(BOOT_CONFIG_NAME, &error);

    if (!file)
        host_fail("%s", error.message);

    /* Even a bad configuration may say where its error should go. */
    bool valid = config_parse(&config, file->data, file->size, &error);
    bool opened = serial_open(&config.host.serial, &serial_error);

    if (!valid || (!opened && !config.host.qualify)) /* that needs only the screen */
        host_fail("%s", valid ? serial_error.message : error.message);
}

/* Every VM is checked, and built if it starts at boot, before any runs. */
static void prepare_vms(void)
{
    struct placement *placements[MAX_VMS];
    struct error error;

    /* The last is for `selftest`. */
    vms = memory_alloc((config.vm_count + 1) * sizeof(*vms), PAGE_SIZE, MEMORY_ANYWHERE);
    if (!vms)
        host_fail("too little memory for the hypervisor itself; give the machine more");
    for (unsigned i = 0; i < config.vm_count; i++) {
        vm_init(&vms[i], i, &config.vms[i], &listener);
        placements[i] = &vms[i].placement;
    }
    if (!placement_assign(placements, config.vm_count, &error))
        host_fail("%s", error.message);
    for (unsigned i = 0; i < config.vm_count; i++) {
        const struct vm_config *vm = &config.vms[i];

        host_progress("preparing vm %s", vm->name);
        host_prefer_memory_near(vms[i].cores[0]);
        if (!vm_check(&vms[i], &error) || (vm->autostart && !vm_build(&vms[i], &error)))
            host_fail("vm %s: %s", vm->name, error.message);
    }
    host_prefer_memory_near(core_current());
}

void hypervisor_main(void)
{
    struct error error;

    read_config();
    if (!start_virtualization(&error) || !pmu_init(config.host.counters, &error))
        host_fail("%s", error.message);
    isolation_init(config.vm_count, config.host.isolate);
    prepare_vms();

    host_progress("the console is on %s", serial_description());
    console_start(&config);
    for (unsigned i = 0; i < config.vm_count; i++)
        if (config.vms[i].autostart)
            vm_launch(&vms[i]);
    host_run(vm_serve_core);
}
