/* An alignment check whose delivery raises another, for ever and with no instruction between: the
 * handler is in user mode, so its frame goes on the same misaligned stack. */
#include "check.h"

CHECK_IN(BIT(TWO_LEVEL), endless, alignment_loop)
{
    /* The handler: mov esp, edx; push eax. It matters only where delivery checks no alignment. */
    word code = USER_VIEW + frame_code(CODE("\x89\xd4\x50"));
    word stack = USER_VIEW + frame_new() + PAGE_SIZE / 2 + 1;

    trap_set_gate(VECTOR_AC, GATE_INTERRUPT, USER_CODE, code);
    SET(cr0, CR0_AM);
    for (const char *text = "endless\n"; *text; text++)
        port_write8(COM1, *text);
    probe((struct trap_frame){.ip = code, .cs = USER_CODE, .dx = stack, .flags = RFLAGS_AC});
}
