/* Puts a VM together from its configuration, and takes it apart again. */
#include "host/host.h"
#include "lib/string.h"
#include "vm/vm.h"

#define SERIAL_ROOM 64 /* what the console is sure to take after saying that it has room */

static void guest_stops(void *vcpu, enum board_stop reason, u32 code)
{
    static const enum stop_reason reasons[] = {
        [BOARD_POWEROFF] = STOP_POWEROFF,
        [BOARD_REBOOT] = STOP_REBOOT,
        [BOARD_EXIT] = STOP_EXIT,
    };

    vcpu_end(vcpu, reasons[reason], code);
}

static void tell_leader_of_ending(struct vcpu_group *group)
{
    core_post(vm_of(group)->cores[0], &vm_of(group)->ended);
}

static const struct vcpu_ops vcpu_ops = {tell_leader_of_ending, stress_count_exit,
                                         stats_mark_region};

static size_t serial_room(void *owner)
{
    const struct vm *vm = owner;

    return vm->listener->has_room(vm->index) ? SERIAL_ROOM : 0;
}

static void serial_output(void *owner, u8 byte)
{
    const struct vm *vm = owner;

    vm->listener->guest_output(vm->index, byte);
}

static bool write_memory(void *owner, gpa_t gpa, const void *from, u64 size)
{
    struct vcpu *vcpu = owner;

    vcpu_prepare_mmu(vcpu);
    return mmu_write_physical(&vcpu->mmu, gpa, from, size);
}

static u64 guest_tsc(void *vcpu)
{
    return vcpu_tsc(vcpu);
}

static const struct board_ops board_ops = {
    .stop = guest_stops,
    .serial_room = serial_room,
    .serial_output = serial_output,
    .write_memory = write_memory,
    .guest_tsc = guest_tsc,
};

struct files {
    struct guest_file kernel, initrd, disk;
};

static bool find_file(const char *name, struct guest_file *file, struct error *error)
{
    const struct boot_file *found = *name ? host_file(name, error) : NULL;

    *file = (struct guest_file){name, found ? found->data : NULL, found ? found->size : 0};
    return found || !*name;
}

static bool find_files(const struct vm *vm, struct files *files, struct error *error)
{
    const struct vm_config *config = vm->config;

    files->kernel = vm->builtin_kernel;
    return (files->kernel.data || find_file(config->kernel, &files->kernel, error)) &&
           find_file(config->initrd, &files->initrd, error) &&
           find_file(config->disk, &files->disk, error);
}

bool vm_check(const struct vm *vm, struct error *error)
{
    const struct vm_config *config = vm->config;
    const struct nested_format *format = vendor_features.nested_format;
    struct files files;

    if (config->paging == CHOICE_NESTED && !format)
        return fail(error, "no_nested_paging",
                    "this processor has no nested paging; use `paging = shadow` or `auto`");
    if (config->nested_layout == NESTED_STDP && !vendor_features.stdp)
        return fail(error, "no_stdp",
                    "this processor cannot walk `nested_format = stdp`; only the lab-vmx machine "
                    "can, so use `native`");
    if (format && config->nested_page > format->largest_page)
        return fail(error, "bad_nested_page",
                    "this processor's largest nested page is %lu KiB; lower `nested_page`",
                    format->largest_page / KIB);
    return find_files(vm, &files, error);
}

static bool create_mmu(struct vm *vm, struct error *error)
{
    const struct vm_config *config = vm->config;
    struct mmu_settings settings = {
        .memory = config->memory,
        .vcpus = config->cpus,
        .options = config->mmu,
        .limits = guest_features.paging,
        .nested_format = vendor_features.nested_format,
        .nested_layout = config->nested_layout,
        .nested_page = config->nested_page,
        .denied_in_large = vendor_features.denied_in_large,
        .unpaged_needs_nested = vendor_features.unpaged_needs_nested,
        .keeps_pdptes = vendor_features.keeps_pdptes,
        .has_pcid = guest_features.cr4 & CR4_PCIDE && vendor_features.flushes_any_pcid,
    };

    return mmu_create(&vm->mmu, &settings, mode_at_start(&vm->settings), error);
}

static bool create_vcpus(struct vm *vm, struct error *error)
{
    vm->group.ops = &vcpu_ops;
    vm->group.name = vm->config->name;
    vm->group.sampler = &vm->sampler;
    vm->group.execution = vm->settings.execution;
    if (!translator_allows(vm->settings.execution, error))
        return false;
    for_each_vcpu (i, vm) {
        if (!vcpu_create(&vm->group, i, vm->cores[i], &vm->mmu, error))
            return false;
        sampler_add_cpu(&vm->sampler, &vm->group.vcpus[i]->sampler, i);
    }
    return true;
}

static bool create_kept_disk(struct vm *vm, const struct guest_file *disk, struct error *error)
{
    return !vm->config->keep_disk || !disk->data || vm->kept_disk.chunks ||
           overlay_create(&vm->kept_disk, disk->data, disk->size, error);
}

static bool load_guest(struct vm *vm, struct error *error)
{
    const struct vm_config *config = vm->config;
    struct files files;

    if (!find_files(vm, &files, error) || !create_kept_disk(vm, &files.disk, error))
        return false;

    struct load_request request = {files.kernel, files.initrd, config->cmdline, config->cpus,
                                   .has_disk = files.disk.data};
    struct board_settings board = {
        .ops = &board_ops,
        .vm = vm,
        .map = &vm->mmu.map,
        .cpus = config->cpus,
        .address_bits = guest_features.paging.address_bits,
        .disk = files.disk.data,
        .disk_size = files.disk.size,
        .kept = vm->kept_disk.chunks ? &vm->kept_disk : NULL,
    };

    if (!loader_load(&vm->mmu.map, &request, &vm->group.entry, error))
        return false;
    vm->group.board = board_create(&board, error);
    return vm->group.board;
}

bool vm_build(struct vm *vm, struct error *error)
{
    if (!placement_claim(&vm->placement, error))
        return false;
    if (create_mmu(vm, error) && sampler_create(&vm->sampler, &mode_sampler_ops, &vm->mmu, error) &&
        create_vcpus(vm, error) && load_guest(vm, error))
        return true;
    vm_dismantle(vm);
    return false;
}

void vm_dismantle(struct vm *vm)
{
    board_destroy(vm->group.board);
    sampler_destroy(&vm->sampler);
    mmu_destroy(&vm->mmu);
    while (vm->group.count)
        vcpu_destroy(vm->group.vcpus[--vm->group.count]);
    vm->group.board = NULL;
    memset(&vm->group.quiesce, 0, sizeof(vm->group.quiesce));
    placement_release(&vm->placement);
}
