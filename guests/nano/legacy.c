/* The entry of the 32-bit half, which has its own descriptor tables and its own list of checks. */
#include "check.h"

void legacy_run(const struct check *check, enum format format);

void legacy_run(const struct check *check, enum format format)
{
    static struct cpu cpu;

    trap_init(&cpu);
    __asm__ volatile("ljmp %0, $1f; 1:" : : "i"(KERNEL_CODE));
    check_run(check, format);
}

__attribute__((used, section(".legacy"))) static const struct legacy header = {
    (word)legacy_run, (word)checks_begin, (word)checks_end, (word)&trial};
