/* Repeats one of the emulator's hot paths for Callgrind to count, and prints how many times. */
#include <stdio.h>
#include <string.h>

#include "emul/flush_loop.h"
#include "emul/guest.h"

#define REPEATS 1000
#define PAGES   32

static u64 decode(void)
{
    for (unsigned i = 0; i < REPEATS; i++) {
        guest.registers.rip = WINDOW + FLUSH_LOOP_INVLPG;
        if (emul_decode(&guest.emul) != EMUL_DONE)
            return 0;
    }
    return REPEATS;
}

static u64 store(void)
{
    PUT_CODE(WINDOW, "\x48\x89\x37"); /* mov [rdi], rsi */
    GPR(RDI) = PAGE(3);
    for (unsigned i = 0; i < REPEATS; i++) {
        guest.registers.rip = WINDOW;
        if (emul_step(&guest.emul) != EMUL_DONE)
            return 0;
    }
    return REPEATS;
}

/* Counts guest instructions. */
static u64 cluster(void)
{
    for (unsigned i = 0; i < REPEATS; i++) {
        guest.registers.rip = WINDOW + FLUSH_LOOP_RESUME;
        GPR(RSP) = PAGE(3);
        guest_put(PAGE(3) + 8, WINDOW + FLUSH_LOOP_RETURN, 8);
        GPR(RAX) = 0;
        GPR(RBX) = 64 * GIB + GIB;
        GPR(R12) = GPR(RBX) + PAGES * PAGE_SIZE;
        emul_run_cluster(&guest.emul);
    }
    return guest.invalidations == REPEATS * (PAGES - 1) ? guest.emul.counters.cluster_instructions
                                                        : 0;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        u64 (*run)(void);
    } paths[] = {
        {"emul_decode", decode},
        {"emul_step", store},
        {"emul_run_cluster", cluster},
    };

    guest_reset(8, 0);
    PUT_CODE(WINDOW, flush_loop);
    guest.segments[SEG_GS].base = PAGE(2);
    for (unsigned i = 0; i < COUNT_OF(paths); i++)
        if (argc == 2 && strcmp(argv[1], paths[i].name) == 0)
            return printf("%lu\n", paths[i].run()) < 0;
    (void)fputs("usage: emul_cost emul_decode|emul_step|emul_run_cluster\n", stderr);
    return 2;
}
