/* Picks the ALU's kernel for an operation and a size. */
#include "emul/alu.h"

typedef u64 alu_kernel(u64 value, u64 source, alu_flags *flags);

#define ALU_ENTRY(name, size) alu_##name##_##size
static alu_kernel *const kernels[][4] = ALU_TABLE;

u64 alu_compute(enum operation operation, unsigned size, u64 value, u64 source, u64 *rflags)
{
    alu_flags flags = alu_flags_from(*rflags);

    value = kernels[operation][__builtin_ctz(size)](value, source, &flags);
    *rflags = alu_flags_into(*rflags, flags);
    return value;
}
