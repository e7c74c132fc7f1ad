/* Part of a vCPU's state is in its processor, so each takes its own snapshot as it quiesces. */
#include "inspect.h"

#include "fpu.h"
#include "lib/format.h"

struct question {
    unsigned vcpu;
    gva_t gva;
    void *answer;
};

static const char *activity(const struct vcpu *vcpu)
{
    unsigned requests = atomic_load(&vcpu->requests);

    if (requests & VCPU_AWAITS_STARTUP)
        return "waiting for SIPI";
    return requests & VCPU_HALTED ? "halted" : "running";
}

void inspect_vcpu(struct vcpu *vcpu, struct vcpu_snapshot *snapshot)
{
    const struct paging_state *paging = vcpu_paging(vcpu);

    *snapshot = (struct vcpu_snapshot){
        .activity = activity(vcpu),
        .core = vcpu->core,
        .cpl = vendor.mode(vcpu).cpl,
        .registers = vcpu->registers,
        .cr0 = paging->cr0,
        .cr2 = vendor.read(vcpu, FIELD_CR2),
        .cr3 = paging->cr3,
        .cr4 = paging->cr4,
        .cr8 = board_cr8(vcpu->board),
        .efer = paging->efer,
        .xcr0 = fpu_read_xcr0(),
        .dr6 = vendor.read(vcpu, FIELD_DR6),
        .dr7 = vendor.read(vcpu, FIELD_DR7),
        .interrupt_shadow = vcpu->blocking & INTERRUPT_SHADOW,
        .nmi_blocked = vcpu->blocking & BLOCKED_BY_NMI,
        .event = vcpu->event,
        .exit_count = MIN(vcpu->exits, EXIT_HISTORY),
    };
    for (unsigned i = 0; i < SEGMENT_REGISTERS; i++)
        vendor.get_segment(vcpu, i, &snapshot->segments[i]);
    for (unsigned i = 0; i < snapshot->exit_count; i++)
        snapshot->exits[i] = vcpu->history[(vcpu->exits - snapshot->exit_count + i) % EXIT_HISTORY];
}

void inspect_describe(struct vcpu *vcpu, char *text, size_t size)
{
    struct vcpu_snapshot state;
    const u64 *gpr = state.registers.gpr;

    inspect_vcpu(vcpu, &state);
    format(text, size,
           "vCPU %u at %04x:%016lx, CPL %u, %s paging\n"
           "rax %016lx rbx %016lx rcx %016lx rdx %016lx\n"
           "rsi %016lx rdi %016lx rbp %016lx rsp %016lx\n"
           "cr0 %016lx cr2 %016lx cr3 %016lx cr4 %016lx\n"
           "efer %lx rflags %lx",
           vcpu->index, state.segments[SEG_CS].selector, state.registers.rip, state.cpl,
           paging_mode_name(vcpu->vm->mmu.mode), gpr[RAX], gpr[RBX], gpr[RCX], gpr[RDX], gpr[RSI],
           gpr[RDI], gpr[RBP], gpr[RSP], state.cr0, state.cr2, state.cr3, state.cr4, state.efer,
           state.registers.rflags);
}

static void answer_dump(void *member, void *argument)
{
    struct vcpu *vcpu = member;
    struct vm_dump *dump = argument;

    inspect_vcpu(vcpu, &dump->vcpus[vcpu->index]);
}

void inspect_vm(struct vm *vm, struct vm_dump *dump)
{
    static const struct quiesce_plan plan = {.arrive = answer_dump};
    const struct stats *stats = &vm->stats;

    quiesce_run(&vm->quiesce, &plan, dump);
    dump->mode = vm->mode;
    dump->crash = NULL;
    dump->cpus = vm->config->cpus;
    dump->switch_count = MIN(stats->history_count, SWITCH_HISTORY);
    for (unsigned i = 0; i < dump->switch_count; i++)
        dump->switches[i] =
            stats->history[(stats->history_count - dump->switch_count + i) % SWITCH_HISTORY];
}

static void answer_registers(void *member, void *argument)
{
    struct vcpu *vcpu = member;
    const struct question *question = argument;

    if (vcpu->index == question->vcpu)
        inspect_vcpu(vcpu, question->answer);
}

void inspect_registers(struct vm *vm, unsigned vcpu, struct vcpu_snapshot *snapshot)
{
    static const struct quiesce_plan plan = {.arrive = answer_registers};

    quiesce_run(&vm->quiesce, &plan, &(struct question){vcpu, .answer = snapshot});
}

static void answer_translation(void *member, void *argument)
{
    struct vcpu *vcpu = member;
    const struct question *question = argument;
    struct vm_translation *answer = question->answer;
    const struct mmu *mmu = &vcpu->vm->mmu;

    if (vcpu->index != question->vcpu)
        return;
    *answer = (struct vm_translation){mmu->mode, .format = paging_format(vcpu_paging(vcpu))};
    answer->result = walk_guest(&vcpu->mmu.walker, question->gva, ACCESS_PEEK | ACCESS_SMAP_EXEMPT,
                                &answer->guest);
    if (vcpu->controls.shadowed)
        answer->shadow_count = mmu_shadow_walk(&vcpu->mmu, question->gva, answer->shadow);
    if (answer->result != WALK_OK)
        return;

    void *host = guest_map_pointer(&mmu->map, answer->guest.gpa);

    answer->is_ram = host;
    answer->hpa = pointer_to_hpa(host);
    if (mmu->nested.root)
        answer->nested_count = nested_walk(&mmu->nested, answer->guest.gpa, answer->nested);
}

void inspect_translation(struct vm *vm, unsigned vcpu, gva_t gva, struct vm_translation *result)
{
    static const struct quiesce_plan plan = {.arrive = answer_translation};

    quiesce_run(&vm->quiesce, &plan, &(struct question){vcpu, gva, result});
}
