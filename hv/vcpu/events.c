/* Event delivery (SDM vol. 3, ch. 6). A vCPU holds at most one event, `vcpu->cpu.event`; all others
 * wait in the board until the guest can take them. */
#include "vcpu/events.h"

#define VECTOR_CP 21

#define CONTRIBUTORY                                                                               \
    (BIT(VECTOR_DE) | BIT(VECTOR_TS) | BIT(VECTOR_NP) | BIT(VECTOR_SS) | BIT(VECTOR_GP) |          \
     BIT(VECTOR_CP))
#define WITH_ERROR_CODE                                                                            \
    ((CONTRIBUTORY & ~BIT(VECTOR_DE)) | BIT(VECTOR_DF) | BIT(VECTOR_PF) | BIT(VECTOR_AC))
#define NOT_FAULTS                                                                                 \
    (BIT(VECTOR_DB) | BIT(VECTOR_NMI) | BIT(VECTOR_BP) | BIT(VECTOR_OF) | BIT(VECTOR_DF) |         \
     BIT(VECTOR_MC))

static bool is_exception_among(struct event event, u64 vectors)
{
    unsigned vector = event.info & EVENT_VECTOR;

    return (event.info & EVENT_TYPE) == EVENT_EXCEPTION && vector < 32 && vectors & BIT(vector);
}

bool event_is_fault(struct event event)
{
    return is_exception_among(event, ~NOT_FAULTS);
}

/* The exceptions that cannot be handled serially after `first` (SDM vol. 3, table 6-5). */
static u64 escalating_after(struct event first)
{
    if (is_exception_among(first, BIT(VECTOR_PF) | BIT(VECTOR_DF)))
        return CONTRIBUTORY | BIT(VECTOR_PF);
    return is_exception_among(first, CONTRIBUTORY) ? CONTRIBUTORY : 0;
}

void event_raise(struct vcpu *vcpu, unsigned vector, u32 error_code)
{
    if (unlikely(vcpu->cpu.event.info) && escalating_after(vcpu->cpu.event) & BIT(vector)) {
        if (is_exception_among(vcpu->cpu.event, BIT(VECTOR_DF))) {
            vcpu_crash(vcpu, "triple fault");
            return;
        }
        vector = VECTOR_DF;
        error_code = 0;
    }
    vcpu->cpu.event = (struct event){EVENT_VALID | EVENT_EXCEPTION | vector, 0};
    vcpu->cpu.blocking &= ~INTERRUPT_SHADOW;
    if (unlikely(!(vcpu->mmu.walker.state.cr0 & CR0_PE)))
        return;
    if (WITH_ERROR_CODE & BIT(vector)) {
        vcpu->cpu.event.info |= EVENT_ERROR_CODE;
        vcpu->cpu.event.error_code = error_code;
    }
    if (!(NOT_FAULTS & BIT(vector)))
        vcpu->cpu.registers.rflags |= RFLAGS_RF;
}

void event_raise_page_fault(struct vcpu *vcpu, gva_t gva, u32 error_code)
{
    vendor.write(&vcpu->cpu, FIELD_CR2, gva.addr);
    event_raise(vcpu, VECTOR_PF, error_code);
}

void event_raise_debug(struct vcpu *vcpu, u64 dr6_bits)
{
    if (dr6_bits)
        vendor.write(&vcpu->cpu, FIELD_DR6,
                     (vendor.read(&vcpu->cpu, FIELD_DR6) & ~DR6_BREAKPOINTS) | dr6_bits);
    vendor.write(&vcpu->cpu, FIELD_DR7, vendor.read(&vcpu->cpu, FIELD_DR7) & ~DR7_GENERAL_DETECT);
    event_raise(vcpu, VECTOR_DB, 0);
}

static bool takes_nmi(const struct vcpu *vcpu)
{
    return !vcpu->cpu.event.info && !(vcpu->cpu.blocking & (BLOCKED_BY_NMI | INTERRUPT_SHADOW));
}

static bool takes_interrupt(const struct vcpu *vcpu)
{
    return !vcpu->cpu.event.info && !(vcpu->cpu.blocking & INTERRUPT_SHADOW) &&
           vcpu->cpu.registers.rflags & RFLAGS_IF;
}

bool event_wakes(const struct vcpu *vcpu, unsigned signals)
{
    return vcpu->cpu.event.info || signals & BOARD_UNHALT ||
           (signals & BOARD_NMI && takes_nmi(vcpu)) ||
           (signals & BOARD_INTERRUPT && takes_interrupt(vcpu));
}

void event_offer(struct vcpu *vcpu, unsigned signals)
{
    unsigned windows = 0;

    if (signals & BOARD_NMI) {
        if (!takes_nmi(vcpu))
            windows |= WINDOW_NMI;
        else if (board_take_nmi(vcpu->board))
            vcpu->cpu.event = (struct event){EVENT_VALID | EVENT_NMI | VECTOR_NMI, 0};
    }
    if (signals & BOARD_INTERRUPT && takes_interrupt(vcpu)) {
        int vector = board_take_interrupt(vcpu->board);

        if (vector >= 0)
            vcpu->cpu.event = (struct event){EVENT_VALID | EVENT_INTERRUPT | (u32)vector, 0};
        signals = board_pending(vcpu->board);
    }
    if (signals & BOARD_INTERRUPT)
        windows |= WINDOW_INTERRUPT;
    if (board_take_priority(vcpu->board) || windows != vcpu->cpu.windows) {
        vcpu->cpu.windows = windows;
        vcpu->cpu.cr8_window = vcpu->board->held_class;
        vendor.load_windows(&vcpu->cpu);
    }
}
