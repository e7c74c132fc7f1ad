/* What a check is written with. The structures have one layout in both halves. */
#pragma once

#include "lib/spinlock.h"
#include "space.h"

struct check {
    char name[52];
    u32 formats; /* a bit for each that it runs in */
    union {
        void (*run)(void);
        u64 padding;
    };
};

#define CHECK_IN(formats_, group, name_)                                                           \
    static void group##_##name_(void);                                                             \
    __attribute__((used, section(".checks." #group "." #name_)))                                   \
    ALIGNED(64) static const struct check check_##group##_##name_ = {                              \
        #group "." #name_, formats_, {group##_##name_}};                                           \
    static void group##_##name_(void)

/* CHECK(group, name) { ... } runs once in each paging format of the half that it is compiled for.
 */
#define CHECK(group, name)                                                                         \
    CHECK_IN(IS_64_BIT ? BIT(FOUR_LEVEL) : BIT(TWO_LEVEL) | BIT(PAE), group, name)

enum result {
    PASSED,
    SKIPPED,
    FAILED,
    RESULTS,
};

/* One run of a check. The strings are pointers, which are all below 4 GiB. */
struct trial {
    u64 got, wanted;
    u64 check_case;
    u32 result, file, line, text;
};

extern struct trial trial;
/* Shown with a failure, to tell the cases of a loop apart. For a stray trap it is the address. */
extern u64 check_case;

/* Only the first failure is kept, and the check goes on. */
void expect_equal(u64 got, u64 wanted, const char *text, const char *file, unsigned line);
void skip(const char *reason);

#define EXPECT(got, wanted) expect_equal(got, wanted, #got, __FILE__, __LINE__)
#define EXPECT_TRUE(claim)  expect_equal(!!(claim), true, #claim, __FILE__, __LINE__)

#define REQUIRE(condition, reason)                                                                 \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            skip(reason);                                                                          \
            return;                                                                                \
        }                                                                                          \
    } while (0)

#define COM1 0x3f8

/* Ten seconds or so on a real processor. */
#define PATIENCE_TICKS BIT(35)

#define WAIT_FOR(condition)                                                                        \
    do {                                                                                           \
        for (u64 since_ = read_tsc(); !(condition) && read_tsc() - since_ < PATIENCE_TICKS;)       \
            cpu_relax();                                                                           \
        EXPECT_TRUE(condition);                                                                    \
    } while (0)

/* Runs a check in a fresh space, and leaves the result in `trial`. */
void check_run(const struct check *check, enum format format);

extern const struct check checks_begin[], checks_end[];

/* The first bytes of the 32-bit half. */
struct legacy {
    u32 run; /* legacy_run */
    u32 checks_begin, checks_end, trial;
};

/* ---- The processor ---- */

enum cpuid_register {
    EAX,
    EBX,
    ECX,
    EDX,
};

/* A bit of CPUID, in one number. */
#define FEATURE(leaf, subleaf, reg, bit) ((u64)(leaf) << 32 | (subleaf) << 16 | (reg) << 8 | (bit))

#define FEATURE_PCID         FEATURE(1, 0, ECX, 17)
#define FEATURE_X2APIC       FEATURE(1, 0, ECX, 21)
#define FEATURE_TSC_DEADLINE FEATURE(1, 0, ECX, 24)
#define FEATURE_XSAVE        FEATURE(1, 0, ECX, 26)
#define FEATURE_AVX          FEATURE(1, 0, ECX, 28)
#define FEATURE_FSGSBASE     FEATURE(7, 0, EBX, 0)
#define FEATURE_SMEP         FEATURE(7, 0, EBX, 7)
#define FEATURE_INVPCID      FEATURE(7, 0, EBX, 10)
#define FEATURE_SMAP         FEATURE(7, 0, EBX, 20)
#define FEATURE_HUGE_PAGES   FEATURE(0x80000001, 0, EDX, 26)
#define FEATURE_RDTSCP       FEATURE(0x80000001, 0, EDX, 27)

bool has(u64 feature);
unsigned physical_address_bits(void);
/* Whether the processor, under any hypervisor, is QEMU's emulation, some of whose faults show. */
bool on_qemu(void);
bool under_penumbra(void);
