/* Guest state and controls, to and from the VMCS. */
#include "host/cpu.h"
#include "host/memory.h"
#include "vmx/vmx.h"

#define EPTP_WRITE_BACK     6U
#define EPTP_LEVELS(count)  (((count)-1U) << 3)
#define EPTP_ACCESSED_DIRTY BIT(6)

static u32 bit_if(bool condition, u32 bit)
{
    return condition ? bit : 0;
}

/* With the TPR shadow, the processor reads and writes the APIC's TPR in place (SDM vol. 3,
 * "Virtualizing CR8-Based TPR Accesses"). Without it these fields do not exist, and CR8 exits. */
static void load_tpr_shadow(const struct guest_cpu *cpu, struct vmx_cpu *vmx)
{
    if (!vmx->launched)
        vmcs_write(VMCS_VIRTUAL_APIC, pointer_to_hpa(cpu->task_priority).addr & -PAGE_SIZE);
    if (!vmx->launched || vmx->tpr_threshold != cpu->cr8_window)
        vmcs_write(VMCS_TPR_THRESHOLD, vmx->tpr_threshold = cpu->cr8_window);
}

/* The windows share a word with the intercepts.
 *
 * A processor may open the NMI window in the shadow of an STI (SDM vol. 3, 26.2), where we deliver
 * no NMI, and would then exit for ever. The shadow of a MOV SS holds it shut on all of them. */
void vmx_load_windows(struct guest_cpu *cpu)
{
    unsigned intercepts = cpu->controls.intercepts;

    if (vmx_capabilities.base[PRIMARY] & PRIMARY_TPR_SHADOW)
        load_tpr_shadow(cpu, vmx_of(cpu));
    if (cpu->windows & WINDOW_NMI && cpu->blocking & BLOCKED_BY_STI)
        cpu->blocking ^= BLOCKED_BY_STI | BLOCKED_BY_MOV_SS;
    vmcs_write(VMCS_PRIMARY_CONTROLS,
               vmx_capabilities.base[PRIMARY] |
                   bit_if(intercepts & INTERCEPT_CR3_WRITE, PRIMARY_CR3_LOAD_EXITS) |
                   bit_if(intercepts & INTERCEPT_CR3_READ, PRIMARY_CR3_STORE_EXITS) |
                   bit_if(intercepts & INTERCEPT_INVLPG, PRIMARY_INVLPG_EXITS) |
                   bit_if(cpu->windows & WINDOW_INTERRUPT, PRIMARY_INTERRUPT_WINDOW) |
                   bit_if(cpu->windows & WINDOW_NMI, PRIMARY_NMI_WINDOW));
}

/* A guest that has come straight from real mode may still hold selectors whose low bits are no
 * privilege level. Without EPT it is not "unrestricted", and an entry would fail on them. */
static void tidy_selectors(const struct guest_cpu *cpu)
{
    if (cpu->registers.rflags & RFLAGS_VM)
        return;
    for (unsigned which = SEG_ES; which <= SEG_GS; which++) {
        u64 rights = vmcs_read(vmcs_nth(VMCS_GUEST_ES_RIGHTS, which));
        enum vmcs_field selector = vmcs_nth(VMCS_GUEST_ES_SELECTOR, which);
        bool conforming = (rights & TYPE_CONFORMING) == TYPE_CONFORMING;

        if (!(rights & (RIGHTS_UNUSABLE | SEGMENT_DPL)) && !conforming)
            vmcs_write(selector, vmcs_read(selector) & ~SELECTOR_RPL);
    }
}

static void load_nested_paging(struct guest_cpu *cpu)
{
    const struct controls *controls = &cpu->controls;
    struct vmx_cpu *vmx = vmx_of(cpu);

    vmcs_write(VMCS_SECONDARY_CONTROLS,
               vmx_capabilities.base[SECONDARY] |
                   bit_if(controls->nested, SECONDARY_EPT | SECONDARY_UNRESTRICTED));
    if (vmx->unrestricted && !controls->nested)
        tidy_selectors(cpu);
    vmx->unrestricted = controls->nested;
    if (!controls->nested)
        return;
    vmx->ept_pointer = controls->nested_root.addr | EPTP_WRITE_BACK |
                       EPTP_LEVELS(controls->nested_layout == NESTED_STDP ? 2 : 4) |
                       bit_if(vmx_capabilities.ept & EPT_ACCESSED_DIRTY, EPTP_ACCESSED_DIRTY);
    vmcs_write(VMCS_EPT_POINTER, vmx->ept_pointer);
    for (unsigned i = 0; i < PDPTES && paging_format(&controls->guest) == PAGING_PAE; i++)
        vmcs_write(vmcs_nth(VMCS_GUEST_PDPTE0, i), controls->guest.pdpte[i]);
}

/* Runs the counters in the guest alone. True if that needs the entry and exit controls. */
static bool load_perf_control(struct vmx_cpu *vmx, u64 value)
{
    if (value && vmx_capabilities.allowed[ON_ENTRY] & ON_ENTRY_LOAD_PERF &&
        vmx_capabilities.allowed[ON_EXIT] & ON_EXIT_LOAD_PERF) {
        vmcs_write(VMCS_GUEST_PERF_GLOBAL_CTRL, value);
        vmcs_write(VMCS_HOST_PERF_GLOBAL_CTRL, 0);
        return true;
    }
    if (value != vmx->perf_on_entry.value) {
        vmx->perf_on_entry.value = value;
        vmcs_write(VMCS_ENTRY_MSR_LOAD_COUNT, value != 0);
        vmcs_write(VMCS_EXIT_MSR_LOAD_COUNT, value != 0);
    }
    return false;
}

void vmx_load_controls(struct guest_cpu *cpu)
{
    const struct controls *controls = &cpu->controls;
    bool perf = load_perf_control(vmx_of(cpu), cpu->perf_control);

    vmcs_write(VMCS_GUEST_CR0, controls->cr0 | (vmx_capabilities.cr0_set & ~(CR0_PE | CR0_PG)));
    vmcs_write(VMCS_CR0_SHADOW, controls->guest.cr0);
    vmcs_write(VMCS_CR0_MASK, ~controls->cr0_owned);
    vmcs_write(VMCS_GUEST_CR3, controls->cr3);
    vmcs_write(VMCS_GUEST_CR4, controls->cr4 | vmx_capabilities.cr4_set);
    vmcs_write(VMCS_CR4_SHADOW, controls->guest.cr4);
    vmcs_write(VMCS_CR4_MASK, ~controls->cr4_owned);
    vmcs_write(VMCS_GUEST_EFER, controls->efer);
    vmcs_write(VMCS_EXCEPTION_BITMAP, controls->exceptions);
    vmcs_write(VMCS_EXIT_CONTROLS,
               vmx_capabilities.base[ON_EXIT] | bit_if(perf, ON_EXIT_LOAD_PERF));
    vmcs_write(VMCS_ENTRY_CONTROLS, vmx_capabilities.base[ON_ENTRY] |
                                        bit_if(perf, ON_ENTRY_LOAD_PERF) |
                                        bit_if(controls->efer & EFER_LMA, ON_ENTRY_LONG_MODE));
    load_nested_paging(cpu);
    vmx_load_windows(cpu);
}

void vmx_read_paging(struct guest_cpu *cpu, struct paging_state *state)
{
    bool has_pdptes = cpu->controls.nested && paging_format(&cpu->controls.guest) == PAGING_PAE;

    state->cr0 = vmcs_read(VMCS_GUEST_CR0);
    state->cr3 = vmcs_read(VMCS_GUEST_CR3);
    state->cr4 = vmcs_read(VMCS_GUEST_CR4);
    for (unsigned i = 0; i < PDPTES && has_pdptes; i++)
        state->pdpte[i] = vmcs_read(vmcs_nth(VMCS_GUEST_PDPTE0, i));
}

struct emul_mode vmx_mode(struct guest_cpu *cpu)
{
    (void)cpu;
    return (struct emul_mode){
        .cs_attributes = (u16)vmcs_read(vmcs_nth(VMCS_GUEST_ES_RIGHTS, SEG_CS)),
        .cpl =
            (vmcs_read(vmcs_nth(VMCS_GUEST_ES_RIGHTS, SEG_SS)) & SEGMENT_DPL) >> SEGMENT_DPL_SHIFT,
    };
}

void vmx_get_segment(struct guest_cpu *cpu, enum segment_register which, struct segment *segment)
{
    (void)cpu;
    *segment = (struct segment){.base = vmcs_read(vmcs_nth(VMCS_GUEST_ES_BASE, which)),
                                .limit = (u32)vmcs_read(vmcs_nth(VMCS_GUEST_ES_LIMIT, which))};
    if (which > SEG_TR)
        return;

    u64 rights = vmcs_read(vmcs_nth(VMCS_GUEST_ES_RIGHTS, which));

    segment->selector = (u16)vmcs_read(vmcs_nth(VMCS_GUEST_ES_SELECTOR, which));
    segment->attributes = (u16)(rights & RIGHTS_UNUSABLE ? rights & ~SEGMENT_PRESENT : rights);
}

/* An entry insists on the accessed bit, and on a CS and a TR, even where a task switch has faulted
 * before it could load them. */
static u32 access_rights(enum segment_register which, u32 attributes)
{
    if (attributes & SEGMENT_PRESENT)
        return attributes | bit_if(attributes & SEGMENT_CODE_DATA, TYPE_ACCESSED);
    if (which == SEG_CS)
        return attributes | SEGMENT_PRESENT | SEGMENT_CODE_DATA | TYPE_CODE | TYPE_ACCESSED;
    return which == SEG_TR ? SEGMENT_PRESENT | TYPE_BUSY_TSS : attributes | RIGHTS_UNUSABLE;
}

void vmx_set_segment(struct guest_cpu *cpu, enum segment_register which,
                     const struct segment *segment)
{
    (void)cpu;
    vmcs_write(vmcs_nth(VMCS_GUEST_ES_BASE, which), segment->base);
    vmcs_write(vmcs_nth(VMCS_GUEST_ES_LIMIT, which), segment->limit);
    if (which > SEG_TR)
        return;
    vmcs_write(vmcs_nth(VMCS_GUEST_ES_SELECTOR, which), segment->selector);
    vmcs_write(vmcs_nth(VMCS_GUEST_ES_RIGHTS, which), access_rights(which, segment->attributes));
}

/* CR2 and DR6 are not in the VMCS. The host changes neither, so they stay in the processor. */
u64 vmx_read(struct guest_cpu *cpu, enum guest_field field)
{
    (void)cpu;
    if (field == FIELD_CR2)
        return cpu_read_cr2();
    if (field == FIELD_DR6)
        return cpu_read_dr6();
    return vmcs_read(field == FIELD_DR7 ? VMCS_GUEST_DR7 : VMCS_TSC_OFFSET);
}

void vmx_write(struct guest_cpu *cpu, enum guest_field field, u64 value)
{
    (void)cpu;
    if (field == FIELD_CR2)
        cpu_write_cr2(value);
    else if (field == FIELD_DR6)
        cpu_write_dr6(value);
    else
        vmcs_write(field == FIELD_DR7 ? VMCS_GUEST_DR7 : VMCS_TSC_OFFSET, value);
}
