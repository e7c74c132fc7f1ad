/* A failed entry says only which group of checks failed, so this repeats those that our state could
 * break (SDM vol. 3, 27.2 and 27.3) to name the field or rule. */
#include "lib/format.h"
#include "vendor/entry_failure.h"
#include "vmx/vmx.h"

#define EFER_KNOWN      (EFER_SCE | EFER_LME | EFER_LMA | EFER_NXE)
#define RFLAGS_RESERVED (BITS(63, 22) | BIT(15) | BIT(5) | BIT(3))
#define VM86_RIGHTS     0xf3U
#define TYPE_LDT        0x2U
#define TYPE_WRITABLE   0x2U /* of data; readable, of code */
#define TYPE_32_BIT_TSS 0x8U

#define ERROR_BAD_CONTROLS   7
#define ERROR_BAD_HOST_STATE 8
#define FAILED_ON_PDPTES     2 /* the exit qualification */

static bool in_long_mode(void)
{
    return vmcs_read(VMCS_ENTRY_CONTROLS) & ON_ENTRY_LONG_MODE;
}

static bool is_unrestricted(void)
{
    return vmcs_read(VMCS_SECONDARY_CONTROLS) & SECONDARY_UNRESTRICTED;
}

static const char *broken_register_rule(void)
{
    const struct vmx_capabilities *has = &vmx_capabilities;
    u64 cr0 = vmcs_read(VMCS_GUEST_CR0), cr4 = vmcs_read(VMCS_GUEST_CR4);
    u64 efer = vmcs_read(VMCS_GUEST_EFER), rflags = vmcs_read(VMCS_GUEST_RFLAGS);
    u64 cr0_set = has->cr0_set & ~(is_unrestricted() ? CR0_PE | CR0_PG : 0);
    bool long_mode = in_long_mode();
    bool wide = long_mode && vmcs_read(vmcs_nth(VMCS_GUEST_ES_RIGHTS, SEG_CS)) & SEGMENT_LONG;
    const struct entry_rule rules[] = {
        {cr0_set & ~cr0 || cr0 & ~has->cr0_allowed,
         "CR0 has a bit that VMX operation fixes otherwise"},
        {has->cr4_set & ~cr4 || cr4 & ~has->cr4_allowed,
         "CR4 has a bit that VMX operation fixes otherwise"},
        {cr0 & CR0_PG && !(cr0 & CR0_PE), "CR0.PG is set without CR0.PE"},
        {long_mode && !(cr0 & CR0_PG && cr4 & CR4_PAE),
         "long mode is active without CR0.PG and CR4.PAE"},
        {!long_mode && cr4 & CR4_PCIDE, "CR4.PCIDE is set outside long mode"},
        {vmcs_read(VMCS_GUEST_CR3) >> 52, "CR3 has a reserved bit set"},
        {vmcs_read(VMCS_GUEST_DR7) >> 32, "DR7 has a bit above 31 set"},
        {efer & ~EFER_KNOWN, "EFER has a reserved bit set"},
        {!(efer & EFER_LMA) == long_mode || (cr0 & CR0_PG && !(efer & EFER_LME) == long_mode),
         "EFER.LMA or EFER.LME disagrees with the entry controls"},
        {!wide && vmcs_read(VMCS_GUEST_RIP) >> 32, "RIP is above 4 GiB outside 64-bit mode"},
        {rflags & RFLAGS_RESERVED || !(rflags & RFLAGS_FIXED), "RFLAGS has a wrong reserved bit"},
        {rflags & RFLAGS_VM && (long_mode || !(cr0 & CR0_PE)),
         "RFLAGS.VM is set outside legacy protected mode"},
    };

    return FIRST_BROKEN(rules);
}

static const char *broken_event_rule(const struct guest_cpu *cpu)
{
    u64 event = vmcs_read(VMCS_ENTRY_EVENT), rflags = vmcs_read(VMCS_GUEST_RFLAGS);
    u64 blocking = vmcs_read(VMCS_GUEST_INTERRUPTIBILITY), shadow = blocking & INTERRUPT_SHADOW;
    u64 kind = event & (EVENT_VALID | EVENT_TYPE);
    const struct entry_rule rules[] = {
        {shadow == INTERRUPT_SHADOW, "the guest is blocked by both STI and MOV SS"},
        {blocking & BLOCKED_BY_STI && !(rflags & RFLAGS_IF),
         "the guest is blocked by STI with RFLAGS.IF clear"},
        {kind == (EVENT_VALID | EVENT_INTERRUPT) && (shadow || !(rflags & RFLAGS_IF)),
         "an interrupt is injected while the guest blocks them"},
        {kind == (EVENT_VALID | EVENT_NMI) && blocking,
         "an NMI is injected while the guest blocks them"},
        {event & EVENT_VALID && event & EVENT_ERROR_CODE && !(vmcs_read(VMCS_GUEST_CR0) & CR0_PE),
         "an error code is injected in real mode"},
        {shadow && !(rflags & RFLAGS_TF) != !(vmcs_read(VMCS_GUEST_PENDING_DEBUG) & PENDING_STEP),
         "in an interrupt shadow, the pending single step disagrees with RFLAGS.TF"},
        {vmx_of(cpu)->tpr_threshold > *cpu->task_priority >> 4U, "the TPR threshold is above CR8"},
    };

    return FIRST_BROKEN(rules);
}

static unsigned dpl_of(const struct segment *segment)
{
    return (segment->attributes & SEGMENT_DPL) >> SEGMENT_DPL_SHIFT;
}

static bool type_suits(enum segment_register which, unsigned attributes)
{
    unsigned type = attributes & SEGMENT_TYPE;

    if (!(attributes & SEGMENT_CODE_DATA) != (which >= SEG_LDTR))
        return false;
    if (which == SEG_LDTR)
        return type == TYPE_LDT;
    if (which == SEG_TR)
        return (in_long_mode() ? type : type | TYPE_32_BIT_TSS) == TYPE_BUSY_TSS;
    if (which == SEG_CS)
        return type & TYPE_CODE || (is_unrestricted() && type == (TYPE_WRITABLE | TYPE_ACCESSED));
    if (which == SEG_SS)
        return (type & (TYPE_CODE | TYPE_WRITABLE)) == TYPE_WRITABLE;
    return (type & (TYPE_CODE | TYPE_WRITABLE)) != TYPE_CODE;
}

static const char *broken_segment_rule(const struct segment *all, enum segment_register which)
{
    const struct segment *segment = &all[which];
    unsigned attributes = segment->attributes, rpl = segment->selector & SELECTOR_RPL;
    unsigned dpl = dpl_of(segment), cpl = dpl_of(&all[SEG_SS]);
    bool present = attributes & SEGMENT_PRESENT, strict = !is_unrestricted();
    bool conforming = (attributes & TYPE_CONFORMING) == TYPE_CONFORMING;

    if (which <= SEG_GS && vmcs_read(VMCS_GUEST_RFLAGS) & RFLAGS_VM)
        return segment->base == (u64)segment->selector << 4 && segment->limit == UINT16_MAX &&
                       attributes == VM86_RIGHTS
                   ? NULL
                   : "it is not a virtual-8086 segment";

    const struct entry_rule rules[] = {
        {!present && (which == SEG_CS || which == SEG_TR), "it is not present"},
        {present && !type_suits(which, attributes), "its type does not suit it"},
        {present && which <= SEG_GS && !(attributes & TYPE_ACCESSED), "it is not marked accessed"},
        {present &&
             (attributes & SEGMENT_GRANULAR ? ~segment->limit % PAGE_SIZE : segment->limit >> 20),
         "its limit disagrees with its granularity"},
        {which == SEG_CS && (conforming ? dpl > cpl : dpl != cpl),
         "its DPL does not suit that of SS"},
        {which == SEG_CS && in_long_mode() && attributes & SEGMENT_LONG && attributes & SEGMENT_BIG,
         "it has both L and D set"},
        {which == SEG_SS && strict && (rpl != dpl || rpl != (all[SEG_CS].selector & SELECTOR_RPL)),
         "its RPL differs from its DPL or from the RPL of CS"},
        {which <= SEG_GS && present && strict && !conforming && dpl < rpl,
         "its DPL is below its RPL"},
    };

    return FIRST_BROKEN(rules);
}

static size_t name_the_fault(const struct guest_cpu *cpu, const struct segment *segments,
                             char *text, size_t size)
{
    const struct vmx_cpu *vmx = vmx_of(cpu);
    u64 error = vmx->refused ? vmcs_read(VMCS_INSTRUCTION_ERROR) : 0;
    const char *rule = broken_register_rule();

    for (unsigned word = 0; word < CONTROL_WORDS; word++) {
        u64 unknown = vmcs_read(vmx_controls[word].field) & ~vmx_capabilities.allowed[word];

        if (unknown)
            return format(text, size, "the processor lacks the %s controls 0x%lx",
                          vmx_controls[word].name, unknown);
    }
    if (rule || (rule = broken_event_rule(cpu)))
        return format(text, size, "%s", rule);
    for (unsigned which = SEG_ES; which <= SEG_TR; which++)
        if ((rule = broken_segment_rule(segments, which)))
            return format(text, size, "segment %s is invalid: %s", segment_name(which), rule);
    if (vmx->refused)
        return format(text, size, "VM-instruction error %lu%s", error,
                      error == ERROR_BAD_CONTROLS     ? ": a control field is invalid"
                      : error == ERROR_BAD_HOST_STATE ? ": a host-state field is invalid"
                                                      : "");
    if ((u16)vmcs_read(VMCS_EXIT_REASON) == VMX_EXIT_BAD_MSR_LOAD)
        return format(text, size, "IA32_PERF_GLOBAL_CTRL could not be loaded");
    return format(text, size,
                  vmcs_read(VMCS_EXIT_QUALIFICATION) == FAILED_ON_PDPTES
                      ? "a PDPTE has a reserved bit set"
                      : "the guest's state breaks none of the rules that are checked here");
}

void vmx_explain_failure(struct guest_cpu *cpu, char *text, size_t size)
{
    static const struct {
        enum vmcs_field field;
        const char *name;
    } shown[] = {
        {VMCS_EXCEPTION_BITMAP, "exceptions"},
        {VMCS_EPT_POINTER, "eptp"},
        {VMCS_ENTRY_EVENT, "event"},
        {VMCS_GUEST_INTERRUPTIBILITY, "blocking"},
        {VMCS_GUEST_PENDING_DEBUG, "pending-debug"},
        {VMCS_GUEST_CR0, "cr0"},
        {VMCS_GUEST_CR3, "cr3"},
        {VMCS_GUEST_CR4, "cr4"},
        {VMCS_GUEST_EFER, "efer"},
        {VMCS_GUEST_DR7, "dr7"},
        {VMCS_GUEST_RIP, "rip"},
        {VMCS_GUEST_RFLAGS, "rflags"},
    };
    struct segment segments[SEGMENT_REGISTERS];

    for (unsigned which = 0; which < SEGMENT_REGISTERS; which++)
        vmx_get_segment(cpu, which, &segments[which]);

    size_t length = name_the_fault(cpu, segments, text, size);

    length += format(text + length, size - length, "\nVMCS: controls");
    for (unsigned word = 0; word < CONTROL_WORDS; word++)
        length += format(text + length, size - length, " %lx", vmcs_read(vmx_controls[word].field));
    for (unsigned i = 0; i < COUNT_OF(shown); i++)
        length += format(text + length, size - length, "%s%s %lx", i % 6 == 2 ? "\n" : ", ",
                         shown[i].name, vmcs_read(shown[i].field));
    entry_describe_segments(segments, text + length, size - length);
}
