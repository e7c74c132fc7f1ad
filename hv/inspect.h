/* Looking into a VM: `regs`, `dump`, `translate` and the report of a crash. */
#pragma once

#include "vm.h"

/* On the vCPU's core. */
void inspect_vcpu(struct vcpu *vcpu, struct vcpu_snapshot *snapshot);
void inspect_describe(struct vcpu *vcpu, char *text, size_t size);

/* On the leader of a VM that is up. Each quiesces it, so each works whatever the guest is doing. */
void inspect_vm(struct vm *vm, struct vm_dump *dump);
void inspect_registers(struct vm *vm, unsigned vcpu, struct vcpu_snapshot *snapshot);
void inspect_translation(struct vm *vm, unsigned vcpu, gva_t gva, struct vm_translation *result);
