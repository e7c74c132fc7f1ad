/* Shares the machine's cores among VMs (docs/processor.md, "Placement"). */
#pragma once

#include "host/core.h"
#include "lib/error.h"

/* What one VM asks for. */
struct placement {
    const char *name;
    u64 memory;
    unsigned cpus;
    bool autostart;
    bool names_cores; /* `cores` is filled in already */
    unsigned *cores;  /* has room for MAX_VCPUS */
};

/* At boot: fills in every VM's `cores`. */
bool placement_assign(struct placement *const *all, unsigned count, struct error *error);
/* Takes all of a VM's cores, or none. */
bool placement_claim(struct placement *vm, struct error *error);
void placement_release(struct placement *vm);
/* Lists up to `most` cores on which no VM is running. Returns how many. */
unsigned placement_free_cores(unsigned *cores, unsigned most);
