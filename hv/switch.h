/* Switching a VM between nested and shadow paging, and all that decides when. On the leader. */
#pragma once

#include "vm.h"

extern const struct sampler_ops switch_sampler_ops;

/* The mode that a VM with these settings starts in. */
enum paging_mode switch_first_mode(const struct vm_settings *settings);
struct sampler_settings switch_sampler_settings(const struct vm *vm);

/* Once the vCPUs exist and before they run; and before they stop. */
void switch_begin(struct vm *vm);
void switch_end(struct vm *vm);

/* After each exit of vCPU 0, while it is VCPU_COUNTED. */
void switch_after_exit(struct vm *vm);

/* Gives the VM new settings, which take effect at once if it is up. `afresh`: the policy forgets
 * its history. */
void switch_configure(struct vm *vm, const struct vm_settings *settings, bool afresh);
/* Switches to the mode that the settings hold, unless they leave it to the policy. */
void switch_hold(struct vm *vm);
