/* Repeats a hot path of the emulator or the translator for Callgrind to count, and prints how many
 * times. The guest is in 64-bit kernel mode under the real shadow MMU, with its first 2 MiB mapped
 * at 0. */
#include <stdio.h>
#include <string.h>

#include "emul/emul.h"
#include "emul/flush_loop.h"
#include "host/clock.h"
#include "host/core.h"
#include "translator/translator.h"

#define REPEATS 1000
#define PAGES   32
#define BUDGET  2048

enum layout {
    TABLES = 0x1000,
    LOOP = 0x10000,
    STORE = 0x11000,
    STACK = 0x12800,
    DATA = 0x13000
};

static struct mmu mmu;
static struct mmu_cpu cpu;
static struct registers registers;
static struct emul emul;
static struct translator translator = {.emul = &emul};

void core_kick(unsigned core)
{
    (void)core;
}

u64 clock_now(void)
{
    return 0;
}

static struct emul_mode mode(struct emul *unused)
{
    (void)unused;
    return (struct emul_mode){.cs_attributes = SEGMENT_LONG};
}

static void get_segment(struct emul *unused, enum segment_register which, struct segment *segment)
{
    (void)unused;
    segment->base = which == SEG_GS ? DATA : 0;
}

static u32 read_dr7(struct emul *unused)
{
    (void)unused;
    return 0;
}

static void put(u64 gpa, u64 value)
{
    guest_map_write(&mmu.map, GPA(gpa), &value, sizeof(value));
}

static bool boot(struct error *error)
{
    static const struct emul_ops ops = {
        .mode = mode, .get_segment = get_segment, .read_dr7 = read_dr7};
    struct mmu_settings settings = {.memory = 64 * MIB, .vcpus = 1, .limits.address_bits = 40};
    struct paging_state state = {.cr0 = CR0_PE | CR0_PG | CR0_WP,
                                 .cr3 = TABLES,
                                 .cr4 = CR4_PAE,
                                 .efer = EFER_LME | EFER_LMA};
    u64 rights = PTE_PRESENT | PTE_WRITABLE | PTE_ACCESSED;

    if (!mmu_create(&mmu, &settings, MODE_SHADOW, error) || !mmu_add_cpu(&mmu, &cpu, 0, 0, error))
        return false;
    put(TABLES, (TABLES + PAGE_SIZE) | rights);
    put(TABLES + PAGE_SIZE, (TABLES + 2 * PAGE_SIZE) | rights);
    put(TABLES + 2 * PAGE_SIZE, PTE_LARGE | PTE_DIRTY | rights);
    put(STORE, 0x378948); /* mov [rdi], rsi */
    guest_map_write(&mmu.map, GPA(LOOP), flush_loop, sizeof(flush_loop));
    mmu_attach(&cpu, &state);
    return emul_create(&emul, &ops, &registers, &cpu, error);
}

/* Each of these returns how many units of work it did, or 0 if it went wrong. They call through
 * volatile pointers so that link-time optimisation leaves Callgrind a function to watch. */

static u64 decode(void)
{
    enum emul_result (*volatile path)(struct emul *) = emul_decode;

    registers.rip = LOOP + FLUSH_LOOP_INVLPG;
    return path(&emul) == EMUL_DONE;
}

static u64 store(void)
{
    enum emul_result (*volatile path)(struct emul *) = emul_step;

    registers = (struct registers){.rip = STORE, .gpr[RDI] = DATA};
    return path(&emul) == EMUL_DONE;
}

/* Its caller's part is cut down to what INVLPG needs. */
static u64 run_translated(void)
{
    u64 ran = 0;

    emul_hold_state(&emul);
    for (;;) {
        enum translator_stop stop = translator_run(&translator, BUDGET);

        ran += translator.ran;
        if (stop == TRANSLATOR_PAUSED)
            continue;
        if (stop != TRANSLATOR_CALLS || emul.instruction->operation != OP_INVLPG)
            break;
        mmu_invlpg(&cpu, emul_operand_address(&emul));
        emul_skip(&emul);
        ran++;
    }
    emul_release_state(&emul);
    return ran;
}

static u64 flush(void)
{
    u64 (*volatile path)(void) = run_translated;
    u64 first = 65 * GIB;

    registers = (struct registers){
        .rip = LOOP,
        .gpr = {[RSP] = STACK, [RBX] = first, [R12] = first + PAGES * PAGE_SIZE},
    };

    u64 ran = path();

    mmu_enter_guest(&cpu);
    mmu_leave_guest(&cpu);
    return registers.rip == LOOP + FLUSH_LOOP_END && ran == (u64)PAGES * FLUSH_LOOP_LENGTH ? ran
                                                                                           : 0;
}

static int repeat(u64 (*run)(void))
{
    struct error error;
    u64 total = 0;

    if (!boot(&error)) {
        (void)fprintf(stderr, "emul_cost: %s\n", error.message);
        return 1;
    }
    for (unsigned i = 0; i < REPEATS; i++) {
        u64 units = run();

        if (!units) {
            (void)fputs("emul_cost: the guest's code did not complete\n", stderr);
            return 1;
        }
        total += units;
    }
    return printf("%lu\n", total) < 0;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        u64 (*run)(void);
    } paths[] = {
        {"emul_decode", decode},
        {"emul_step", store},
        {"run_translated", flush},
    };

    for (unsigned i = 0; i < COUNT_OF(paths); i++)
        if (argc == 2 && strcmp(argv[1], paths[i].name) == 0)
            return repeat(paths[i].run);
    (void)fputs("usage: emul_cost emul_decode|emul_step|run_translated\n", stderr);
    return 2;
}
