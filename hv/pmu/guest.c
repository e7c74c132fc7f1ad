/* Emulates the guest's counter registers. A guest's choice reaches the processor only through
 * `hardware_select`, which keeps it to the guest's own logical processor. */
#include "pmu/guest.h"

#define INTEL_VERSION 2 /* the last without AnyThread */

#define SELECT_ANY_THREAD BIT(21)
#define INTEL_SELECT_BITS (BITS(31, 0) & ~SELECT_ANY_THREAD)
#define SELECT_PASSED     (SELECT_EVENT | SELECT_ALL_RINGS | SELECT_INTERRUPT | SELECT_ENABLE)
#define SELECT_SIDES      (SELECT_GUEST_ONLY | SELECT_HOST_ONLY)
#define FIXED_FIELD       (FIXED_KERNEL | FIXED_USER | FIXED_INTERRUPT)
#define STATUS_OTHERS     BITS(63, 62) /* never set here, but a guest may clear them */

/* An alarm is set again once emulation has used this share of what was left to count. */
#define LEEWAY_SHARE 256

/* Before Zen, these codes count for the whole northbridge. */
#define NORTHBRIDGE_CODES 0xe0U
#define FAMILY_AMD_ZEN    0x17

/* What an MSR stands for. */
struct target {
    enum {
        NO_REGISTER,
        SELECT,
        COUNT,
        FIXED_CONTROL,
        GLOBAL_STATUS,
        GLOBAL_CONTROL,
        CLEAR_STATUS,
    } kind;
    unsigned counter;
};

static unsigned general_count(const struct bank *bank)
{
    return MIN(bank->identity.counters, GENERAL_COUNTERS);
}

static unsigned fixed_count(const struct bank *bank)
{
    return MIN(bank->identity.fixed_counters, FIXED_COUNTERS);
}

/* The cores of a hybrid processor have different events, and a guest is told of one kind only. */
void guest_counters_reset(struct guest_counters *counters, struct bank *bank)
{
    *counters = (struct guest_counters){
        .bank = bank->open && !bank->gated && !bank->identity.hybrid ? bank : NULL,
        .global_control = BIT(general_count(bank)) - 1,
    };
}

struct cpuid guest_counters_leaf(const struct guest_counters *counters)
{
    const struct bank *bank = counters->bank;

    if (!bank || !bank_is_intel(bank))
        return (struct cpuid){0};
    return (struct cpuid){
        .eax = ARCHITECTURAL_EVENTS << 24 | bank->identity.width << 16 | general_count(bank) << 8 |
               INTEL_VERSION,
        .ebx = bank->identity.absent_events,
        .edx = bank->identity.fixed_width << 5 | fixed_count(bank),
    };
}

bool guest_counters_are_extended(const struct guest_counters *counters)
{
    const struct bank *bank = counters->bank;

    return bank && !bank_is_intel(bank) && general_count(bank) > AMD_LEGACY_COUNTERS;
}

/* ---- Counting ---- */

static void add(struct guest_counters *counters, unsigned counter, u64 events)
{
    u64 mask = bank_mask(counters->bank, counter);

    if (events > mask - counters->value[counter]) {
        counters->global_status |= global_bits(BIT(counter));
        counters->interrupt_due |= counters->alarmed >> counter & 1;
    }
    counters->value[counter] = (counters->value[counter] + events) & mask;
}

static void catch_up(struct guest_counters *counters)
{
    struct bank *bank = counters->bank;

    bank_settle(bank);
    for (unsigned counter = 0; counter < ALL_COUNTERS; counter++) {
        if (bank->counter[counter].guest_credit)
            add(counters, counter, bank->counter[counter].guest_credit);
        bank->counter[counter].guest_credit = 0;
    }
}

static void set_alarms(struct guest_counters *counters)
{
    unsigned counter;

    counters->leeway = UINT64_MAX;
    for_each_bit (counter, counters->alarmed) {
        u64 room = bank_mask(counters->bank, counter) - counters->value[counter];

        bank_set_alarm(counters->bank, counter, MIN(room, UINT32_MAX) + 1);
        if (counters->retiring & BIT(counter))
            counters->leeway = MIN(counters->leeway, room / LEEWAY_SHARE);
    }
}

void guest_counters_retire(struct guest_counters *counters, u64 instructions, bool in_user_mode)
{
    u64 ring = in_user_mode ? SELECT_USER : SELECT_KERNEL;
    u64 unseen = 0;
    unsigned counter;

    for_each_bit (counter, counters->retiring) {
        if (counters->bank->counter[counter].guest_select & ring) {
            add(counters, counter, instructions);
            unseen = instructions;
        }
    }
    if (unseen <= counters->leeway) {
        counters->leeway -= unseen;
        return;
    }
    catch_up(counters);
    set_alarms(counters);
}

void guest_counters_alarm(struct guest_counters *counters)
{
    catch_up(counters);
    set_alarms(counters);
    bank_clear_overflows(counters->bank);
}

/* ---- From the guest's registers to the bank ---- */

static u64 fixed_select(const struct guest_counters *counters, unsigned counter)
{
    u64 field = counters->fixed_control >> fixed_shift(counter);

    return fixed_event(counter) | SELECT_ENABLE | (field & FIXED_KERNEL ? SELECT_KERNEL : 0) |
           (field & FIXED_USER ? SELECT_USER : 0) |
           (field & FIXED_INTERRUPT ? SELECT_INTERRUPT : 0);
}

/* A guest has no guests of its own, so all that it runs is its "host". */
static bool amd_allows(const struct bank *bank, u64 select)
{
    return (select & SELECT_SIDES) != SELECT_GUEST_ONLY &&
           (bank->identity.family >= FAMILY_AMD_ZEN ||
            (select & NORTHBRIDGE_CODES) != NORTHBRIDGE_CODES);
}

static u64 hardware_select(const struct guest_counters *counters, unsigned counter)
{
    const struct bank *bank = counters->bank;
    bool fixed = counter >= GENERAL_COUNTERS;
    u64 select = fixed ? fixed_select(counters, counter) : counters->select[counter];
    bool allowed = bank_is_intel(bank) ? counters->global_control & global_bits(BIT(counter))
                                       : amd_allows(bank, select);

    /* AMD's Merge event, which widens the counter before it, names no ring. */
    if (!allowed || !(select & SELECT_ENABLE) || (fixed && !(select & SELECT_ALL_RINGS)))
        return 0;
    return select & SELECT_PASSED;
}

static void apply(struct guest_counters *counters)
{
    struct bank *bank = counters->bank;
    unsigned counter;

    counters->alarmed = counters->retiring = 0;
    counters->needs_guest = false;
    for_each_bit (counter, bank->present) {
        u64 select = bank->counter[counter].guest_select = hardware_select(counters, counter);

        counters->alarmed |= select & SELECT_INTERRUPT ? 1U << counter : 0;
        counters->retiring |= (select & SELECT_EVENT) == EVENT_INSTRUCTIONS ? 1U << counter : 0;
        counters->needs_guest |= select && !(counters->retiring & BIT(counter));
    }
    bank_arrange(bank);
    set_alarms(counters);
}

/* ---- Registers ---- */

static struct target decode_intel(const struct bank *bank, u32 msr)
{
    if (msr - MSR_INTEL_SELECT < general_count(bank))
        return (struct target){SELECT, msr - MSR_INTEL_SELECT};
    if (msr - MSR_INTEL_COUNT < general_count(bank))
        return (struct target){COUNT, msr - MSR_INTEL_COUNT};
    if (msr - MSR_INTEL_FIXED_COUNT < fixed_count(bank))
        return (struct target){COUNT, GENERAL_COUNTERS + msr - MSR_INTEL_FIXED_COUNT};
    if (msr >= MSR_INTEL_FIXED_CONTROL && msr <= MSR_INTEL_CLEAR_STATUS)
        return (struct target){.kind = FIXED_CONTROL + msr - MSR_INTEL_FIXED_CONTROL};
    return (struct target){0};
}

static struct target decode(const struct guest_counters *counters, u32 msr)
{
    if (!counters->bank)
        return (struct target){0};
    if (bank_is_intel(counters->bank))
        return decode_intel(counters->bank, msr);
    if (msr - MSR_AMD_SELECT < AMD_LEGACY_COUNTERS)
        return (struct target){SELECT, msr - MSR_AMD_SELECT};
    if (msr - MSR_AMD_COUNT < AMD_LEGACY_COUNTERS)
        return (struct target){COUNT, msr - MSR_AMD_COUNT};
    if (msr - MSR_AMD_PAIRS < 2 * AMD_EXTENDED_COUNTERS && guest_counters_are_extended(counters))
        return (struct target){msr & 1 ? COUNT : SELECT, (msr - MSR_AMD_PAIRS) / 2};
    return (struct target){0};
}

bool guest_counters_own_msr(const struct guest_counters *counters, u32 msr)
{
    return decode(counters, msr).kind != NO_REGISTER;
}

/* NULL for the one that holds nothing. */
static u64 *stored(struct guest_counters *counters, struct target target)
{
    u64 *const words[CLEAR_STATUS + 1] = {
        [SELECT] = counters->select,
        [COUNT] = counters->value,
        [FIXED_CONTROL] = &counters->fixed_control,
        [GLOBAL_STATUS] = &counters->global_status,
        [GLOBAL_CONTROL] = &counters->global_control,
    };

    return words[target.kind] ? words[target.kind] + target.counter : NULL;
}

u64 guest_counters_read_msr(struct guest_counters *counters, u32 msr)
{
    const u64 *word = stored(counters, decode(counters, msr));

    catch_up(counters);
    return word ? *word : 0;
}

/* Intel's registers fault on a reserved bit. */
static bool intel_accepts(const struct bank *bank, struct target target, u64 value)
{
    u64 fields = 0;

    for (unsigned i = 0; i < fixed_count(bank); i++)
        fields |= FIXED_FIELD << i * FIXED_FIELD_BITS;

    const u64 allowed[] = {
        [SELECT] = INTEL_SELECT_BITS,
        [COUNT] = target.counter < GENERAL_COUNTERS ? UINT64_MAX : bank_mask(bank, target.counter),
        [FIXED_CONTROL] = fields,
        [GLOBAL_CONTROL] = global_bits(bank->present),
        [CLEAR_STATUS] = global_bits(bank->present) | STATUS_OTHERS,
    };

    return target.kind != GLOBAL_STATUS && !(value & ~allowed[target.kind]);
}

bool guest_counters_write_msr(struct guest_counters *counters, u32 msr, u64 value)
{
    const struct bank *bank = counters->bank;
    struct target target = decode(counters, msr);
    u64 *word = stored(counters, target);

    if (bank_is_intel(bank) && !intel_accepts(bank, target, value))
        return false;
    if (target.kind == COUNT && bank_is_intel(bank) && target.counter < GENERAL_COUNTERS)
        value = (u64)(int32_t)value;
    catch_up(counters);
    if (word)
        *word = target.kind == COUNT ? value & bank_mask(bank, target.counter) : value;
    else
        counters->global_status &= ~value;
    apply(counters);
    return true;
}

bool guest_counters_rdpmc(struct guest_counters *counters, u32 index, u64 *value)
{
    const struct bank *bank = counters->bank;
    bool fixed = index & RDPMC_FIXED;

    index &= ~RDPMC_FIXED;
    if (!bank || index >= (fixed ? fixed_count(bank) : general_count(bank)))
        return false;
    catch_up(counters);
    *value = counters->value[fixed ? GENERAL_COUNTERS + index : index];
    return true;
}
