/* The make-believe vendor. It also checks the promises that vendor.h makes to a real one. */
#include "fakes/machine/fake_vendor.h"

#include <string.h>

#include "lib/format.h"
#include "unit.h"

struct fake_guest fake_guests[FAKE_CORES];
struct nested_format fake_nested_format;

static struct fake_guest *guest_of(const struct guest_cpu *cpu)
{
    assert_ptr_equal(cpu, fake_guests[core_current()].cpu);
    return &fake_guests[core_current()];
}

static bool present(void)
{
    return true;
}

static bool probe(struct vendor_features *features, struct error *error)
{
    (void)error;
    *features = (struct vendor_features){&fake_nested_format, .invpcid = true, .rdtscp = true};
    return true;
}

static bool create(struct guest_cpu *cpu, struct error *error)
{
    struct fake_guest *guest = &fake_guests[core_current()];

    assert_null(guest->cpu);
    if (guest->refuses)
        return fail(error, "no_virtualization", "core %u refused", core_current());
    *guest = (struct fake_guest){.cpu = cpu};
    return true;
}

static void destroy(struct guest_cpu *cpu)
{
    guest_of(cpu)->cpu = NULL;
}

/* No vCPU runs in the old mode once any runs in the new. */
static void check_mode(const struct fake_guest *guest)
{
    assert_int_equal(guest->controls.nested, guest->cpu->mmu->mode == MODE_NESTED);
}

static void execute(struct fake_guest *guest, struct guest_cpu *cpu)
{
    if (cpu->event.info) {
        guest->delivered = cpu->event;
        guest->deliveries++;
    }
    cpu->event.info = 0;
    cpu->blocking &= ~INTERRUPT_SHADOW;
    cpu->registers.gpr[R15]++;
}

/* An open window ends these entries at once. They are not the guest's, and are not counted. */
static bool times_an_exit(struct guest_cpu *cpu)
{
    return !guest_of(cpu)->entries && cpu->windows & WINDOW_INTERRUPT &&
           cpu->registers.rflags & RFLAGS_IF && !cpu->blocking && !cpu->event.info;
}

static enum exit_reason run(struct guest_cpu *cpu, unsigned duties)
{
    struct fake_guest *guest = guest_of(cpu);

    if (times_an_exit(cpu))
        return EXIT_WINDOW;
    guest->entries++;
    guest->duties |= duties;
    if (duties & MMU_LOAD_CR3)
        guest->real.cr3 = cpu->mmu->hardware.cr3;
    check_mode(guest);
    if (!guest->stalls)
        execute(guest, cpu);
    fake_cores_yield();
    if (!guest->repeats)
        fake_cores_await_interrupt();
    check_mode(guest);
    if (!guest->repeats || fake_cores_interrupted())
        return EXIT_INTERRUPT;
    guest->repeats--;
    cpu->exit = guest->next.exit;
    cpu->registers.gpr[RAX] = guest->next.rax;
    cpu->registers.gpr[RCX] = guest->next.rcx;
    cpu->registers.gpr[RDX] = guest->next.rdx;
    return guest->next.reason;
}

static void load_controls(struct guest_cpu *cpu)
{
    const struct controls *controls = &cpu->controls;

    guest_of(cpu)->controls = *controls;
    guest_of(cpu)->real =
        (struct paging_state){controls->cr0, controls->cr3, controls->cr4, .efer = controls->efer};
}

static void load_windows(struct guest_cpu *cpu)
{
    guest_of(cpu);
}

static void read_paging(struct guest_cpu *cpu, struct paging_state *state)
{
    const struct paging_state *real = &guest_of(cpu)->real;

    state->cr0 = real->cr0;
    state->cr3 = real->cr3;
    state->cr4 = real->cr4;
}

static struct emul_mode mode(struct guest_cpu *cpu)
{
    const struct segment *segments = guest_of(cpu)->segments;

    return (struct emul_mode){segments[SEG_CS].attributes,
                              (segments[SEG_SS].attributes & SEGMENT_DPL) >> SEGMENT_DPL_SHIFT};
}

static void get_segment(struct guest_cpu *cpu, enum segment_register which, struct segment *segment)
{
    *segment = guest_of(cpu)->segments[which];
}

static void set_segment(struct guest_cpu *cpu, enum segment_register which,
                        const struct segment *segment)
{
    guest_of(cpu)->segments[which] = *segment;
}

static u64 read_field(struct guest_cpu *cpu, enum guest_field field)
{
    return guest_of(cpu)->fields[field];
}

static void write_field(struct guest_cpu *cpu, enum guest_field field, u64 value)
{
    guest_of(cpu)->fields[field] = value;
}

static void explain_failure(struct guest_cpu *cpu, char *text, size_t size)
{
    guest_of(cpu);
    format(text, size, "the test says so");
}

void fake_vendor_install(void)
{
    static const struct vendor fake = {
        .name = "fake",
        .present = present,
        .probe = probe,
        .create = create,
        .destroy = destroy,
        .run = run,
        .load_controls = load_controls,
        .load_windows = load_windows,
        .read_paging = read_paging,
        .mode = mode,
        .get_segment = get_segment,
        .set_segment = set_segment,
        .read = read_field,
        .write = write_field,
        .explain_failure = explain_failure,
    };
    struct error error;

    memset(fake_guests, 0, sizeof(fake_guests));
    fake_nested_format = (struct nested_format){7, 7, .largest_page = LARGE_PAGE_SIZE};
    assert_true(vendor_probe((const struct vendor *const[]){&fake, NULL}, &error));
}
