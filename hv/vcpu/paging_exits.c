/* Exits for page faults, control registers and TLB invalidation: the cost of shadow paging. Under
 * nested paging most of them come only while the sampler watches. */
#include "emul/implicit.h"
#include "vcpu/cr.h"
#include "vcpu/handlers.h"
#include "vcpu/instruction.h"
#include "vcpu/step.h"

#define CR0_STATUS_WORD (CR0_PE | CR0_MP | CR0_EM | CR0_TS)
#define CR8_MAX         15

static NOINLINE void emulate_mmio(struct vcpu *vcpu, gpa_t gpa)
{
    vcpu->mmio_at = vcpu->counts.exits;
    if (vcpu->cpu.event.info)
        vcpu_crash(vcpu, "the delivery of vector %u touched 0x%lx, which is not RAM",
                   vcpu->cpu.event.info & EVENT_VECTOR, gpa.addr);
    else if (instruction_emulate(vcpu, emul_step) == EMUL_UNSUPPORTED)
        vcpu_crash(vcpu, "an instruction that cannot be emulated touched 0x%lx, which is not RAM",
                   gpa.addr);
}

/* False if the emulator cannot make the access. While an event is delivered, it is not the
 * instruction's. */
static bool emulate_access(struct vcpu *vcpu)
{
    return !vcpu->cpu.event.info && instruction_emulate(vcpu, emul_step) != EMUL_UNSUPPORTED;
}

/* For an access that the shared tables cannot allow. Returns what is left to do. */
static NOINLINE enum fault_action emulate_or_step(struct vcpu *vcpu, struct fault *fault)
{
    return emulate_access(vcpu) ? FAULT_RESUME : step_run(vcpu, fault);
}

static ALWAYS_INLINE void resolve(struct vcpu *vcpu, enum fault_action action, struct fault *fault)
{
    if (unlikely(action == FAULT_STEP))
        action = emulate_or_step(vcpu, fault);
    if (action == FAULT_RESUME)
        return;
    if (action == FAULT_INJECT)
        event_raise_page_fault(vcpu, fault->gva, fault->error_code);
    else if (action == FAULT_MMIO)
        emulate_mmio(vcpu, fault->gpa);
    else if (action == FAULT_TABLE_NOT_RAM)
        vcpu_crash_table_not_ram(vcpu, fault->gpa);
    else if (!emulate_access(vcpu))
        mmu_allow_write(&vcpu->mmu, fault);
}

/* RFLAGS.AC exempts only explicit accesses from SMAP, and we must know before our walk sets an
 * accessed bit (SDM vol. 3, "Determination of Access Rights"). A write counts as explicit: SMAP
 * would have refused to read a descriptor before marking it, and the pushes of an event or a call
 * gate are made at the new privilege, though the exit still shows CPL 3. All that an event's
 * delivery reads is implicit, as is any supervisor read at CPL 3. */
static NOINLINE bool is_exempt_by_ac(struct vcpu *vcpu)
{
    const struct guest_exit *exit = &vcpu->cpu.exit;

    if (!(vcpu->mmu.walker.state.cr4 & CR4_SMAP) || exit->error_code & (PF_USER | PF_FETCH))
        return false;
    return exit->error_code & PF_WRITE ||
           (!vcpu->cpu.event.info && vendor.mode(&vcpu->cpu).cpl < 3 &&
            !implicit_read(&vcpu->emul, GVA(exit->address)));
}

void describe_page_fault(struct vcpu *vcpu, struct fault *fault)
{
    fault->smap_exempt = unlikely(vcpu->cpu.registers.rflags & RFLAGS_AC) &&
                         mmu_traps_paging(&vcpu->mmu) && is_exempt_by_ac(vcpu);
    fault->gva = GVA(vcpu->cpu.exit.address);
    fault->error_code = vcpu->cpu.exit.error_code;
}

FLATTEN void handle_page_fault(struct vcpu *vcpu)
{
    struct fault fault;

    describe_page_fault(vcpu, &fault);

    enum fault_action action = mmu_page_fault(&vcpu->mmu, &fault);

    if (action != FAULT_MMIO)
        sampler_paging_event(&vcpu->sampler, WATCHED_FAULT);
    resolve(vcpu, action, &fault);
}

void handle_nested_fault(struct vcpu *vcpu)
{
    struct fault fault = {.gpa = GPA(vcpu->cpu.exit.address),
                          .error_code = vcpu->cpu.exit.error_code};

    vcpu_prepare_mmu(vcpu);

    enum fault_action action = mmu_nested_fault(&vcpu->mmu, &fault);

    if (action != FAULT_MMIO)
        sampler_paging_exit(&vcpu->sampler);
    resolve(vcpu, action, &fault);
}

/* Makes sure of `exit.length` and `exit.gpr` for a MOV to or from control register `number`. */
static ALWAYS_INLINE bool identify_mov(struct vcpu *vcpu, enum operation operation, unsigned number)
{
    if (vcpu->cpu.exit.length)
        return true;

    const struct instruction *instruction = instruction_recall(vcpu);

    if (!instruction || instruction->operation != operation || instruction->number != number)
        return false;
    vcpu->cpu.exit.gpr = operation == OP_MOV_TO_CR ? instruction->source : instruction->destination;
    return true;
}

static u64 operand_sized(struct vcpu *vcpu, u64 value)
{
    return value >> 32 && !vcpu_in_64_bit_mode(vcpu) ? (u32)value : value;
}

static u64 mov_source(struct vcpu *vcpu)
{
    return operand_sized(vcpu, vcpu->cpu.registers.gpr[vcpu->cpu.exit.gpr]);
}

static void finish_mov_from(struct vcpu *vcpu, u64 value)
{
    vcpu->cpu.registers.gpr[vcpu->cpu.exit.gpr] = operand_sized(vcpu, value);
    instruction_skip(vcpu);
}

FLATTEN void handle_cr3_write(struct vcpu *vcpu)
{
    if (identify_mov(vcpu, OP_MOV_TO_CR, 3))
        instruction_skip_or_fault(vcpu, cr_write_cr3(vcpu, mov_source(vcpu)));
    sampler_paging_event(&vcpu->sampler, WATCHED_CR3_LOAD);
}

void handle_cr3_read(struct vcpu *vcpu)
{
    sampler_paging_exit(&vcpu->sampler);
    vcpu_prepare_mmu(vcpu);
    if (identify_mov(vcpu, OP_MOV_FROM_CR, 3))
        finish_mov_from(vcpu, vcpu->mmu.walker.state.cr3);
}

/* CLTS, LMSW and SMSW. False if the instruction that exited is none of them. */
static bool emulate_status_word(struct vcpu *vcpu)
{
    const struct instruction *instruction = instruction_decode(vcpu);
    u64 cr0 = vcpu_paging(vcpu)->cr0;
    u16 word;

    switch (instruction ? instruction->operation : OP_NONE) {
    case OP_CLTS:
        instruction_skip_or_fault(vcpu, cr_write_cr0(vcpu, cr0 & ~CR0_TS));
        return true;
    case OP_LMSW: /* it can set PE, but not clear it */
        if (instruction_succeeded(vcpu, emul_read_source(&vcpu->emul, &word)))
            instruction_skip_or_fault(vcpu, cr_write_cr0(vcpu, (cr0 & (~CR0_STATUS_WORD | CR0_PE)) |
                                                                   (word & CR0_STATUS_WORD)));
        return true;
    case OP_SMSW:
        if (instruction_succeeded(vcpu, emul_write_destination(&vcpu->emul, cr0)))
            instruction_skip(vcpu);
        return true;
    default:
        vcpu->cpu.exit.length = 0;
        return !instruction;
    }
}

void handle_cr_write(struct vcpu *vcpu)
{
    sampler_paging_exit(&vcpu->sampler);
    if (!vcpu->cpu.exit.length && vcpu->cpu.exit.number == 0 && emulate_status_word(vcpu))
        return;
    if (!identify_mov(vcpu, OP_MOV_TO_CR, vcpu->cpu.exit.number))
        return;

    u64 value = mov_source(vcpu);

    instruction_skip_or_fault(vcpu,
                              (vcpu->cpu.exit.number ? cr_write_cr4 : cr_write_cr0)(vcpu, value));
}

/* Without decode assists the instruction says which register it reads, since QEMU, from 9.1 on,
 * reports them all as CR0. */
void handle_cr_read(struct vcpu *vcpu)
{
    unsigned number = vcpu->cpu.exit.number;

    if (!vcpu->cpu.exit.length && number == 0) {
        if (emulate_status_word(vcpu))
            return;
        number = vcpu->emul.instruction->number;
    }
    if (number == 3)
        handle_cr3_read(vcpu);
    else if (number == 8)
        handle_cr8_read(vcpu);
    else if (number == 2 && identify_mov(vcpu, OP_MOV_FROM_CR, 2))
        finish_mov_from(vcpu, vendor.read(&vcpu->cpu, FIELD_CR2));
    else if ((number == 0 || number == 4) && identify_mov(vcpu, OP_MOV_FROM_CR, number))
        finish_mov_from(vcpu, number ? vcpu_paging(vcpu)->cr4 : vcpu_paging(vcpu)->cr0);
}

void handle_cr8_write(struct vcpu *vcpu)
{
    if (!identify_mov(vcpu, OP_MOV_TO_CR, 8))
        return;

    u64 value = mov_source(vcpu);

    if (value <= CR8_MAX)
        board_set_cr8(vcpu->board, value);
    instruction_skip_or_fault(vcpu, value <= CR8_MAX);
}

void handle_cr8_read(struct vcpu *vcpu)
{
    if (identify_mov(vcpu, OP_MOV_FROM_CR, 8))
        finish_mov_from(vcpu, board_cr8(vcpu->board));
}

FLATTEN void handle_invlpg(struct vcpu *vcpu)
{
    gva_t gva = GVA(vcpu->cpu.exit.address);

    vcpu_prepare_mmu(vcpu);
    if (!vcpu->cpu.exit.length) {
        const struct instruction *instruction = instruction_recall(vcpu);

        if (!instruction || instruction->operation != OP_INVLPG)
            return;
        gva = emul_operand_address(&vcpu->emul);
    }
    if (likely(is_canonical(gva.addr)))
        mmu_invlpg(&vcpu->mmu, gva);
    instruction_skip(vcpu);
    sampler_paging_event(&vcpu->sampler, WATCHED_INVALIDATION);
}

static bool invpcid(struct vcpu *vcpu, u64 type, u64 pcid, gva_t gva)
{
    bool has_pcids = vcpu->mmu.walker.state.cr4 & CR4_PCIDE;

    if (type >= INVPCID_TYPES || pcid & ~CR3_PCID ||
        (type <= INVPCID_CONTEXT && pcid && !has_pcids) ||
        (type == INVPCID_ADDRESS && !is_canonical(gva.addr)))
        return false;
    mmu_invpcid(&vcpu->mmu, type, pcid, gva);
    return true;
}

void handle_invpcid(struct vcpu *vcpu)
{
    const struct instruction *instruction = instruction_decode(vcpu);
    u64 descriptor[2];

    if (!instruction || instruction->operation != OP_INVPCID)
        return;

    u64 type = operand_sized(vcpu, vcpu->cpu.registers.gpr[instruction->destination]);

    if (!guest_features.invpcid)
        event_raise(vcpu, VECTOR_UD, 0);
    else if (vendor.mode(&vcpu->cpu).cpl)
        event_raise(vcpu, VECTOR_GP, 0);
    else if (instruction_succeeded(vcpu, emul_read_source(&vcpu->emul, descriptor)))
        instruction_skip_or_fault(vcpu, invpcid(vcpu, type, descriptor[0], GVA(descriptor[1])));
    sampler_paging_event(&vcpu->sampler, WATCHED_INVALIDATION);
}
