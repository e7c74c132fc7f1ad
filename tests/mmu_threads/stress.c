/* Several vCPUs edit and use the same page tables at once, while the pool runs dry and the VM
 * switches. Each entry that changes has one owner, who counts its versions; so anyone who flushes
 * and then uses it knows which frames it may reach. The fake TLB checks page sizes. */
#include <pthread.h>
#include <stdlib.h>

#include "../quiesce/threads.h"
#include "host/quiesce.h"
#include "mmu/nested/nested.h"
#include "mmu/superpages.h"
#include "processor.h"
#include "unit.h"

#define VCPUS            3
#define SWITCHES         10
#define STEPS_IN_SHADOW  1500
#define STEPS_IN_NESTED  100
#define STEPS_PER_REVIEW 100
#define LEAVE            2U

#define LINK   (PTE_PRESENT | PTE_WRITABLE | PTE_USER | PTE_ACCESSED)
#define PAGE   (LINK | PTE_DIRTY)
#define WINDOW BITS(63, 47) /* maps all of memory, with global large pages */
#define MEMORY (64 * MIB)

/* Version v of any entry leads to the start of region v % FRAMES above DATA. */
#define DATA   (32 * MIB)
#define FRAMES 16

#define SMALL_PER_VCPU 4
#define OWNED          (SMALL_PER_VCPU + 1) /* the last is in the directory, and changes size */
#define SPARE_LEAVES   3
#define FIRST_FULL     4  /* directory entries for a leaf of each vCPU's that can be a superpage */
#define FIRST_FIXED    16 /* directory entries for more leaves than the pool holds */
#define FIXED_LEAVES   160

struct mapping {
    u64 address, entry; /* the entry's guest-physical address */
    _Atomic u64 version;
};

static struct vcpu {
    struct processor cpu;
    pthread_t thread;
    unsigned index;
    _Atomic unsigned requests;
    struct mapping owned[OWNED];
    u64 roots[2], spares[SPARE_LEAVES];
    u64 narrow_checks; /* after a flush, that allowed only two versions */
} vcpus[VCPUS];

static struct mmu mmu;
static struct quiesce quiesce;
static u64 next_table, user_link, window_link;

static unsigned below(struct vcpu *self, unsigned limit)
{
    return (unsigned)rand_r(&self->cpu.seed) % limit;
}

static _Atomic u64 *word_at(u64 gpa)
{
    return guest_map_pointer(&mmu.map, GPA(gpa));
}

static u64 frame_of(u64 version)
{
    return DATA + version % FRAMES * LARGE_PAGE_SIZE;
}

/* ---- Steps ---- */

static void flush(struct vcpu *self, u64 address)
{
    if (below(self, 4))
        processor_invlpg(&self->cpu, address);
    else
        processor_load_cr3(&self->cpu, self->roots[below(self, 2)]);
}

static void publish(struct vcpu *self, struct mapping *mapping, u64 entry)
{
    processor_store(&self->cpu, WINDOW + mapping->entry, entry);
    mapping->version++;
    flush(self, mapping->address);
    assert_int_equal(processor_access(&self->cpu, (struct access){mapping->address, .write = true}),
                     frame_of(mapping->version));
}

static void remap_page(struct vcpu *self)
{
    struct mapping *mapping = &self->owned[below(self, SMALL_PER_VCPU)];
    u64 unused = below(self, 2) && self->cpu.mmu.mode == MODE_SHADOW ? PTE_ACCESSED | PTE_DIRTY : 0;

    publish(self, mapping, frame_of(mapping->version + 1) | (PAGE & ~unused));
    assert_int_equal(*word_at(mapping->entry), frame_of(mapping->version) | PAGE);
}

static void change_size(struct vcpu *self)
{
    struct mapping *mapping = &self->owned[SMALL_PER_VCPU];
    u64 next = mapping->version + 1, leaf = self->spares[next % SPARE_LEAVES];

    if (below(self, 2)) {
        publish(self, mapping, frame_of(next) | PAGE | PTE_LARGE);
        return;
    }
    processor_store(&self->cpu, WINDOW + leaf, frame_of(next) | PAGE);
    publish(self, mapping, leaf | LINK);
}

static struct mapping *any_mapping(struct vcpu *self)
{
    return &vcpus[below(self, VCPUS)].owned[below(self, OWNED)];
}

/* The owner stores an entry before it counts it, so the version after the last may show too. */
static void use_after_flush(struct vcpu *self)
{
    struct mapping *mapping = any_mapping(self);
    u64 first = mapping->version;

    flush(self, mapping->address);

    u64 gpa = processor_access(&self->cpu, (struct access){mapping->address, .fetch = true});
    u64 last = mapping->version + 1, version = first;

    while (version <= last && frame_of(version) != gpa)
        version++;
    if (version > last)
        fail_msg("%#lx reached %#lx, in none of versions %lu to %lu", mapping->address, gpa, first,
                 last);
    self->narrow_checks += last == first + 1;
}

static void use_without_flush(struct vcpu *self)
{
    struct access access = {any_mapping(self)->address, .fetch = true};

    assert_in_range(processor_access(&self->cpu, access), DATA, frame_of(FRAMES - 1));
}

static void use_fixed_leaves(struct vcpu *self)
{
    for (unsigned i = 0; i < 4; i++) {
        u64 leaf = below(self, FIXED_LEAVES);
        struct access access = {.address = (FIRST_FIXED + leaf) * LARGE_PAGE_SIZE};

        assert_int_equal(processor_access(&self->cpu, access), frame_of(leaf));
    }
}

/* As an exit and a fork do: the root is written as data, and then guarded again. */
static void recycle_root(struct vcpu *self)
{
    processor_load_cr3(&self->cpu, self->roots[0]);
    processor_store(&self->cpu, WINDOW + self->roots[1], 0);
    processor_store(&self->cpu, WINDOW + self->roots[1], user_link);
    processor_load_cr3(&self->cpu, self->roots[1]);
}

/* Enough for the leaves that nobody writes meanwhile to be guarded. */
static void catch_up(struct vcpu *self)
{
    processor_leave(&self->cpu);
    for (unsigned periods = below(self, 16) ? 1 : 50; periods; periods--)
        mmu_catch_up(&self->cpu.mmu);
    processor_enter(&self->cpu);
}

static void take_step(struct vcpu *self)
{
    static void (*const steps[])(struct vcpu * self) = {
        remap_page,        remap_page,       change_size,  use_after_flush, use_after_flush,
        use_without_flush, use_fixed_leaves, recycle_root, catch_up,
    };

    steps[below(self, COUNT_OF(steps))](self);
}

/* ---- The VM ---- */

/* Shadow, nested, shadow, and then two mixtures. */
static void change_mode(void *argument)
{
    static unsigned turn;
    u64 all = mmu_all_cpus(&mmu), mixture = 1 + turn / 5 % (all - 1);
    const u64 next[] = {0, all, mixture, all ^ mixture >> 1, all};

    mmu_audit(&mmu);
    *(u64 *)argument = mmu_switch(&mmu, next[turn++ % COUNT_OF(next)]);
}

static void attach(void *owner, void *argument)
{
    struct vcpu *self = owner;

    if (*(const u64 *)argument & BIT(self->index))
        mmu_attach(&self->cpu.mmu, &self->cpu.state);
}

static void *follow(void *owner)
{
    struct vcpu *self = owner;

    threads_become_core(self->index);
    processor_enter(&self->cpu);
    for (unsigned requests; !((requests = atomic_load(&self->requests)) & LEAVE);) {
        if (requests & QUIESCE_REQUEST) {
            processor_leave(&self->cpu);
            quiesce_join(&quiesce, self->index);
            processor_enter(&self->cpu);
        }
        take_step(self);
    }
    processor_leave(&self->cpu);
    return NULL;
}

static void move_pages(void *need)
{
    if (*(const enum superpage_need *)need == NEED_GATHERING)
        superpages_gather(&vcpus->cpu.mmu);
    else
        superpages_restore(&vcpus->cpu.mmu, 1);
}

static void tend_superpages(struct vcpu *self)
{
    static const struct quiesce_plan plan = {.change = move_pages};

    processor_leave(&self->cpu);

    enum superpage_need need = superpages_review(&self->cpu.mmu, 0);

    if (need == NEED_GATHERING || need == NEED_RESTORING)
        quiesce_run(&quiesce, &plan, &need);
    processor_enter(&self->cpu);
}

static void lead(struct vcpu *self)
{
    static const struct quiesce_plan plan = {.change = change_mode, .depart = attach};

    for (unsigned round = 0; round < SWITCHES; round++) {
        processor_enter(&self->cpu);
        for (unsigned left = mmu.shadowed ? STEPS_IN_SHADOW : STEPS_IN_NESTED; left; left--) {
            take_step(self);
            if (left % STEPS_PER_REVIEW == 0)
                tend_superpages(self);
        }
        processor_leave(&self->cpu);
        quiesce_run(&quiesce, &plan, &(u64){0});
    }
}

static u64 new_table(u64 first_entry)
{
    next_table += PAGE_SIZE;
    *word_at(next_table) = first_entry;
    return next_table;
}

/* The vCPU's first mapping moves to a full leaf, whose other pages lie between the frames. */
static void give_full_leaf(struct vcpu *vcpu, u64 directory)
{
    u64 leaf = new_table(frame_of(0) | PAGE), index = FIRST_FULL + vcpu->index;

    for (u64 i = 1; i < TABLE_ENTRIES; i++)
        word_at(leaf)[i] = (frame_of(vcpu->index) + (TABLE_ENTRIES - i) * PAGE_SIZE) | PAGE;
    word_at(directory)[index] = leaf | LINK;
    vcpu->owned[0].address = index * LARGE_PAGE_SIZE;
    vcpu->owned[0].entry = leaf;
}

static void set_up_vcpu(struct vcpu *vcpu, u64 directory, u64 shared_leaf)
{
    for (u64 i = 0; i < OWNED; i++) {
        bool small = i < SMALL_PER_VCPU;
        u64 index = small ? i * VCPUS + vcpu->index : 1 + vcpu->index;
        struct mapping *mapping = &vcpu->owned[i];

        mapping->address = index * (small ? PAGE_SIZE : LARGE_PAGE_SIZE);
        mapping->entry = (small ? shared_leaf : directory) + 8 * index;
        *word_at(mapping->entry) = frame_of(0) | PAGE | (small ? 0 : PTE_LARGE);
    }
    for (unsigned i = 0; i < COUNT_OF(vcpu->roots); i++) {
        vcpu->roots[i] = new_table(user_link);
        word_at(vcpu->roots[i])[level_index(WINDOW, 4)] = window_link;
    }
    for (unsigned i = 0; i < SPARE_LEAVES; i++)
        vcpu->spares[i] = new_table(0);
    vcpu->cpu.state = (struct paging_state){CR0_PG | CR0_WP, vcpu->roots[0], CR4_PAE | CR4_PGE,
                                            .efer = EFER_LME | EFER_LMA};
    vcpu->cpu.seed = vcpu->index + 1;
    quiesce.members[vcpu->index] =
        (struct quiesce_member){.owner = vcpu, .core = vcpu->index, .requests = &vcpu->requests};
}

static void create_guest(void)
{
    static const struct nested_format ept = {0x07, 0x77, .largest_page = LARGE_PAGE_SIZE};
    struct mmu_settings settings = {MEMORY,
                                    VCPUS,
                                    .options = {.pool_size = MIB, .force_superpages = true},
                                    .limits.address_bits = 38,
                                    .nested_format = &ept,
                                    .denied_in_large = PTE_USER,
                                    .has_pcid = true};
    struct error error;

    assert_true(mmu_create(&mmu, &settings, MODE_SHADOW, &error));

    u64 window = new_table(0), shared_leaf = new_table(0),
        directory = new_table(shared_leaf | LINK);

    window_link = new_table(window | LINK) | LINK;
    user_link = new_table(directory | LINK) | LINK;
    for (u64 i = 0; i < MEMORY / LARGE_PAGE_SIZE; i++)
        word_at(window)[i] = i * LARGE_PAGE_SIZE | PAGE | PTE_LARGE | PTE_GLOBAL;
    for (u64 i = 0; i < FIXED_LEAVES; i++)
        word_at(directory)[FIRST_FIXED + i] = new_table(frame_of(i) | PAGE) | LINK;
    quiesce.count = VCPUS;
    for (unsigned i = 0; i < VCPUS; i++) {
        vcpus[i].index = i;
        set_up_vcpu(&vcpus[i], directory, shared_leaf);
        give_full_leaf(&vcpus[i], directory);
        assert_true(mmu_add_cpu(&mmu, &vcpus[i].cpu.mmu, i, i, &error));
    }
    for (unsigned i = 0; i < VCPUS; i++)
        attach(&vcpus[i], &(u64){BIT(i)});
}

static void every_vcpu_reaches_only_what_its_tables_allow(void **state)
{
    u64 evictions = 0, demotions = 0;

    (void)state;
    create_guest();

    for (unsigned i = 1; i < VCPUS; i++)
        assert_int_equal(pthread_create(&vcpus[i].thread, NULL, follow, &vcpus[i]), 0);
    lead(vcpus);
    for (unsigned i = 1; i < VCPUS; i++) {
        atomic_fetch_or(&vcpus[i].requests, LEAVE);
        pthread_join(vcpus[i].thread, NULL);
    }
    mmu_audit(&mmu);
    for (unsigned i = 0; i < VCPUS; i++) { /* or the guest has not tried what it is for */
        const struct mmu_counters *counters = &vcpus[i].cpu.mmu.counters;

        print_message("vCPU %u: %lu checks, %lu table writes, %lu shootdowns, %lu evictions\n", i,
                      vcpus[i].narrow_checks, counters->table_writes, counters->shootdowns,
                      counters->evictions);
        assert_true(vcpus[i].narrow_checks && counters->table_writes && counters->shootdowns);
        assert_true(vcpus[i].cpu.translated_stores);
        evictions += counters->evictions;
        demotions += counters->demotions;
    }
    print_message("%lu demotions, %lu pages moved\n", demotions,
                  vcpus->cpu.mmu.counters.pages_moved);
    assert_true(demotions && vcpus->cpu.mmu.counters.pages_moved);
    assert_true(evictions && nested_find(mmu.nested.root, GPA(DATA)).size == PAGE_SIZE);
    mmu_destroy(&mmu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_vcpu_reaches_only_what_its_tables_allow)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
