/* Any bytes as guest code: the decoder must agree with Zydis, and the executor must stay inside the
 * guest's memory and come to an end. */
// sources: hv/emul/*.c tests/unit/emul/guest.c tests/unit/emul/zydis_oracle.c -lZydis
// sources: tests/unit/emul/names.c
#include <stdlib.h>

#include "emul/guest.h"
#include "emul/zydis_oracle.h"

int LLVMFuzzerTestOneInput(const u8 *data, size_t size);

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
    if (size < 2 || size > PAGE_SIZE)
        return 0;

    unsigned code_size = 2U << data[0] % 3;

    if (zydis_disagreement(data + 1, size - 1, code_size))
        abort();

    guest_reset(code_size, 0);
    guest.pages[3].gpa = DEVICE;
    guest.pages[4].read_only = true;
    for (unsigned i = 0; i < GPRS; i++)
        GPR(i) = PAGE(i % GUEST_PAGES + 1) - i / 2;
    guest.registers.rip = PAGE(1) - data[0];
    guest_put_code(guest.registers.rip, data + 1, size - 1);
    for (unsigned i = 0; i < 32; i++)
        if (emul_step(&guest.emul) != EMUL_DONE)
            break;
    return 0;
}
