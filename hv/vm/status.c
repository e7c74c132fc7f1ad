/* What the console can ask without waiting for a leader. */
#include "vm/request.h"

void vm_read_status(unsigned index, struct vm_status *status)
{
    struct vm *vm = &vms[index];

    spin_lock(&vm->lock);
    *status = (struct vm_status){vm->state,        vm->mode,  vm->settings,
                                 vm->config->cpus, vm->cores, vm->shadowed};
    spin_unlock(&vm->lock);
    if (status->state == VM_STOPPED || status->state == VM_CRASHED) {
        status->mode = mode_at_start(&status->settings);
        status->shadowed = status->mode == MODE_SHADOW ? vm_all_vcpus(vm) : 0;
    }
}

bool vm_send(unsigned index, const void *bytes, size_t size)
{
    struct vm *vm = &vms[index];

    spin_lock(&vm->lock);
    bool taken = vm_is_up(vm) && board_serial_input(vm->group.board, bytes, size);
    spin_unlock(&vm->lock);
    return taken;
}

u64 vm_exits_so_far(unsigned index)
{
    const struct vm *vm = &vms[index];
    u64 sum = 0;

    for_each_vcpu (i, vm)
        sum += __atomic_load_n(&vm->group.vcpus[i]->counts.exits, __ATOMIC_RELAXED);
    return sum;
}
