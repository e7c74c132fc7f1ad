/* Nothing of one guest is left for the next. `leftovers.plant` marks all that it can and ends the
 * VM; `leftovers.search`, as the first check after a start, looks for the marks. */
#include "nano.h"

#define MARK 0x7265766f7466656c

static const u32 msrs[] = {MSR_STAR, MSR_LSTAR, MSR_KERNEL_GS_BASE, 0xc0000083, 0x175, 0x176};

/* All of memory but nano's image and variables, and the firmware's part. */
static const struct {
    word start, end;
} areas[] = {{0x10000, 0x90000}, {3 * MIB, ARENA}, {ARENA + MIB, 0}};

static volatile u64 *area_end(unsigned index)
{
    return (u64 *)(areas[index].end ? areas[index].end : memory_size);
}

CHECK(leftovers, plant)
{
    const u64 mark = MARK;

    space_leave();
    for (unsigned i = 0; i < COUNT_OF(areas); i++)
        for (volatile u64 *at = (u64 *)areas[i].start; at < area_end(i); at += 8)
            *at = mark;
    enable_extensions();
    __asm__ volatile("fninit; fildll %0; movq %0, %%xmm3" : : "m"(mark));
    if (has(FEATURE_AVX))
        EXECUTE("vinsertf128 $1, %%xmm3, %%ymm3, %%ymm3");
    for (unsigned i = 0; i < COUNT_OF(msrs); i++)
        cpu_write_msr(msrs[i], (u32)mark);
    if (has(FEATURE_RDTSCP))
        cpu_write_msr(MSR_TSC_AUX, (u32)mark);
    WRITE(cr2, mark);
    WRITE(dr0, mark);
    WRITE(dr3, mark);
    WRITE(cr8, 5);

    /* A global translation, which the next guest replaces with no flush of its own. */
    frame_new();
    map_new(WINDOW, PTE_DATA | PTE_GLOBAL);
    space_load();
    SET(cr4, CR4_PGE);
    peek(WINDOW);
    nano_exit(0);
}

static void search_processor(void)
{
    word area = frame_new();

    EXPECT(READ(cr2) | READ(dr0) | READ(dr3) | READ(cr8), 0);
    for (check_case = 0; check_case < COUNT_OF(msrs); check_case++)
        EXPECT(cpu_read_msr(msrs[check_case]), 0);
    if (has(FEATURE_RDTSCP))
        EXPECT(cpu_read_msr(MSR_TSC_AUX), 0);
    if (has(FEATURE_XSAVE)) {
        SET(cr4, CR4_OSXSAVE);
        EXPECT(read_xcr0(), 1);
    }
    enable_extensions();
    if (has(FEATURE_XSAVE))
        __asm__ volatile("xsave (%0)" : : "r"(area), "a"(7), "d"(0) : "memory");
    else
        __asm__ volatile("fxsave (%0)" : : "r"(area) : "memory");
    /* The registers follow the control words, and bytes 512 to 575 are a header. */
    for (check_case = 32; check_case < PAGE_SIZE; check_case += 4)
        if (check_case != 512)
            EXPECT(peek(area + check_case), 0);
}

CHECK(leftovers, search)
{
    word frame = map_new(WINDOW, PTE_DATA);

    EXPECT(peek(WINDOW), frame);
    search_processor();
    space_leave();
    for (unsigned i = 0; i < COUNT_OF(areas); i++) {
        u64 found = 0;

        for (volatile u64 *at = (u64 *)areas[i].start; at < area_end(i); at += 8)
            found |= *at;
        EXPECT(found, 0);
    }
}
