/* The threaded processor. Like a real one it reads and writes memory in whole words, with no lock.
 */
#include "processor.h"

#include <sched.h>
#include <stdlib.h>

#include "../quiesce/threads.h"
#include "../unit/mmu/reverse_map.h"

#define MOST_EXITS_PER_ACCESS 100000

static _Thread_local const struct guest_map *map;

/* For the reference walker, which would read the entry with a plain load. */
static void *host_word(u64 hpa)
{
    static _Thread_local u64 copy;

    copy = atomic_load((_Atomic u64 *)hpa_to_pointer(HPA(hpa)));
    return &copy;
}

static void *guest_word(u64 gpa)
{
    return host_word(pointer_to_hpa(guest_map_pointer(map, GPA(gpa))).addr);
}

static u64 gpa_of(u64 hpa)
{
    return reverse_map(container_of(map, struct mmu, map), hpa);
}

static u64 tag_of(const struct processor *cpu)
{
    return cpu->mmu.hardware.cr3 & CR3_PCID;
}

void processor_enter(struct processor *cpu)
{
    unsigned duties = mmu_enter_guest(&cpu->mmu);

    map = &cpu->mmu.mmu->map;
    if (duties & (MMU_FLUSH_ALL | MMU_FLUSH_NON_GLOBAL))
        fake_tlb_flush(&cpu->linear, duties & MMU_FLUSH_ALL);
    if (duties & MMU_FLUSH_NESTED)
        fake_tlb_flush(&cpu->physical, true);
    for (unsigned i = 0; duties & MMU_FLUSH_PAGES && i < cpu->mmu.flush_pages; i++)
        fake_tlb_flush_address(&cpu->linear, cpu->mmu.flush_page[i].addr);
}

void processor_leave(struct processor *cpu)
{
    mmu_leave_guest(&cpu->mmu);
    if (!cpu->mmu.hardware.shadowed)
        mmu_observe(&cpu->mmu, &cpu->state);
}

enum attempt {
    AGAIN,
    DIRECT,
    EMULATED /* the processor is left outside the guest */
};

static enum attempt try_shadowed(struct processor *cpu, const struct access *access, u64 *gpa)
{
    const struct mmu_hardware *hardware = &cpu->mmu.hardware;
    struct paging paging = {hardware->cr0, hardware->cr3, hardware->cr4, hardware->efer, {0}, 52,
                            host_word};
    struct stage page;
    enum verdict verdict =
        fake_tlb_translate(&cpu->linear, tag_of(cpu), &paging, access->address, &page);

    if (verdict == FINE && reference_allows(&paging, &page, access)) {
        *gpa = gpa_of(page.address) + access->address % PAGE_SIZE;
        return DIRECT;
    }

    struct fault fault = {GVA(access->address),
                          .error_code = reference_error_code(&paging, verdict, access)};

    processor_leave(cpu);

    enum fault_action action = mmu_page_fault(&cpu->mmu, &fault);

    *gpa = fault.gpa.addr;
    if (action == FAULT_EMULATE)
        return EMULATED;
    assert_int_equal(action, FAULT_RESUME);
    processor_enter(cpu);
    return AGAIN;
}

/* It caches only the nested translation. EPT's right to execute is the walker's PTE_USER. */
static enum attempt try_nested(struct processor *cpu, const struct access *access, u64 *gpa)
{
    const struct paging_state *state = &cpu->state;
    struct paging guest = {state->cr0, state->cr3, state->cr4, state->efer, {0}, 52, guest_word};
    struct paging nested = {
        CR0_PG, cpu->mmu.hardware.nested_root.addr, CR4_PAE, EFER_LMA, {0}, 52, host_word};
    struct reference_walk walk = reference_walk(&guest, access);
    struct fault fault = {.gpa = GPA(walk.page.address),
                          .error_code = access->fetch ? PF_FETCH : 0};
    struct stage page;

    assert_int_equal(walk.verdict, FINE);
    if (fake_tlb_translate(&cpu->physical, 0, &nested, fault.gpa.addr, &page) == FINE &&
        (page.user || !access->fetch)) {
        *gpa = gpa_of(page.address) + access->address % PAGE_SIZE;
        return DIRECT;
    }
    processor_leave(cpu);
    assert_int_equal(mmu_nested_fault(&cpu->mmu, &fault), FAULT_RESUME);
    processor_enter(cpu);
    return AGAIN;
}

static enum attempt translate(struct processor *cpu, const struct access *access, u64 *gpa)
{
    for (unsigned exits = 0; exits < MOST_EXITS_PER_ACCESS; exits++) {
        if (threads_take_kick()) {
            processor_leave(cpu);
            processor_enter(cpu);
        }

        enum attempt attempt =
            (cpu->mmu.hardware.shadowed ? try_shadowed : try_nested)(cpu, access, gpa);

        if (attempt != AGAIN)
            return attempt;
    }
    fail_msg("the access to %#lx makes no progress", access->address);
    return AGAIN;
}

u64 processor_access(struct processor *cpu, struct access access)
{
    u64 gpa;

    if (translate(cpu, &access, &gpa) == EMULATED)
        processor_enter(cpu);
    return gpa;
}

/* Outside the guest, and past the MMU. False if the page may be guarded. */
static bool store_as_translated(struct processor *cpu, gpa_t gpa, u64 value)
{
    if (mmu_is_guarded(&cpu->mmu, gpa))
        return false;

    bool stores = !mmu_begin_stores(&cpu->mmu) || !mmu_may_be_guarded(&cpu->mmu, gpa);

    if (rand_r(&cpu->seed) % 4 == 0) /* a vCPU that guards the page now must wait */
        sched_yield();
    if (stores)
        atomic_store((_Atomic u64 *)guest_map_pointer(map, gpa), value);
    mmu_end_stores(&cpu->mmu);
    cpu->translated_stores += stores;
    return stores;
}

void processor_store(struct processor *cpu, u64 address, u64 value)
{
    u64 gpa;
    enum attempt attempt = translate(cpu, &(struct access){address, .write = true}, &gpa);
    unsigned choice = (unsigned)rand_r(&cpu->seed);

    if (choice % 16 == 0) /* another vCPU may now try to guard this very page */
        sched_yield();
    if (attempt == DIRECT && choice % 5) {
        atomic_store((_Atomic u64 *)guest_map_pointer(map, GPA(gpa)), value);
        return;
    }
    if (attempt == DIRECT)
        processor_leave(cpu);
    if (attempt != DIRECT || !store_as_translated(cpu, GPA(gpa), value))
        assert_true(mmu_write_physical(&cpu->mmu, GPA(gpa), &value, sizeof value));
    processor_enter(cpu);
}

void processor_invlpg(struct processor *cpu, u64 address)
{
    processor_leave(cpu);
    mmu_invlpg(&cpu->mmu, GVA(address));
    processor_enter(cpu);
}

void processor_load_cr3(struct processor *cpu, u64 root)
{
    processor_leave(cpu);
    cpu->state.cr3 = root;
    mmu_load_cr3(&cpu->mmu, root, NULL);
    processor_enter(cpu);
}
