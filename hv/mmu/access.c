/* The hypervisor's own accesses to guest memory: translation, and writes that the shadow sees. */
#include "lib/string.h"
#include "mmu/base/bytes.h"
#include "mmu/base/flush.h"
#include "mmu/base/hash_tlb.h"
#include "mmu/mmu.h"
#include "mmu/shadow/shadow.h"

static NOINLINE enum walk_result translate_by_walk(struct mmu_cpu *cpu, gva_t gva, unsigned access,
                                                   struct translation *translation)
{
    struct walk walk;
    enum walk_result result = walk_guest(&cpu->walker, gva, access, &walk);

    cpu->counters.hash_misses++;
    if (result == WALK_FAULT) {
        translation->error_code = walk.error_code;
        /* The guest is about to take this fault, which invalidates the address. */
        if (!(access & ACCESS_PEEK)) {
            hash_tlb_flush_page(cpu->hash_tlb, gva);
            if (cpu->hardware.shadowed)
                shadow_invalidate(cpu, gva, false);
            else
                flush_page(cpu, gva);
        }
        return result;
    }
    translation->gpa = walk.gpa;
    translation->host = guest_map_pointer(cpu->walker.map, walk.gpa);
    if (result == WALK_OK && !(access & ACCESS_PEEK))
        hash_tlb_insert(cpu->hash_tlb, &cpu->walker, gva, &walk);
    return result;
}

enum walk_result mmu_translate(struct mmu_cpu *cpu, gva_t gva, unsigned access,
                               struct translation *translation)
{
    const struct hash_tlb_entry *entry = access & PF_FETCH ? hash_tlb_find_code(cpu->hash_tlb, gva)
                                                           : hash_tlb_find(cpu->hash_tlb, gva);

    if (!entry || access_in(access, entry->denied))
        return translate_by_walk(cpu, gva, access, translation);
    cpu->counters.hash_hits++;
    translation->gpa = GPA(gva.addr + entry->gpa_offset);
    translation->host = likely(guest_map_is_whole(entry->host_offset))
                            ? hpa_to_pointer(HPA(translation->gpa.addr + entry->host_offset))
                            : guest_map_pointer(cpu->walker.map, translation->gpa);
    return WALK_OK;
}

/* Other vCPUs must never see half of a store that the guest made with one instruction. An aligned
 * word may be a paging entry, which their walkers read without the lock. */
static void store(void *to, const void *from, u64 size)
{
    if (size > sizeof(u64) || size & (size - 1))
        memcpy(to, from, size);
    else if (size == sizeof(u64) && (uintptr_t)to % size == 0)
        entry_store(to, load_sized(from, sizeof(u64)));
    else
        store_sized(to, load_sized(from, (unsigned)size), (unsigned)size);
}

static NOINLINE bool write_range(struct mmu_cpu *cpu, gpa_t gpa, const void *from, u64 size)
{
    const struct guest_map *map = &cpu->mmu->map;
    bool shadowed = cpu->mode == MODE_SHADOW;

    if (!guest_map_contains(map, gpa, size))
        return false;
    for (u64 done = 0, piece; done < size; done += piece) {
        gpa_t at = GPA(gpa.addr + done);

        piece = MIN(size - done, PAGE_SIZE - at.addr % PAGE_SIZE);
        if (shadowed)
            shadow_begin_write(cpu);
        store(hpa_to_pointer(HPA(at.addr + guest_map_offset(map, at))), (const u8 *)from + done,
              piece);
        if (shadowed)
            shadow_end_write(cpu, at, (unsigned)piece);
    }
    return true;
}

/* An aligned word needs no lock unless it lands in a shadowed table. The second test is for a
 * page that another vCPU takes for a table meanwhile. */
bool mmu_write_physical(struct mmu_cpu *cpu, gpa_t gpa, const void *from, u64 size)
{
    u64 *word = guest_map_pointer(&cpu->mmu->map, gpa), value;

    if (unlikely(size != sizeof value || gpa.addr % sizeof value || !word))
        return write_range(cpu, gpa, from, size);
    memcpy(&value, from, sizeof value);

    bool locks_first = mmu_may_be_guarded(cpu, gpa);

    if (!locks_first)
        __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST);
    if (locks_first || mmu_may_be_guarded(cpu, gpa)) {
        shadow_begin_write(cpu);
        if (locks_first)
            entry_store(word, value);
        shadow_end_write(cpu, gpa, sizeof value);
    }
    return true;
}

/* In assembly, because the guest's operand need not be aligned. */
static bool compare_exchange(void *target, void *expected, const void *desired, unsigned size)
{
    u64 old[2] = {0}, new[2] = {0};
    bool equal;

    store(old, expected, size);
    store(new, desired, size);
#define CMPXCHG(instruction)                                                                       \
    __asm__ volatile("lock " instruction "(%[target])"                                             \
                     : "=@ccz"(equal), "+a"(old[0]), "+d"(old[1])                                  \
                     : [target] "r"(target), "b"(new[0]), "c"(new[1])                              \
                     : "memory")
    if (size == 1)
        CMPXCHG("cmpxchgb %%bl, ");
    else if (size == 2)
        CMPXCHG("cmpxchgw %%bx, ");
    else if (size == 4)
        CMPXCHG("cmpxchgl %%ebx, ");
    else if (size == 8)
        CMPXCHG("cmpxchgq %%rbx, ");
    else
        CMPXCHG("cmpxchg16b ");
#undef CMPXCHG
    if (!equal)
        memcpy(expected, old, size);
    return equal;
}

bool mmu_compare_exchange(struct mmu_cpu *cpu, gpa_t gpa, void *expected, const void *desired,
                          unsigned size)
{
    bool shadowed = cpu->mode == MODE_SHADOW;

    if (shadowed)
        shadow_begin_write(cpu);

    bool equal = compare_exchange(guest_map_pointer(&cpu->mmu->map, gpa), expected, desired, size);

    if (shadowed)
        shadow_end_write(cpu, gpa, size);
    return equal;
}

bool mmu_may_be_guarded(const struct mmu_cpu *cpu, gpa_t gpa)
{
    return cpu->mode == MODE_SHADOW && shadow_may_be_guarded(cpu->mmu->shadow, gpa);
}

bool mmu_is_guarded(struct mmu_cpu *cpu, gpa_t gpa)
{
    return guest_map_offset(&cpu->mmu->map, gpa) != GUEST_NOT_RAM && mmu_may_be_guarded(cpu, gpa) &&
           shadow_is_guarded(cpu, gpa, false);
}

bool mmu_trap_write(struct mmu_cpu *cpu, gpa_t gpa)
{
    return mmu_may_be_guarded(cpu, gpa) && shadow_is_guarded(cpu, gpa, true);
}

/* An entry that the guest has not marked accessed must wait for a real access. */
bool mmu_prefill(struct mmu_cpu *cpu, gva_t gva)
{
    struct walk walk;
    u64 common = PTE_ACCESSED;

    if (!cpu->hardware.shadowed ||
        walk_guest(&cpu->walker, gva, PF_USER | ACCESS_PEEK, &walk) != WALK_OK)
        return false;
    for (unsigned level = walk.level; level <= walk.top; level++)
        common &= walk.entry[level];
    return common &&
           shadow_page_fault(cpu, &(struct fault){gva, .error_code = PF_USER}) == FAULT_RESUME;
}
