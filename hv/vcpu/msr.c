/* MSR policy. An MSR is passed through, belongs to the board or the counters, is in the table
 * below, or faults. */
#include "vcpu/msr.h"

#include "host/speculation.h"
#include "vcpu/counters.h"
#include "vcpu/cpuid.h"
#include "vcpu/cr.h"

#define MSR_PLATFORM_ID       0x17U
#define MSR_SMI_COUNT         0x34U
#define MSR_MICROCODE         0x8bU
#define MSR_PLATFORM_INFO     0xceU
#define MSR_MTRR_CAPABILITIES 0xfeU
#define MSR_MISC_FEATURES     0x140U
#define MSR_SYSENTER_CS       0x174U
#define MSR_SYSENTER_ESP      0x175U
#define MSR_SYSENTER_EIP      0x176U
#define MSR_MCG_CAPABILITIES  0x179U
#define MSR_MCG_STATUS        0x17aU
#define MSR_MISC_ENABLE       0x1a0U
#define MSR_DEBUG_CONTROL     0x1d9U
#define MSR_MTRR_VARIABLE     0x200U
#define MSR_MTRR_FIXED_64K    0x250U
#define MSR_MTRR_FIXED_16K    0x258U
#define MSR_MTRR_FIXED_4K     0x268U
#define MSR_MTRR_DEFAULT      0x2ffU
#define MSR_POLL_CONTROL      0x4b564d05U
#define MSR_CSTAR             0xc0000083U
#define MSR_FS_BASE           0xc0000100U
#define MSR_GS_BASE           0xc0000101U
#define MSR_AMD_SYSTEM_CONFIG 0xc0010010U
#define MSR_AMD_HARDWARE      0xc0010015U
#define MSR_AMD_NORTHBRIDGE   0xc001001fU
#define MSR_AMD_INT_PENDING   0xc0010055U
#define MSR_AMD_MMIO_CONFIG   0xc0010058U
#define MSR_AMD_SMM_RANGE     0xc0010112U
#define MSR_AMD_TUNING        0xc0011021U /* the units' configuration, for errata */

#define FEATURE_CONTROL_LOCKED BIT(0)
#define MISC_ENABLE_RESET      (BIT(0) | BITS(12, 11)) /* fast strings; no branch or event store */
#define MISC_ENABLE_COUNTERS   BIT(7)
#define MTRR_CAPABILITIES      (BIT(10) | BIT(8) | MTRR_VARIABLE_RANGES)
#define MTRR_DEFAULT_RESET     (BIT(11) | 6) /* enabled, write-back */
#define MTRR_DEFAULT_BITS      (BITS(11, 10) | BITS(7, 0))
#define MTRR_TYPES             (BITS(1, 0) | BITS(6, 4))
#define PAT_TYPES              (MTRR_TYPES | BIT(7))
#define POLL_CONTROL_RESET     BIT(0) /* the host may poll at a HLT; Penumbra never does */
#define AMD_TSC_AT_FULL_RATE   BIT(24)

static bool types_valid(u64 value, unsigned bytes, u64 types)
{
    for (unsigned i = 0; i < bytes; i++, value >>= 8)
        if ((u8)value > 7 || !(types & BIT((u8)value)))
            return false;
    return true;
}

static bool check_pat(u32 msr, u64 value)
{
    (void)msr;
    return types_valid(value, 8, PAT_TYPES);
}

static bool check_mtrr(u32 msr, u64 value)
{
    u64 address = BITS(guest_features.paging.address_bits - 1, PAGE_SHIFT);

    if (msr == MSR_MTRR_DEFAULT)
        return !(value & ~MTRR_DEFAULT_BITS) && types_valid(value, 1, MTRR_TYPES);
    if (msr >= MSR_MTRR_FIXED_64K)
        return types_valid(value, 8, MTRR_TYPES);
    if (msr & 1) /* a mask */
        return !(value & ~(address | BIT(11)));
    return !(value & ~(address | BITS(7, 0))) && types_valid(value, 1, MTRR_TYPES);
}

static u64 read_tsc(struct vcpu *vcpu)
{
    return vcpu_tsc(vcpu);
}

static bool write_tsc_adjust(struct vcpu *vcpu, u64 value)
{
    vcpu_shift_tsc(vcpu, value - vcpu->msrs.tsc_adjust);
    vcpu->msrs.tsc_adjust = value;
    board_tsc_changed(vcpu->board);
    pvclock_publish(vcpu);
    return true;
}

static bool write_tsc(struct vcpu *vcpu, u64 value)
{
    return write_tsc_adjust(vcpu, vcpu->msrs.tsc_adjust + value - vcpu_tsc(vcpu));
}

static bool ignore_write(struct vcpu *vcpu, u64 value)
{
    (void)vcpu, (void)value;
    return true;
}

#define STORED(field) .offset = offsetof(struct vcpu, field)

/* A read gives `read`, else the word stored in the vCPU, else `constant`. A write that passes
 * `check` goes to `write`, else to the stored word, else nowhere. */
static const struct rule {
    u32 first, more; /* `more` follow `first`, and so do their stored words */
    size_t offset;
    u64 constant;
    bool read_only;
    bool (*check)(u32 msr, u64 value);
    u64 (*read)(struct vcpu *vcpu);
    bool (*write)(struct vcpu *vcpu, u64 value);
} rules[] = {
    {MSR_HOST_EFER, STORED(mmu.walker.state.efer), .write = cr_write_efer},
    {MSR_TSC, .read = read_tsc, .write = write_tsc},
    {MSR_TSC_ADJUST, STORED(msrs.tsc_adjust), .write = write_tsc_adjust},
    {MSR_PVCLOCK_WALL, STORED(pvclock.wall), .write = pvclock_write_wall},
    {MSR_PVCLOCK_TIME, STORED(pvclock.time), .write = pvclock_write_time},
    {MSR_POLL_CONTROL, STORED(msrs.poll_control)},
    {MSR_HOST_PAT, STORED(msrs.pat), .check = check_pat},
    {MSR_MTRR_CAPABILITIES, .constant = MTRR_CAPABILITIES, .read_only = true},
    {MSR_MTRR_DEFAULT, STORED(msrs.mtrr_default), .check = check_mtrr},
    {MSR_MTRR_VARIABLE, 2 * MTRR_VARIABLE_RANGES - 1, STORED(msrs.mtrr_variable),
     .check = check_mtrr},
    {MSR_MTRR_FIXED_64K, STORED(msrs.mtrr_fixed[0]), .check = check_mtrr},
    {MSR_MTRR_FIXED_16K, 1, STORED(msrs.mtrr_fixed[1]), .check = check_mtrr},
    {MSR_MTRR_FIXED_4K, 7, STORED(msrs.mtrr_fixed[3]), .check = check_mtrr},
    {MSR_MCG_CAPABILITIES, .read_only = true}, /* no banks */
    {MSR_MCG_STATUS, STORED(msrs.mcg_status)},
    {MSR_MISC_ENABLE, STORED(msrs.misc_enable)},
    {MSR_ARCH_CAPABILITIES, STORED(msrs.arch_capabilities), .read_only = true},
    {MSR_FEATURE_CONTROL, .constant = FEATURE_CONTROL_LOCKED, .read_only = true},

    /* Kernels assume these from the processor's model, without asking CPUID. */
    {MSR_PLATFORM_ID, .read_only = true},
    {MSR_PLATFORM_INFO, .read_only = true},
    {MSR_SMI_COUNT, .read_only = true},
    {MSR_MICROCODE, STORED(msrs.microcode), .write = ignore_write},
    {MSR_MISC_FEATURES, .constant = 0},
    {MSR_DEBUG_CONTROL, .constant = 0},
    {MSR_AMD_SELECT, 7, .constant = 0}, /* where there are no counters, CPUID cannot deny these */
    {MSR_AMD_SYSTEM_CONFIG, .constant = 0},
    {MSR_AMD_HARDWARE, .constant = AMD_TSC_AT_FULL_RATE},
    {MSR_AMD_NORTHBRIDGE, .constant = 0},
    {MSR_AMD_INT_PENDING, .constant = 0},
    {MSR_AMD_MMIO_CONFIG, .constant = 0},
    {MSR_AMD_SMM_RANGE, 1, .constant = 0},
    {MSR_AMD_DECODE_CONFIG, .constant = AMD_LFENCE_SERIALIZES},
    /* Not the one before these, LS_CFG: a kernel that can read it believes that it can disable
     * speculative store bypass there. */
    {MSR_AMD_TUNING, 14, .constant = 0},
};

static const struct rule *find_rule(u32 msr)
{
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
        if (msr - rule->first <= rule->more)
            return rule;
    return NULL;
}

static u64 *stored_word(struct vcpu *vcpu, const struct rule *rule, u32 msr)
{
    return (u64 *)((char *)vcpu + rule->offset) + (msr - rule->first);
}

bool msr_read(struct vcpu *vcpu, u32 msr, u64 *value)
{
    if (board_owns_msr(msr))
        return board_msr_read(vcpu->board, msr, value);
    if (guest_counters_own_msr(&vcpu->counters, msr))
        return vcpu_read_counter_msr(vcpu, msr, value);

    const struct rule *rule = find_rule(msr);

    if (!rule)
        return false;
    if (rule->read)
        *value = rule->read(vcpu);
    else
        *value = rule->offset ? *stored_word(vcpu, rule, msr) : rule->constant;
    return true;
}

bool msr_write(struct vcpu *vcpu, u32 msr, u64 value)
{
    if (board_owns_msr(msr))
        return board_msr_write(vcpu->board, msr, value);
    if (guest_counters_own_msr(&vcpu->counters, msr))
        return vcpu_write_counter_msr(vcpu, msr, value);

    const struct rule *rule = find_rule(msr);

    if (!rule || rule->read_only || (rule->check && !rule->check(msr, value)))
        return false;
    if (rule->write)
        return rule->write(vcpu, value);
    if (rule->offset)
        *stored_word(vcpu, rule, msr) = value;
    return true;
}

static void pass_through(u32 msr, bool exists)
{
    if (exists)
        guest_features.passthrough[guest_features.passthrough_count++] = msr;
}

void msr_init(void)
{
    static const u32 always[] = {
        MSR_SYSENTER_CS, MSR_SYSENTER_ESP, MSR_SYSENTER_EIP, MSR_STAR,    MSR_LSTAR,
        MSR_CSTAR,       MSR_SYSCALL_MASK, MSR_FS_BASE,      MSR_GS_BASE, MSR_KERNEL_GS_BASE,
    };
    struct speculation found = speculation_probe();

    for (unsigned i = 0; i < COUNT_OF(always); i++)
        pass_through(always[i], true);
    pass_through(MSR_TSC_AUX, guest_features.tsc_aux);
    pass_through(MSR_SPEC_CTRL, found.restrictions);
    pass_through(MSR_PRED_CMD, found.has_barrier);
    pass_through(MSR_FLUSH_CMD, found.has_l1d_flush);
}

/* Intel's is in the upper half, once CPUID has put it there (SDM vol. 3, 10.11.7). */
static u64 microcode_revision(void)
{
    u64 revision;

    if (!speculation_probe().amd) {
        cpu_try_write_msr(MSR_MICROCODE, 0);
        cpu_cpuid(LEAF_FEATURES, 0);
    }
    return cpu_try_read_msr(MSR_MICROCODE, &revision) ? revision : 0;
}

void msr_reset(struct vcpu *vcpu)
{
    vcpu->msrs = (struct msrs){
        .pat = HOST_PAT,
        .misc_enable = MISC_ENABLE_RESET | (vcpu->counters.bank ? MISC_ENABLE_COUNTERS : 0),
        .mtrr_default = MTRR_DEFAULT_RESET,
        .poll_control = POLL_CONTROL_RESET,
        .microcode = microcode_revision(),
        .arch_capabilities = speculation_guest_capabilities(),
    };
    for (unsigned i = 0; i < guest_features.passthrough_count; i++)
        cpu_try_write_msr(guest_features.passthrough[i], 0);
}
