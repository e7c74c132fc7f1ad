/* The fake guest, and the fake MMU behind it. */
#include "guest.h"

#include <assert.h>
#include <string.h>

#define LOCAL_ENABLES 0x55U

struct guest guest;

static struct guest_page *page_at(u64 linear)
{
    u64 offset = linear - WINDOW - guest.moved_by;

    return offset < GUEST_SIZE ? &guest.pages[offset / PAGE_SIZE] : NULL;
}

static u8 *ram_at(u64 gpa)
{
    return gpa < GUEST_SIZE ? guest.frames[gpa / PAGE_SIZE] + gpa % PAGE_SIZE : NULL;
}

void *guest_at(u64 linear)
{
    return ram_at(page_at(linear)->gpa + linear % PAGE_SIZE);
}

void guest_put_code(u64 linear, const void *code, size_t size)
{
    for (size_t i = 0; i < size; i++)
        *(u8 *)guest_at(linear + i) = ((const u8 *)code)[i];
}

void guest_put(u64 linear, u64 value, unsigned size)
{
    guest_put_code(linear, &value, size);
}

u64 guest_get(u64 linear, unsigned size)
{
    u64 value = 0;

    while (size--)
        value = value << 8 | *(u8 *)guest_at(linear + size);
    return value;
}

void guest_watch(unsigned number, u64 address, enum watch watch)
{
    guest.breakpoints[number] = address;
    guest.dr7 |= 1U << 2 * number | (u32)watch << (16 + 4 * number);
}

enum walk_result mmu_translate(struct mmu_cpu *cpu, gva_t gva, unsigned access,
                               struct translation *translation)
{
    struct guest_page *page = page_at(gva.addr);

    (void)cpu;
    guest.last_access = access;
    translation->error_code = access & (PF_WRITE | PF_USER | PF_FETCH);
    if (!page || page->absent)
        return WALK_FAULT;
    translation->error_code |= PF_PRESENT;
    if (page->read_only && access & PF_WRITE)
        return WALK_FAULT;
    page->dirty |= access & PF_WRITE && !(access & ACCESS_PEEK);
    translation->gpa = GPA(page->gpa + gva.addr % PAGE_SIZE);
    translation->host = ram_at(translation->gpa.addr);
    return page->table_not_ram ? WALK_TABLE_NOT_RAM : WALK_OK;
}

static u8 *ram_within_page(gpa_t gpa, u64 size)
{
    assert(gpa.addr < GUEST_SIZE && gpa.addr % PAGE_SIZE + size <= PAGE_SIZE);
    guest.pages[gpa.addr / PAGE_SIZE].writes_seen++;
    return ram_at(gpa.addr);
}

bool mmu_write_physical(struct mmu_cpu *cpu, gpa_t gpa, const void *from, u64 size)
{
    (void)cpu;
    memcpy(ram_within_page(gpa, size), from, size);
    return true;
}

bool mmu_compare_exchange(struct mmu_cpu *cpu, gpa_t gpa, void *expected, const void *desired,
                          unsigned size)
{
    if (guest.on_compare_exchange)
        guest.on_compare_exchange();
    if (memcmp(ram_within_page(gpa, size), expected, size) == 0)
        return mmu_write_physical(cpu, gpa, desired, size);
    memcpy(expected, ram_at(gpa.addr), size);
    return false;
}

bool mmu_may_be_guarded(const struct mmu_cpu *cpu, gpa_t gpa)
{
    (void)cpu;
    return guest.pages[gpa.addr / PAGE_SIZE].guarded;
}

bool mmu_is_guarded(struct mmu_cpu *cpu, gpa_t gpa)
{
    return mmu_may_be_guarded(cpu, gpa);
}

bool mmu_trap_write(struct mmu_cpu *cpu, gpa_t gpa)
{
    return mmu_may_be_guarded(cpu, gpa);
}

static struct guest *guest_of(struct emul *emul)
{
    return container_of(emul, struct guest, emul);
}

static struct emul_mode mode(struct emul *emul)
{
    const struct segment *segments = guest_of(emul)->segments;

    return (struct emul_mode){segments[SEG_CS].attributes,
                              (segments[SEG_SS].attributes & SEGMENT_DPL) >> SEGMENT_DPL_SHIFT};
}

static void get_segment(struct emul *emul, enum segment_register which, struct segment *segment)
{
    *segment = guest_of(emul)->segments[which];
}

static void set_segment(struct emul *emul, enum segment_register which,
                        const struct segment *segment)
{
    guest_of(emul)->segments[which] = *segment;
}

static u64 use_device(struct emul *emul, struct device_access access)
{
    assert(access.size == 1 || access.size == 2 || access.size == 4 || access.size == 8);
    if (guest.logged < COUNT_OF(guest.log))
        guest.log[guest.logged] = access;
    guest.logged++;
    return guest_of(emul)->device_value;
}

static u64 read_mmio(struct emul *emul, gpa_t gpa, unsigned size)
{
    return use_device(emul, (struct device_access){gpa.addr, size, false, 0});
}

static void write_mmio(struct emul *emul, gpa_t gpa, unsigned size, u64 value)
{
    use_device(emul, (struct device_access){gpa.addr, size, true, value});
}

static u32 read_port(struct emul *emul, u16 port, unsigned size)
{
    return (u32)read_mmio(emul, GPA(port), size);
}

static bool write_port(struct emul *emul, u16 port, unsigned size, u32 value)
{
    if (guest.port_capacity && guest.logged == guest.port_capacity)
        return false;
    write_mmio(emul, GPA(port), size, value);
    return true;
}

static bool is_intel(struct emul *emul)
{
    return guest_of(emul)->intel;
}

static u32 read_dr7(struct emul *emul)
{
    return guest_of(emul)->dr7;
}

static u64 breakpoint_address(struct emul *emul, unsigned number)
{
    return guest_of(emul)->breakpoints[number];
}

static u64 *find_msr(struct emul *emul, u32 msr)
{
    switch (msr) {
    case MSR_STAR:
        return &guest_of(emul)->star;
    case MSR_LSTAR:
        return &guest_of(emul)->lstar;
    case MSR_SYSCALL_MASK:
        return &guest_of(emul)->syscall_mask;
    default:
        assert(msr == MSR_KERNEL_GS_BASE);
        return &guest_of(emul)->kernel_gs_base;
    }
}

static u64 read_msr(struct emul *emul, u32 msr)
{
    return *find_msr(emul, msr);
}

static void write_msr(struct emul *emul, u32 msr, u64 value)
{
    *find_msr(emul, msr) = value;
}

static bool load_cr3(struct emul *emul, u64 cr3)
{
    emul->mmu->walker.state.cr3 = cr3;
    return !guest.bad_pdpte;
}

static void task_switched(struct emul *emul)
{
    guest_of(emul)->task_switched = true;
    guest.dr7 &= ~LOCAL_ENABLES;
}

void guest_reset(unsigned code_size, u32 disabled)
{
    static const struct emul_ops ops = {
        .mode = mode,
        .get_segment = get_segment,
        .set_segment = set_segment,
        .read_mmio = read_mmio,
        .write_mmio = write_mmio,
        .read_port = read_port,
        .write_port = write_port,
        .is_intel = is_intel,
        .read_dr7 = read_dr7,
        .breakpoint_address = breakpoint_address,
        .read_msr = read_msr,
        .write_msr = write_msr,
        .load_cr3 = load_cr3,
        .task_switched = task_switched,
    };
    struct error error;

    emul_destroy(&guest.emul);
    memset(&guest, 0, sizeof(guest));
    for (unsigned i = 0; i < GUEST_PAGES; i++) {
        guest.pages[i].gpa = i * PAGE_SIZE;
        guest.frames[i] = guest.ram + i * PAGE_SIZE;
    }
    for (unsigned i = SEG_ES; i <= SEG_GS; i++)
        guest.segments[i] = (struct segment){.limit = UINT32_MAX, .attributes = DATA_SEGMENT};
    guest.segments[SEG_CS].attributes = code_size == 8   ? LONG_SEGMENT
                                        : code_size == 4 ? CODE_SEGMENT
                                                         : CODE_SEGMENT & ~SEGMENT_BIG;
    guest.registers = (struct registers){
        .gpr[RSP] = PAGE(GUEST_PAGES) - 256, .rip = WINDOW, .rflags = RFLAGS_FIXED};
    guest.cpu.mmu = &guest.mmu;
    guest.cpu.hash_tlb = &guest.hash_tlb;
    guest.cpu.walker.state.cr0 = CR0_PE | CR0_PG | CR0_AM;
    guest.cpu.walker.state.efer = code_size == 8 ? EFER_LMA : 0;
    guest.mmu.settings.options.disabled = disabled;

    bool created = emul_create(&guest.emul, &ops, &guest.registers, &guest.cpu, &error);

    assert(created);
}
