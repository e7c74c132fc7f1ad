/* The names of operations, for profiles. */
#include "names.h"

const char *emul_operation_name(enum operation operation)
{
    static const char *const names[] = {
        "none",         "add",         "or",           "adc",         "sbb",
        "and",          "sub",         "xor",          "cmp",         "rol",
        "ror",          "rcl",         "rcr",          "shl",         "shr",
        "sar",          "test",        "inc",          "dec",         "not",
        "neg",          "imul",        "bt",           "bts",         "btr",
        "btc",          "mov",         "movzx",        "movsx",       "mov_from_segment",
        "lea",          "setcc",       "cmovcc",       "nop",         "xchg",
        "xadd",         "cmpxchg",     "cmpxchg_pair", "push",        "pop",
        "leave",        "jcc",         "jmp",          "call",        "ret",
        "movs",         "stos",        "lods",         "ins",         "outs",
        "pushf",        "imul_by",     "mul",          "imul_wide",   "div",
        "idiv",         "cwd",         "shift_double", "bit_count",   "bswap",
        "change_carry", "fence",       "cld",          "std",         "cli",
        "sti",          "clac",        "stac",         "swapgs",      "syscall",
        "sysret",       "sgdt",        "sidt",         "mov_to_cr",   "mov_from_cr",
        "mov_to_dr",    "mov_from_dr", "clts",         "lmsw",        "smsw",
        "invlpg",       "invpcid",     "invd",         "wbinvd",      "cpuid",
        "rdmsr",        "wrmsr",       "rdpmc",        "rdtsc",       "rdtscp",
        "xsetbv",       "hlt",         "pause",        "monitor",     "mwait",
        "vmcall",       "vmmcall",     "in",           "out",         "int",
        "int1",         "int3",        "into",         "iret",        "jmp_far",
        "call_far",     "ret_far",     "popf",         "pop_segment", "use_selector",
    };
    _Static_assert(COUNT_OF(names) == OPERATIONS, "a name for each operation, in order");

    return names[operation];
}
