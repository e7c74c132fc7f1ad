/* Segmentation, paging and MMIO for the emulator's memory accesses (SDM vol. 3, ch. 3 to 5). */
#include "emul/access.h"

#include "lib/string.h"

#define CACHE_LINE_BYTES 64

NOINLINE enum emul_result emul_raise(struct emul *emul, enum exception_vector vector,
                                     u32 error_code)
{
    emul->fault = (struct emul_fault){
        .vector = vector,
        .has_error_code = emul_paging(emul)->cr0 & CR0_PE,
        .error_code = error_code,
    };
    return EMUL_FAULT;
}

NOINLINE enum emul_result access_walk_failed(struct emul *emul, enum walk_result result, u64 linear,
                                             const struct translation *translation)
{
    if (result == WALK_TABLE_NOT_RAM) {
        emul->fault.address = translation->gpa.addr;
        return EMUL_TABLE_NOT_RAM;
    }
    emul_raise(emul, VECTOR_PF, translation->error_code);
    emul->fault.address = linear;
    return EMUL_FAULT;
}

u64 access_linear_address(struct emul *emul, enum segment_register which, u64 offset)
{
    if (likely(emul->code_size == 8 && which < SEG_FS))
        return offset;

    u64 linear = emul_segment(emul, which)->base + offset;

    return emul->code_size == 8 ? linear : (u32)linear;
}

static NOINLINE bool segment_allows(struct emul *emul, enum segment_register which, u64 offset,
                                    unsigned size, unsigned kind)
{
    struct segment segment = *emul_segment(emul, which);
    u64 last = offset + size - 1;
    unsigned attributes = segment.attributes;

    if (emul_paging(emul)->cr0 & CR0_PE && !(emul->registers->rflags & RFLAGS_VM)) {
        if (!(attributes & SEGMENT_PRESENT))
            return false;
        if (!(kind & PF_WRITE ? segment_is_writable(attributes) : segment_is_readable(attributes)))
            return false;
    }
    if ((attributes & (TYPE_CODE | TYPE_EXPAND_DOWN)) == TYPE_EXPAND_DOWN)
        return offset > segment.limit &&
               last <= (attributes & SEGMENT_BIG ? UINT32_MAX : UINT16_MAX);
    return last <= segment.limit || segment.limit == UINT32_MAX;
}

/* Beside translated code there was no exit to tell the MMU that a protected table is written. */
static enum emul_result open_page(struct emul *emul, u64 linear, unsigned kind,
                                  struct translation *page)
{
    EMUL_TRY(access_translate(emul, linear, kind, page));
    if (unlikely(emul->holds_state))
        emul->would_exit |=
            !page->host || (kind & PF_WRITE && mmu_trap_write(emul->mmu, page->gpa));
    return EMUL_DONE;
}

/* The first page gets no dirty bit unless the second can be written too. */
static NOINLINE enum emul_result open_two_pages(struct emul *emul, u64 linear, unsigned kind,
                                                struct access *access)
{
    u64 second = linear + access->first_size;

    if (emul->code_size != 8)
        second = (u32)second;
    if (breakpoints_armed(emul))
        breakpoints_note_memory(emul, second, access->size - access->first_size, kind & PF_WRITE);
    EMUL_TRY(access_translate(emul, linear, kind | ACCESS_PEEK, &access->page[0]));
    EMUL_TRY(open_page(emul, second, kind, &access->page[1]));
    return open_page(emul, linear, kind, &access->page[0]);
}

enum emul_result access_open_linear(struct emul *emul, u64 linear, unsigned size, unsigned kind,
                                    struct access *access)
{
    access->size = size;
    access->first_size = MIN(size, bytes_left_in_page(linear));
    if (unlikely(breakpoints_armed(emul)))
        breakpoints_note_memory(emul, linear, access->first_size, kind & PF_WRITE);
    if (unlikely(access->first_size != size))
        return open_two_pages(emul, linear, kind, access);
    return open_page(emul, linear, kind, &access->page[0]);
}

/* The manuals leave the order of an access's faults open. Both vendors check alignment after the
 * segment and before paging, but Intel does so before it sees that the last byte is not canonical.
 */
static NOINLINE bool alignment_faults(struct emul *emul, u64 linear, bool allowed)
{
    if (emul->cpl != 3 || !(emul->registers->rflags & RFLAGS_AC) ||
        !(emul_paging(emul)->cr0 & CR0_AM))
        return false;
    return allowed || (emul->code_size == 8 && is_canonical(linear) && emul->ops->is_intel(emul));
}

enum emul_result access_open(struct emul *emul, enum segment_register which, u64 offset,
                             unsigned size, unsigned kind, struct access *access)
{
    u64 linear = access_linear_address(emul, which, offset);
    bool allowed = emul->code_size == 8 ? is_canonical(linear) && is_canonical(linear + size - 1)
                                        : segment_allows(emul, which, offset, size, kind);

    if (unlikely(linear & (size - 1)) && alignment_faults(emul, linear, allowed))
        return emul_raise(emul, VECTOR_AC, 0);
    if (unlikely(!allowed))
        return emul_raise(emul, which == SEG_SS ? VECTOR_SS : VECTOR_GP, 0);
    return access_open_linear(emul, linear, size, kind | access_privilege(emul), access);
}

/* The largest access that a device can be asked for. */
static unsigned mmio_piece(unsigned size)
{
    return size >= sizeof(u64) ? sizeof(u64) : 1U << (31 - __builtin_clz(size));
}

static NOINLINE void read_page(struct emul *emul, const struct translation *page, u8 *to,
                               unsigned size)
{
    if (page->host) {
        memcpy(to, page->host, size);
        return;
    }
    for (unsigned done = 0; done < size;) {
        unsigned piece = mmio_piece(size - done);
        u64 value = emul->ops->read_mmio(emul, GPA(page->gpa.addr + done), piece);

        for (; piece; piece--, value >>= 8)
            to[done++] = (u8)value;
    }
}

static NOINLINE void write_mmio(struct emul *emul, gpa_t gpa, const u8 *from, unsigned size)
{
    for (unsigned done = 0, piece; done < size; done += piece) {
        piece = mmio_piece(size - done);
        emul->ops->write_mmio(emul, GPA(gpa.addr + done), piece, load_sized(from + done, piece));
    }
}

static void write_page(struct emul *emul, const struct translation *page, const u8 *from,
                       unsigned size)
{
    if (page->host)
        mmu_write_physical(emul->mmu, page->gpa, from, size);
    else
        write_mmio(emul, page->gpa, from, size);
}

void access_read(struct emul *emul, const struct access *access, void *to)
{
    unsigned first = access->first_size;

    read_page(emul, &access->page[0], to, first);
    if (first != access->size)
        read_page(emul, &access->page[1], (u8 *)to + first, access->size - first);
}

void access_write(struct emul *emul, const struct access *access, const void *from)
{
    unsigned first = access->first_size;

    write_page(emul, &access->page[0], from, first);
    if (unlikely(first != access->size))
        write_page(emul, &access->page[1], (const u8 *)from + first, access->size - first);
}

u64 access_load(struct emul *emul, const struct access *access)
{
    u64 value = 0;

    if (likely(access->page[0].host && access->first_size == access->size))
        return load_sized(access->page[0].host, access->size);
    access_read(emul, access, &value);
    return value;
}

bool access_can_lock(const struct access *access)
{
    if (access->page[0].host)
        return access->page[0].gpa.addr % CACHE_LINE_BYTES + access->size <= CACHE_LINE_BYTES;
    return access->first_size == access->size || !access->page[1].host;
}

bool access_replace(struct emul *emul, const struct access *access, void *old, const void *value)
{
    if (access->page[0].host)
        return mmu_compare_exchange(emul->mmu, access->page[0].gpa, old, value, access->size);
    access_write(emul, access, value);
    return true;
}
