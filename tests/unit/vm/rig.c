/* Builds the VM as main.c does, listens to it, and plays its guest. */
#include "rig.h"

#include <string.h>

#include "fakes/fake_memory.h"
#include "fakes/fake_outer.h"
#include "host/host.h"
#include "lib/format.h"

#define ALL_MEMORY (64 * GIB)
#define SETTLE_NS  (50 * FAKE_TURN_NS)

#define MSR_APIC_BASE  0x1b
#define X2APIC_ON      0xfee00d00
#define MSR_X2APIC_ICR 0x830
#define ICR_INIT       0x4500
#define ICR_STARTUP    0x4600
#define MSR_GUEST_EFER 0xc0000080

static struct vm the_vm;
struct vm *const vm = &the_vm;
struct heard heard;

static struct request request;
static bool replied;

/* The only file is a kernel that is all Multiboot header, and loads at 1 MiB. */
const struct boot_file *host_file(const char *name, struct error *error)
{
    static const u32 image[9] = {0x1badb002, 0x10000, -(0x1badb002U + 0x10000), MIB, MIB, 0,
                                 0,          MIB + 32};
    static const struct boot_file file = {.data = (const u8 *)image, .size = sizeof(image)};

    if (strcmp(name, "kernel") == 0)
        return &file;
    fail(error, "no_file", "there is no file %s", name);
    return NULL;
}

/* ---- The listener ---- */

static void guest_output(unsigned index, u8 byte)
{
    (void)index;
    heard.output = byte;
}

static bool has_room(unsigned index)
{
    return index == vm->index;
}

static void switched(unsigned index, const struct switch_record *record)
{
    (void)index;
    heard.switches++;
    heard.to = record->to;
    heard.vcpus = record->vcpus;
    heard.pause_ns = record->pause_ns;
    format(heard.reason, sizeof(heard.reason), "%s", record->reason);
}

static void sampled(unsigned index, const struct sample *sample, const struct verdict *verdict)
{
    (void)index, (void)verdict;
    heard.samples++;
    heard.sample = *sample;
}

static void stopped(unsigned index, enum stop_reason reason, u32 code, const char *detail)
{
    (void)index;
    heard.stops++;
    heard.stop_reason = reason;
    heard.code = code;
    format(heard.detail, sizeof(heard.detail), "%s", detail ? detail : "");
}

static PRINTF(2, 3) void notice(unsigned index, const char *text, ...)
{
    va_list arguments;

    (void)index;
    heard.notices++;
    va_start(arguments, text);
    vformat(heard.notice, sizeof(heard.notice), text, arguments);
    va_end(arguments);
}

/* ---- The VM ---- */

int rig_set_up(void **state)
{
    (void)state;
    if (!vms)
        fake_cores_start(vm_serve_core);
    vms = vm;
    heard = (struct heard){0};
    fake_memory_free = ALL_MEMORY;
    fake_outer_signature = NULL;
    fake_vendor_install();
    guest_features = (struct guest_features){.cr4 = CR4_PAE | CR4_PGE, .paging.address_bits = 40};
    return 0;
}

/* A timer that was left running would touch memory that is no longer mapped. */
void rig_assert_nothing_held(void)
{
    unsigned cores[FAKE_CORES];

    assert_int_equal(fake_memory_free, ALL_MEMORY);
    assert_int_equal(placement_free_cores(cores, FAKE_CORES), FAKE_CORES);
    for (unsigned i = 0; i < RIG_CPUS; i++)
        assert_null(guest(i)->cpu);
    assert_false(vm->flip.timer.armed || vm->bounce.timer.armed);
    fake_cores_run(NS_PER_SECOND);
}

int rig_tear_down(void **state)
{
    (void)state;
    if (vm_is_up(vm))
        MUST(REQUEST_STOP);
    rig_assert_nothing_held();
    return 0;
}

void rig_configure(const char *lines)
{
    static const struct vm_listener listener = {guest_output, has_room, switched,
                                                sampled,      stopped,  notice};
    static struct config config;
    struct error error;
    char text[512];
    size_t size =
        format(text, sizeof(text),
               "[vm rig]\nkernel = kernel\nmemory = 4M\ncpus = 3\ncores = 1-3\n%s\n", lines);

    memset(vm, 0, sizeof(*vm));
    if (!config_parse(&config, text, size, &error))
        fail_msg("%s", error.message);
    vm_init(vm, 0, &config.vms[0], &listener);
    assert_true(placement_assign((struct placement *[]){&vm->placement}, 1, &error));
}

void rig_start(const char *lines)
{
    rig_configure(lines);
    if (!ASK(REQUEST_START)->ok)
        fail_msg("%s", request.error.message);
}

static void done(struct request *answered)
{
    assert_ptr_equal(answered, &request);
    assert_int_equal(core_current(), 0);
    replied = true;
}

void rig_submit(struct request asked)
{
    request = asked;
    request.done = done;
    replied = false;
    request_submit(&request);
}

/* The request's own watchdog ends the wait, if nothing else does. */
const struct request *rig_reply(void)
{
    for (u64 ns = FAKE_TURN_NS; !replied; ns += ns / 16)
        fake_cores_run(ns);
    fake_cores_run(4 * FAKE_TURN_NS); /* for every vCPU to enter its guest again */
    return &request;
}

/* ---- The guest ---- */

void guest_repeats(unsigned index, unsigned times, struct fake_exit exit)
{
    guest(index)->next = exit;
    guest(index)->repeats = times;
    core_kick(vm->cores[index]);
    for (unsigned waits = 0; guest(index)->repeats; waits++) {
        assert_in_range(waits, 0, times);
        fake_cores_run(SETTLE_NS);
    }
    fake_cores_run(SETTLE_NS);
}

void guest_writes_port(unsigned index, u16 port, u8 value)
{
    guest_exits(index, EXIT_IO, {.length = 1, .io = {port, 1}}, .rax = value);
}

void guest_halts(unsigned index)
{
    guest_exits(index, EXIT_HLT, .exit.length = 1);
}

static void write_msr(unsigned index, u32 msr, u64 value)
{
    guest_exits(index, EXIT_MSR_WRITE, {.length = 2}, (u32)value, msr, value >> 32);
}

static void write_cr(unsigned index, unsigned number, u64 value)
{
    guest_exits(index, number == 3 ? EXIT_CR3_WRITE : EXIT_CR_WRITE,
                {.length = 3, .number = number, .gpr = RAX}, .rax = value);
}

void guest_starts(unsigned index, u8 vector)
{
    write_msr(0, MSR_APIC_BASE, X2APIC_ON);
    write_msr(0, MSR_X2APIC_ICR, (u64)index << 32 | ICR_INIT);
    write_msr(0, MSR_X2APIC_ICR, (u64)index << 32 | ICR_STARTUP | vector);
}

void guest_loads_cr3(unsigned index, u64 cr3)
{
    if (guest(index)->controls.intercepts & INTERCEPT_CR3_WRITE) {
        write_cr(index, 3, cr3);
    } else {
        guest(index)->real.cr3 = cr3;
    }
}

static void write_entry(u64 gpa, u64 entry)
{
    *(u64 *)guest_map_pointer(&vm->mmu.map, GPA(gpa)) =
        entry | PTE_PRESENT | PTE_WRITABLE | PTE_ACCESSED;
}

void guest_enters_long_mode(unsigned index)
{
    write_entry(RIG_TABLES, RIG_TABLES + 2 * PAGE_SIZE);
    write_entry(RIG_TABLES + PAGE_SIZE, RIG_TABLES + 2 * PAGE_SIZE);
    write_entry(RIG_TABLES + 2 * PAGE_SIZE, RIG_TABLES + 3 * PAGE_SIZE);
    write_entry(RIG_TABLES + 3 * PAGE_SIZE, PTE_LARGE | PTE_DIRTY);
    write_cr(index, 4, CR4_PAE);
    guest_loads_cr3(index, RIG_TABLES);
    write_msr(index, MSR_GUEST_EFER, EFER_LME);
    write_cr(index, 0, CR0_PE | CR0_ET | CR0_PG);
    assert_true(guest(index)->controls.guest.efer & EFER_LMA);
}
