/* MOVS and STOS, upwards through plain memory, by the host's own instruction. */
#include "emul/operand.h"
#include "translator/cache.h"

/* clang-format off */
#define REPEAT(name) \
    __asm__ volatile("rep " name : "+D"(to), "+S"(from), "+c"(count) : "a"(value) : "memory")
#define REPEAT_SIZED(name) \
    if (size == 1) REPEAT(name "b"); \
    else if (size == 2) REPEAT(name "w"); \
    else if (size == 4) REPEAT(name "l"); \
    else REPEAT(name "q")
/* clang-format on */

/* With elements of the guest's size, so that overlapping ranges come out the same. */
static void move(void *to, const void *from, u64 value, u64 count, unsigned size)
{
    if (from) {
        REPEAT_SIZED("movs");
    } else {
        REPEAT_SIZED("stos");
    }
}

static enum emul_result find_page(struct translator *translator, enum page_use use, u64 address)
{
    return pages_look_up(translator->cache, use, address)
               ? EMUL_DONE
               : pages_fill(translator, use, address, translator->emul->registers->rip);
}

enum emul_result strings_execute(struct translator *translator)
{
    struct emul *emul = translator->emul;
    const struct instruction *instruction = emul->instruction;
    unsigned size = instruction->size, width = emul->code_size;
    bool reads = instruction->operation == OP_MOVS;
    u64 to = register_read(emul, RDI, width), from = reads ? register_read(emul, RSI, width) : to;
    u64 wanted = instruction->repeat ? register_read(emul, RCX, width) : 1;
    u64 count = MIN(wanted, MIN(bytes_left_in_page(to), bytes_left_in_page(from)) / size);

    if (!count || instruction->address_size != width || instruction->segment != SEG_DS ||
        emul->registers->rflags & RFLAGS_DF)
        return EMUL_UNSUPPORTED;
    if (reads)
        EMUL_TRY(find_page(translator, PAGES_READ, from));
    EMUL_TRY(find_page(translator, PAGES_WRITTEN, to));
    pages_begin_stores(translator);

    void *host = pages_look_up(translator->cache, PAGES_WRITTEN, to);

    if (host)
        move(host, reads ? pages_look_up(translator->cache, PAGES_READ, from) : NULL,
             emul->registers->gpr[RAX], count, size);
    mmu_end_stores(emul->mmu);
    if (!host)
        return EMUL_UNSUPPORTED;

    register_write(emul, RDI, width, to + count * size);
    if (reads)
        register_write(emul, RSI, width, from + count * size);
    if (instruction->repeat)
        register_write(emul, RCX, width, wanted - count);
    if (count < wanted)
        return EMUL_AGAIN;
    emul_skip(emul);
    return EMUL_DONE;
}
