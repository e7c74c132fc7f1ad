/* Gives hv/emul the rest of a vCPU, and turns its results into events. */
#include "vcpu/instruction.h"

#include "emul/breakpoints.h"
#include "host/host.h"
#include "vcpu/cr.h"
#include "vcpu/handlers.h"

static struct vcpu *vcpu_of(struct emul *emul)
{
    return container_of(emul, struct vcpu, emul);
}

static struct emul_mode mode(struct emul *emul)
{
    return vendor.mode(&vcpu_of(emul)->cpu);
}

static void get_segment(struct emul *emul, enum segment_register which, struct segment *segment)
{
    vendor.get_segment(&vcpu_of(emul)->cpu, which, segment);
}

static void set_segment(struct emul *emul, enum segment_register which,
                        const struct segment *segment)
{
    vendor.set_segment(&vcpu_of(emul)->cpu, which, segment);
}

static u64 read_mmio(struct emul *emul, gpa_t gpa, unsigned size)
{
    return board_mmio_read(vcpu_of(emul)->board, gpa, size);
}

static void write_mmio(struct emul *emul, gpa_t gpa, unsigned size, u64 value)
{
    board_mmio_write(vcpu_of(emul)->board, gpa, size, value);
}

static u32 read_port(struct emul *emul, u16 port, unsigned size)
{
    return board_port_read(vcpu_of(emul)->board, port, size);
}

static bool write_port(struct emul *emul, u16 port, unsigned size, u32 value)
{
    return board_port_write(vcpu_of(emul)->board, port, size, value);
}

static bool is_intel(struct emul *emul)
{
    (void)emul;
    return cpuid_maker(host_common_cpuid(LEAF_VENDOR, 0)) == MAKER_INTEL;
}

static u32 read_dr7(struct emul *emul)
{
    return (u32)vendor.read(&vcpu_of(emul)->cpu, FIELD_DR7);
}

/* The host has no use for DR0 to DR3, so the guest's stay in the processor. */
static u64 breakpoint_address(struct emul *emul, unsigned number)
{
    (void)emul;
    return cpu_read_breakpoint(number);
}

/* The processor holds the guest's values of these. */
static u64 read_msr(struct emul *emul, u32 msr)
{
    (void)emul;
    return cpu_read_msr(msr);
}

static void write_msr(struct emul *emul, u32 msr, u64 value)
{
    (void)emul;
    cpu_write_msr(msr, value);
}

static bool load_cr3(struct emul *emul, u64 cr3)
{
    return cr_write_cr3(vcpu_of(emul), cr3);
}

static void task_switched(struct emul *emul)
{
    struct vcpu *vcpu = vcpu_of(emul);

    cr_write_cr0(vcpu, vcpu_paging(vcpu)->cr0 | CR0_TS);
    vendor.write(&vcpu->cpu, FIELD_DR7, vendor.read(&vcpu->cpu, FIELD_DR7) & ~DR7_LOCAL_ENABLES);
}

const struct emul_ops instruction_ops = {
    .mode = mode,
    .get_segment = get_segment,
    .read_mmio = read_mmio,
    .write_mmio = write_mmio,
    .read_port = read_port,
    .write_port = write_port,
    .is_intel = is_intel,
    .read_dr7 = read_dr7,
    .breakpoint_address = breakpoint_address,
    .set_segment = set_segment,
    .read_msr = read_msr,
    .write_msr = write_msr,
    .load_cr3 = load_cr3,
    .task_switched = task_switched,
};

bool instruction_succeeded(struct vcpu *vcpu, enum emul_result result)
{
    const struct emul_fault *fault = &vcpu->emul.fault;

    if (likely(result == EMUL_DONE))
        return true;
    vcpu->emul.breakpoints_hit = 0;
    if (result == EMUL_TABLE_NOT_RAM)
        vcpu_crash_table_not_ram(vcpu, GPA(fault->address));
    else if (result == EMUL_FAULT && fault->vector == VECTOR_PF)
        event_raise_page_fault(vcpu, GVA(fault->address), fault->error_code);
    else if (result == EMUL_FAULT)
        event_raise(vcpu, fault->vector, fault->error_code);
    return false;
}

const struct instruction *instruction_decode(struct vcpu *vcpu)
{
    vcpu_prepare_mmu(vcpu);
    if (!instruction_succeeded(vcpu, emul_decode(&vcpu->emul)))
        return NULL;
    vcpu->cpu.exit.length = vcpu->emul.instruction->length;
    return vcpu->emul.instruction;
}

enum emul_result instruction_emulate(struct vcpu *vcpu, enum emul_result (*step)(struct emul *))
{
    u64 count = vcpu->cpu.registers.gpr[RCX];

    vcpu_prepare_mmu(vcpu);

    enum emul_result result = step(&vcpu->emul);
    bool repeated = result == EMUL_AGAIN && vcpu->cpu.registers.gpr[RCX] != count;

    vcpu_count_instructions(vcpu, result == EMUL_DONE);
    if (repeated || instruction_succeeded(vcpu, result))
        event_retire(vcpu);
    return result;
}

void instruction_skip_port(struct vcpu *vcpu, u16 port, unsigned size)
{
    if (unlikely(vendor.read(&vcpu->cpu, FIELD_DR7) & DR7_ENABLES)) {
        vcpu_prepare_mmu(vcpu);
        emul_note_port(&vcpu->emul, port, size);
    }
    instruction_skip(vcpu);
}

void handle_task_switch(struct vcpu *vcpu)
{
    struct task_switch request = {vcpu->cpu.exit.task.cause,
                                  .selector = vcpu->cpu.exit.task.selector};
    struct event event = event_interrupted(vcpu->cpu.event.info, vcpu->cpu.event.error_code);

    /* The event stays in place meanwhile, so that a fault in the switch combines with it. */
    vcpu->cpu.event = request.cause == TASK_GATE ? event : (struct event){0};
    if (vcpu->cpu.event.info) {
        request.external = true;
        request.is_fault = event_is_fault(event);
        request.has_error_code = event.info & EVENT_ERROR_CODE;
        request.error_code = event.error_code;
    } else if (vcpu->cpu.exit.length || instruction_decode(vcpu)) {
        request.length = vcpu->cpu.exit.length;
    } else {
        return;
    }
    if ((vcpu->cpu.event.info & EVENT_TYPE) == EVENT_NMI)
        vcpu->cpu.blocking |= BLOCKED_BY_NMI;
    else if (request.cause == TASK_IRET)
        vcpu->cpu.blocking &= ~BLOCKED_BY_NMI;

    bool stepping =
        !request.external && request.cause != TASK_GATE && vcpu->cpu.registers.rflags & RFLAGS_TF;

    vcpu_prepare_mmu(vcpu);
    if (!instruction_succeeded(vcpu, emul_task_switch(&vcpu->emul, &request)))
        return;
    vcpu_count_instructions(vcpu, !request.external);
    vcpu->cpu.event = (struct event){0};
    vcpu->cpu.blocking &= ~INTERRUPT_SHADOW;
    event_trap(vcpu, (request.debug_trap ? DR6_TASK_SWITCH : 0) | (stepping ? DR6_SINGLE_STEP : 0));
}
