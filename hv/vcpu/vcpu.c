/* A vCPU's life: its memory, its first state, and its state after INIT (SDM vol. 3, table 9-1). */
#include "host/cpu.h"
#include "host/isolation.h"
#include "vcpu/fpu.h"
#include "vcpu/instruction.h"

#define REAL_MODE_LIMIT 0xffffU
#define REAL_MODE_CODE  (SEGMENT_PRESENT | SEGMENT_CODE_DATA | 0xbU)
#define REAL_MODE_DATA  (SEGMENT_PRESENT | SEGMENT_CODE_DATA | 0x3U)
#define RESET_LDT       (SEGMENT_PRESENT | 0x2U)
#define RESET_TSS       (SEGMENT_PRESENT | 0xbU)

static void load_state(struct vcpu *vcpu, const struct entry_state *entry)
{
    vcpu->cpu.registers = entry->registers;
    vcpu->cpu.event = (struct event){0};
    vcpu->cpu.blocking = 0;
    vcpu->execution.next = TURN_ENTER;
    for (unsigned i = 0; i < SEGMENT_REGISTERS; i++)
        vendor.set_segment(&vcpu->cpu, i, &entry->segments[i]);
    cpu_write_dr0(0);
    cpu_write_dr1(0);
    cpu_write_dr2(0);
    cpu_write_dr3(0);
    vendor.write(&vcpu->cpu, FIELD_DR6, DR6_RESET);
    vendor.write(&vcpu->cpu, FIELD_DR7, DR7_RESET);
    vendor.write(&vcpu->cpu, FIELD_CR2, 0);
}

static struct entry_state real_mode_state(u8 page)
{
    struct entry_state entry = {
        .registers = {.gpr[RDX] = guest_features.signature, .rflags = RFLAGS_FIXED},
        .cr0 = CR0_ET | CR0_CD | CR0_NW,
    };

    for (unsigned i = 0; i < SEGMENT_REGISTERS; i++)
        entry.segments[i] =
            (struct segment){0, REAL_MODE_LIMIT, 0, i <= SEG_GS ? REAL_MODE_DATA : 0};
    entry.segments[SEG_CS] =
        (struct segment){page * PAGE_SIZE, REAL_MODE_LIMIT, page << 8, REAL_MODE_CODE};
    entry.segments[SEG_LDTR].attributes = RESET_LDT;
    entry.segments[SEG_TR].attributes = RESET_TSS;
    return entry;
}

void vcpu_reset(struct vcpu *vcpu, u8 vector)
{
    struct entry_state entry = real_mode_state(vector);

    vcpu_paging(vcpu);
    load_state(vcpu, &entry);
    mmu_set_state(&vcpu->mmu, &(struct paging_state){.cr0 = entry.cr0});
    vcpu_load_controls(vcpu);
}

bool vcpu_create(struct vcpu_group *group, unsigned index, unsigned core, struct mmu *mmu,
                 struct error *error)
{
    struct vcpu *vcpu = group->vcpus[index] =
        memory_alloc(sizeof(*vcpu), PAGE_SIZE, MEMORY_ANYWHERE);

    if (!vcpu)
        return fail(error, "no_memory", "no memory is left for vCPU %u; lower `memory`", index);
    vcpu->group = group;
    vcpu->index = index;
    vcpu->core = core;
    vcpu->cpu.mmu = &vcpu->mmu;
    vcpu_request(vcpu, VCPU_PAUSED);
    group->quiesce.members[index] =
        (struct quiesce_member){.owner = vcpu, .core = core, .requests = &vcpu->shared.requests};
    group->quiesce.count = group->count = index + 1;
    return mmu_add_cpu(mmu, &vcpu->mmu, index, core, error) &&
           emul_create(&vcpu->emul, &instruction_ops, &vcpu->cpu.registers, &vcpu->mmu, error);
}

void vcpu_destroy(struct vcpu *vcpu)
{
    emul_destroy(&vcpu->emul);
    memory_free(vcpu, sizeof(*vcpu));
}

bool vcpu_begin(struct vcpu *vcpu, struct error *error)
{
    const struct vcpu_group *group = vcpu->group;
    struct entry_state entry = vcpu->index ? real_mode_state(0) : group->entry;

    isolation_begin_vcpu();
    fpu_reset();
    vcpu_open_counters(vcpu);
    msr_reset(vcpu);
    if (!vendor.create(&vcpu->cpu, error)) {
        vcpu_close_counters(vcpu);
        return false;
    }
    load_state(vcpu, &entry);
    vcpu_shift_tsc(vcpu, -group->first_tsc);
    vcpu->board = board_start_cpu(group->board, vcpu->index, vcpu);
    vcpu->cpu.task_priority = &vcpu->board->task_priority;
    vcpu_attach(vcpu, (struct paging_state){.cr0 = entry.cr0});
    execution_measure(vcpu);
    vcpu_schedule_merges(vcpu);
    if (vcpu->index)
        vcpu_request(vcpu, VCPU_AWAITS_STARTUP);
    return true;
}

void vcpu_finish(struct vcpu *vcpu)
{
    timer_cancel(&vcpu->catch_up);
    timer_cancel(&vcpu->merge);
    timer_cancel(&vcpu->execution.steps.recall);
    sampler_cpu_detach(&vcpu->sampler);
    vcpu_close_counters(vcpu);
    board_stop_cpu(vcpu->board);
    translator_destroy(&vcpu->execution.translator);
    vendor.destroy(&vcpu->cpu);
}

void vcpu_shift_tsc(struct vcpu *vcpu, u64 ticks)
{
    vcpu->tsc_offset += ticks;
    vendor.write(&vcpu->cpu, FIELD_TSC_OFFSET, vcpu->tsc_offset);
}

bool vcpu_in_64_bit_mode(struct vcpu *vcpu)
{
    return vcpu->mmu.walker.state.efer & EFER_LMA &&
           vendor.mode(&vcpu->cpu).cs_attributes & SEGMENT_LONG;
}
