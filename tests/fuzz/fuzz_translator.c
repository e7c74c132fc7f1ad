/* Any bytes as a guest's kernel code, translated and run. All that is emitted must pass the audit,
 * stay inside the guest's pages, which have guard pages round them, and keep to its budget. */
// sources: hv/translator/*.c hv/emul/*.c tests/unit/emul/guest.c
// sources: tests/unit/translator/audit*.c -lZydis
#include <assert.h>
#include <string.h>
#include <sys/mman.h>

#include "emul/guest.h"
#include "translator/audit.h"
#include "translator/cache.h"

#define CODE_MAX 256
#define RUNS     24
#define UNITS    16

enum page {
    CODE,
    MORE_CODE,
    GUARDED,
    MMIO,
    READ_ONLY,
    ALIAS_OF_CODE,
    DATA,
    STACK
};

struct header {
    u8 narrow : 1, popcnt : 1, cmpxchg16b : 1, limits_fs : 1, carry : 1, backwards : 1;
    u8 lead; /* how far before the end of its page the code begins */
    u8 budget;
    u8 registers;
};

static struct translator translator;

static void fence_in_ram(void)
{
    static u8 *area;

    if (!area) {
        area =
            mmap(NULL, 2 * GUEST_SIZE + PAGE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert(area != MAP_FAILED);
        for (unsigned i = 0; i < GUEST_PAGES; i++)
            mprotect(area + (2 * i + 1) * PAGE_SIZE, PAGE_SIZE,
                     i == READ_ONLY ? PROT_READ : PROT_READ | PROT_WRITE);
    }
    for (unsigned i = 0; i < GUEST_PAGES; i++) {
        guest.frames[i] = area + (2 * i + 1) * PAGE_SIZE;
        if (i != READ_ONLY)
            memset(guest.frames[i], i <= MORE_CODE ? 0xf4 : 0, PAGE_SIZE); /* hlt */
    }
}

static void set_up(struct header header)
{
    translator_destroy(&translator);
    translator = (struct translator){
        .emul = &guest.emul,
        .features = {.popcnt = header.popcnt, .cmpxchg16b = header.cmpxchg16b},
    };
    audit_watch(&translator);
    guest_reset(header.narrow ? 4 : 8, 0);
    fence_in_ram();
    guest.pages[GUARDED].guarded = guest.pages[READ_ONLY].read_only = true;
    guest.pages[MMIO].gpa = DEVICE;
    guest.pages[ALIAS_OF_CODE].gpa = CODE * PAGE_SIZE;
    guest.segments[SEG_FS].base = guest.segments[SEG_GS].base = PAGE_SIZE;
    if (header.limits_fs)
        guest.segments[SEG_FS].limit = PAGE(DATA);
    for (unsigned i = 0; i < GPRS; i++) /* near the edges of pages */
        GPR(i) = PAGE((i + header.registers) % (GUEST_PAGES + 1)) - i * header.registers % 72;
    guest.registers.rflags |= (header.carry ? RFLAGS_CF : 0) | (header.backwards ? RFLAGS_DF : 0);
    guest.registers.rip = PAGE(MORE_CODE) - header.lead;
}

/* As a handler might, after a fault or in the processor's place. False if there is no more code. */
static bool skip(u64 start, u64 size)
{
    if (guest.registers.rip - start >= size)
        return false;
    if (emul_decode(&guest.emul) == EMUL_DONE)
        emul_skip(&guest.emul);
    else
        guest.registers.rip++;
    return true;
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size);

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
    static const u8 zeros[PAGE_SIZE];
    struct header header;

    if (size <= sizeof header || size > sizeof header + CODE_MAX)
        return -1;
    memcpy(&header, data, sizeof header);
    size -= sizeof header;
    set_up(header);

    u64 start = guest.registers.rip;

    guest_put_code(start, data + sizeof header, size);
    emul_hold_state(&guest.emul);
    for (unsigned i = 0; i < RUNS && guest.emul.counters.units < UNITS; i++) {
        enum translator_stop stop = translator_run(&translator, header.budget);

        assert(stop < TRANSLATOR_UNFIT && !guest.cpu.stores_directly);
        assert(translator.ran <= header.budget + UNIT_INSTRUCTIONS + 1U);
        assert(guest.pages[GUARDED].writes_seen ||
               !memcmp(guest.frames[GUARDED], zeros, PAGE_SIZE));
        if (stop > TRANSLATOR_SAVED_EXIT && !skip(start, size))
            break;
    }
    return 0;
}
