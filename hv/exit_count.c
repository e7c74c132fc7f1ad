/* The count of exits that the console puts on each of a guest's lines. */
#include "console/console.h"
#include "vm.h"

u64 vm_exits_so_far(unsigned index)
{
    const struct vm *vm = &vms[index];
    u64 sum = 0;

    for_each_vcpu (i, vm)
        sum += __atomic_load_n(&vm->vcpus[i]->exits, __ATOMIC_RELAXED);
    return sum;
}
