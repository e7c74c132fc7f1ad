// Runs a processor, reads its paging state for the model, and follows it into and out of guests.
#include "processor.h"

#include "cpu/svm.h"

namespace lab
{
namespace
{

// Time is put on the clock between traces, so a long stall ends the trace.
constexpr uint64_t LONGEST_UNPAID_STALL = 1000;
constexpr unsigned UNMODELLED_PAUSE_CYCLES = 100;
constexpr uint64_t PAE_ROOT = 0xffffffe0;
constexpr uint64_t EPTP_DIRTY_BITS = 1 << 6;
constexpr unsigned EPTP_TWO_LEVELS = 1;

uint64_t table_address(uint64_t pointer)
{
    return pointer & low_bits(52) & ~low_bits(PAGE_SHIFT);
}

Costs costs_of(const System *system)
{
    Costs unmodelled{};

    unmodelled.pause = UNMODELLED_PAUSE_CYCLES;
    return system ? system->profile.costs : unmodelled;
}

Paging paging_of(BX_CPU_C &cpu)
{
    if (!cpu.cr0.get_PG())
        return Paging::NONE;
    if (cpu.long_mode())
        return Paging::LONG;
    return cpu.cr4.get_PAE() ? Paging::PAE : Paging::LEGACY;
}

} // namespace

Processor::Processor(BX_CPU_C &emulated, System *system) : cpu(emulated), costs(costs_of(system))
{
    if (!system)
        return;

    const auto recall_data = [this](uint64_t linear) {
        cpu.DTLB.get_entry_of(linear)->invalidate();
        cpu.invalidate_stack_cache();
    };
    const auto recall_code = [this](uint64_t linear) {
        cpu.ITLB.get_entry_of(linear)->invalidate();
        cpu.iCache.breakLinks(); // linked traces skip the instruction TLB
    };
    core = std::make_unique<Core>(*system, cpu.which_cpu(), recall_data, recall_code);

    const Cache &l1 = core->first_level_cache();
    lab_ports[cpu.which_cpu()] = {l1.lines.data(), l1.set_mask, l1.ways, false, 0};
}

bool Processor::step()
{
    if (cpu.async_event && cpu.handleAsyncEvent())
        return false;
    follow_privilege();

    bxInstruction_c *first = cpu.getICacheEntry()->i;
    cpu.gen_reg[BX_64BIT_REG_RIP].rrx += first->ilen();
    (cpu.*first->execute1)(first);
    if (cpu.async_event) {
        cpu.async_event &= ~BX_ASYNC_EVENT_STOP_TRACE;
        if (core && cpu.activity_state != BX_CPU_C::BX_ACTIVITY_STATE_ACTIVE)
            core->halt();
    }
    return true;
}

void Processor::recover()
{
    cpu.icount++;
    faults++;
    cpu.prev_rip = cpu.gen_reg[BX_64BIT_REG_RIP].rrx;
    cpu.speculative_rsp = false;
    intercept.reset();
}

// Traces are never linked across a change of privilege level.
void Processor::follow_privilege()
{
    if (cpu.user_pl != user && core) {
        user = cpu.user_pl;
        current_core().set_user(user);
    }
}

uint64_t Processor::take_cycles()
{
    const uint64_t stalls = core ? core->stalled_cycles() : own_stalls;
    const uint64_t cycles = cpu.icount - cpu.icount_last_sync + stalls - stalls_taken;

    cpu.icount_last_sync = cpu.icount;
    stalls_taken = stalls;
    return cycles;
}

void Processor::stall(unsigned cycles)
{
    if (core)
        core->stall(cycles);
    else
        own_stalls += cycles;
    limit_stall();
}

void Processor::limit_stall()
{
    if ((core ? core->stalled_cycles() : own_stalls) - stalls_taken > LONGEST_UNPAID_STALL)
        cpu.async_event |= BX_ASYNC_EVENT_STOP_TRACE;
}

Core &Processor::current_core()
{
    core->set_progress(cpu.icount - faults - lab_ports[cpu.which_cpu()].repeats, cpu.icount);
    return *core;
}

const Context &Processor::context()
{
    state.paging = paging_of(cpu);
    state.root = state.paging == Paging::PAE ? cpu.cr3 & PAE_ROOT : table_address(cpu.cr3);
    state.pcid = cpu.cr4.get_PCIDE() ? cpu.cr3 & low_bits(PAGE_SHIFT) : 0;
    state.large_legacy_pages = cpu.cr4.get_PSE();
    state.global_pages = cpu.cr4.get_PGE();
    state.no_execute = cpu.efer.get_NXE();
    state.write_protect = cpu.cr0.get_WP();
    state.smep = cpu.cr4.get_SMEP();
    state.smap = cpu.cr4.get_SMAP() && !cpu.get_AC();
    if (state.paging == Paging::PAE)
        std::copy_n(cpu.PDPTR_CACHE.entry, state.pdptes.size(), state.pdptes.begin());
    return state;
}

void Processor::read_guest_controls()
{
    if (cpu.in_svm_guest) {
        state.asid = peek(cpu.vmcbptr + SVM_CONTROL32_GUEST_ASID);
        if (cpu.vmcb->ctrls.nested_paging) {
            state.nesting = Nesting::NPT;
            state.nested_root = table_address(cpu.vmcb->ctrls.ncr3);
        }
        return;
    }
    state.asid = cpu.vmcs.vmexec_ctrls2.VPID_ENABLE() ? cpu.vmcs.vpid : 0;
    if (cpu.vmcs.vmexec_ctrls2.EPT_ENABLE()) {
        const uint64_t pointer = cpu.vmcs.eptptr;

        state.nesting = (pointer >> 3 & 7) == EPTP_TWO_LEVELS ? Nesting::STDP : Nesting::EPT;
        state.nested_root = table_address(pointer);
        state.ept_dirty_bits = pointer & EPTP_DIRTY_BITS;
    }
}

// Until the first entry there is no translation that a hypervisor's store could make stale.
void Processor::watch_stores(bool watch)
{
    static bool started;

    if (!std::exchange(started, true))
        for (const auto &other : processors)
            lab_ports[other->cpu.which_cpu()].watch_stores = true;
    lab_ports[cpu.which_cpu()].watch_stores = watch;
}

// Bochs works the masks out before it counts itself in the guest, so a guest entered with
// RFLAGS.IF clear would hold off the host's interrupts. On real processors it cannot.
void Processor::mask_interrupts_for_guest()
{
    cpu.handleInterruptMaskChange();
    if (cpu.in_svm_guest && cpu.vmcb->ctrls.v_intr_masking &&
        (cpu.vmcb->host_state.eflags & EFlagsIFMask))
        cpu.unmask_event(BX_EVENT_PENDING_INTR | BX_EVENT_PENDING_LAPIC_INTR);
}

void Processor::guest_entered()
{
    read_guest_controls();
    if (cpu.in_svm_guest) {
        const uint8_t control = peek(cpu.vmcbptr + SVM_CONTROL32_GUEST_ASID) >> 32;

        if (const auto scope = scope_of_tlb_control(control, state.asid))
            core->flush(*scope);
    } else if (!state.asid) {
        core->flush(scope_of_address_space(0));
    }
    current_core().enter_guest(context(), cpu.gen_reg[BX_64BIT_REG_RIP].rrx);
    if (cpu.in_vmx_guest && cpu.vmcs.vmentry_ctrls.LOAD_PERF_GLOBAL_CTRL_MSR())
        core->pmu().write_msr(Pmu::MSR_GLOBAL_CONTROL,
                              cpu.VMread64(VMCS_64BIT_GUEST_IA32_PERF_GLOBAL_CTRL));
    watch_stores(false);
}

void Processor::guest_exiting()
{
    if (!core->in_guest()) // a failed entry
        return;
    current_core().exit_guest(context(), intercept);
    user = false;
    if (cpu.in_vmx_guest && cpu.vmcs.vmexit_ctrls1.LOAD_PERF_GLOBAL_CTRL_MSR())
        core->pmu().write_msr(Pmu::MSR_GLOBAL_CONTROL,
                              cpu.VMread64(VMCS_64BIT_HOST_IA32_PERF_GLOBAL_CTRL));
    if (!state.asid)
        core->flush(scope_of_address_space(0));
    state = {};
    watch_stores(true);
}

void Processor::reset()
{
    if (core->in_guest())
        current_core().exit_guest(state, std::nullopt);
    core->flush({});
    state = {};
}

} // namespace lab
