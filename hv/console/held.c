/* The store of samples that are kept back. */
#include "console/held.h"

#include "host/clock.h"
#include "lib/spinlock.h"

static struct {
    struct spinlock lock; /* of all the rest */
    unsigned vm, kept, taken;
    bool holding;
    struct {
        u64 time;
        struct sample_body body;
    } samples[HELD_SAMPLES];
} store;

bool held_begin(unsigned vm)
{
    spin_lock(&store.lock);
    bool available = store.vm == vm || (!store.holding && store.taken == store.kept);

    if (available) {
        if (store.taken == store.kept)
            store.taken = store.kept = 0;
        store.vm = vm;
        store.holding = true;
    }
    spin_unlock(&store.lock);
    return available;
}

void held_release(unsigned vm)
{
    spin_lock(&store.lock);
    store.holding &= store.vm != vm;
    spin_unlock(&store.lock);
}

bool held_keep(unsigned vm, const struct sample_body *body)
{
    spin_lock(&store.lock);
    bool keep = store.holding && store.vm == vm && store.kept < HELD_SAMPLES;

    if (keep) {
        store.samples[store.kept].time = clock_now();
        store.samples[store.kept++].body = *body;
    }
    spin_unlock(&store.lock);
    return keep;
}

bool held_take(unsigned vm, struct entry *entry)
{
    spin_lock(&store.lock);
    bool found = !store.holding && store.vm == vm && store.taken < store.kept;

    if (found) {
        entry->header =
            (struct entry_header){.time = store.samples[store.taken].time, .kind = ENTRY_SAMPLE};
        entry->sample = store.samples[store.taken++].body;
    }
    spin_unlock(&store.lock);
    return found;
}
