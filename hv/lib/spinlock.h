/* A fair spin lock. Interrupt handlers take none, so holders need not mask interrupts. */
#pragma once

#include <stdatomic.h>

#include "lib/types.h"

struct spinlock {
    _Atomic u32 next;
    _Atomic u32 serving;
};

static inline void cpu_relax(void)
{
    __builtin_ia32_pause();
}

static inline void spin_lock(struct spinlock *lock)
{
    u32 ticket = atomic_fetch_add_explicit(&lock->next, 1, memory_order_relaxed);

    while (unlikely(atomic_load_explicit(&lock->serving, memory_order_acquire) != ticket))
        cpu_relax();
}

static inline void spin_unlock(struct spinlock *lock)
{
    u32 ticket = atomic_load_explicit(&lock->serving, memory_order_relaxed);

    atomic_store_explicit(&lock->serving, ticket + 1, memory_order_release);
}
