/* A virtual machine. Its leader, the core of vCPU 0, alone starts, stops and quiesces it. */
#pragma once

#include "vcpu.h"

struct vm {
    unsigned index;
    const struct vm_config *config;
    struct mmu mmu;
    struct board *board;
    struct vcpu *vcpus[MAX_VCPUS];
};
