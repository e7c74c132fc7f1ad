/* A vCPU's emulator: its memory, and what it remembers of the vCPU. */
#include "emul/emul.h"

#include "emul/access.h"
#include "emul/site.h"
#include "host/memory.h"

#define SITES_SIZE align_up(SITES * sizeof(struct emul_site), PAGE_SIZE)

bool emul_create(struct emul *emul, const struct emul_ops *ops, struct registers *registers,
                 struct mmu_cpu *mmu, struct error *error)
{
    *emul = (struct emul){
        .ops = ops,
        .registers = registers,
        .mmu = mmu,
        .keeps_sites = mmu_uses(&mmu->mmu->settings.options, MMU_HOT_SITES),
        .sites = memory_alloc(SITES_SIZE, PAGE_SIZE, MEMORY_ANYWHERE),
    };
    if (!emul->sites)
        return fail(error, "no_memory", "no memory is left for a vCPU's instruction emulator");
    return true;
}

void emul_destroy(struct emul *emul)
{
    memory_free(emul->sites, SITES_SIZE);
    emul->sites = NULL;
}

void emul_hold_state(struct emul *emul)
{
    emul_read_mode(emul);
    emul->holds_state = true;
}
