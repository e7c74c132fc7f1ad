/* Integer types, the three kinds of address, and small arithmetic helpers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;

/* Structures, so that the compiler refuses one kind of address in place of another. */
typedef struct {
    u64 addr;
} gva_t; /* guest-virtual (linear) */
typedef struct {
    u64 addr;
} gpa_t; /* guest-physical */
typedef struct {
    u64 addr;
} hpa_t; /* host-physical */

#define GVA(address) ((gva_t){(address)})
#define GPA(address) ((gpa_t){(address)})
#define HPA(address) ((hpa_t){(address)})

#define KIB UINT64_C(0x400)
#define MIB UINT64_C(0x100000)
#define GIB UINT64_C(0x40000000)

#define PAGE_SHIFT       12
#define PAGE_SIZE        (4 * KIB)
#define LARGE_PAGE_SHIFT 21
#define LARGE_PAGE_SIZE  (2 * MIB)
#define HUGE_PAGE_SIZE   GIB

#define NS_PER_US     UINT64_C(1000)
#define NS_PER_MS     UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)

#define BIT(n)          (UINT64_C(1) << (n))
#define BITS(high, low) ((~UINT64_C(0) >> (63 - (high))) & (~UINT64_C(0) << (low)))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b)       ((a) < (b) ? (a) : (b))
#define MAX(a, b)       ((a) > (b) ? (a) : (b))

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define likely(condition)   __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define PACKED              __attribute__((packed))
#define ALIGNED(bytes)      __attribute__((aligned(bytes)))
#define NOINLINE            __attribute__((noinline))
#define ALWAYS_INLINE       inline __attribute__((always_inline))
#define FLATTEN             __attribute__((flatten)) /* inlines all that the function calls */
#define PRINTF(text, first) __attribute__((format(printf, text, first)))

/* Visits the set bits of `mask` from the lowest up; `bit` is an unsigned variable in scope. */
#define for_each_bit(bit, mask)                                                                    \
    for (u64 rest_##bit = (mask);                                                                  \
         rest_##bit && ((bit) = (unsigned)__builtin_ctzll(rest_##bit), true);                      \
         rest_##bit &= rest_##bit - 1)

/* `alignment` is a power of two. */
static inline u64 align_down(u64 value, u64 alignment)
{
    return value & ~(alignment - 1);
}

static inline u64 align_up(u64 value, u64 alignment)
{
    return align_down(value + alignment - 1, alignment);
}

#ifdef __x86_64__ /* guests/nano has a 32-bit half */
/* value * multiplier / divisor without overflow in the product; saturates. `divisor` is not 0. */
static inline u64 mul_div(u64 value, u64 multiplier, u64 divisor)
{
    unsigned __int128 product = (unsigned __int128)value * multiplier;
    u64 high = (u64)(product >> 64), low = (u64)product;

    if (high >= divisor)
        return UINT64_MAX;
    __asm__("divq %2" : "+a"(low), "+d"(high) : "r"(divisor) : "cc");
    return low;
}
#endif
