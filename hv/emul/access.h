/* The emulator's way into guest memory. An access is first opened, which makes every check that
 * can fault, and then read or written, which cannot fail. */
#pragma once

#include "emul/breakpoints.h"
#include "mmu/base/bytes.h"

/* Passes on any result but success. */
#define EMUL_TRY(expression)                                                                       \
    do {                                                                                           \
        enum emul_result tried = (expression);                                                     \
        if (unlikely(tried != EMUL_DONE))                                                          \
            return tried;                                                                          \
    } while (0)

#define ACCESS_READ 0U

/* The type field of a code or data segment. */
#define TYPE_ACCESSED    1U
#define TYPE_WRITABLE    2U /* data */
#define TYPE_READABLE    2U /* code */
#define TYPE_EXPAND_DOWN 4U /* data */
#define TYPE_CONFORMING  4U /* code */
#define TYPE_CODE        8U

struct access {
    unsigned size;
    unsigned first_size; /* what lies in the first page */
    struct translation page[2];
};

static inline const struct paging_state *emul_paging(const struct emul *emul)
{
    return &emul->mmu->walker.state;
}

static inline unsigned bytes_left_in_page(u64 address)
{
    return (unsigned)(PAGE_SIZE - address % PAGE_SIZE);
}

static inline bool segment_is_readable(unsigned attributes)
{
    return !(attributes & TYPE_CODE) || attributes & TYPE_READABLE;
}

static inline bool segment_is_writable(unsigned attributes)
{
    return (attributes & (TYPE_CODE | TYPE_WRITABLE)) == TYPE_WRITABLE;
}

/* Begins an instruction: reads the code size, CPL and DR7, on which all that follows depends. */
static inline void emul_read_mode(struct emul *emul)
{
    if (unlikely(emul->holds_state))
        return;

    struct emul_mode mode = emul->ops->mode(emul);

    emul->cpl = mode.cpl;
    emul->dr7 = emul->ops->read_dr7(emul);
    emul->breakpoints_hit = 0;
    if (likely(mode.cs_attributes & SEGMENT_LONG && emul_paging(emul)->efer & EFER_LMA))
        emul->code_size = 8;
    else
        emul->code_size = mode.cs_attributes & SEGMENT_BIG ? 4 : 2;
}

/* Good until the next call for the same register. */
static inline const struct segment *emul_segment(struct emul *emul, enum segment_register which)
{
    if (!(emul->known_segments & 1U << which)) {
        emul->ops->get_segment(emul, which, &emul->segments[which]);
        emul->known_segments |= (u16)(emul->holds_state << which);
    }
    return &emul->segments[which];
}

static inline void emul_set_segment(struct emul *emul, enum segment_register which,
                                    const struct segment *segment)
{
    emul->ops->set_segment(emul, which, segment);
    emul->segments[which] = *segment;
    emul->known_segments |= (u16)(emul->holds_state << which);
}

/* Whether every offset in 4 GiB can be written, so that none needs a check. */
static inline bool segment_is_unlimited(const struct segment *segment)
{
    unsigned wanted = SEGMENT_PRESENT | SEGMENT_CODE_DATA | TYPE_WRITABLE;

    return (segment->attributes & (wanted | TYPE_CODE | TYPE_EXPAND_DOWN)) == wanted &&
           segment->limit == UINT32_MAX;
}

static inline bool segment_is_flat_stack(const struct segment *segment)
{
    return segment_is_unlimited(segment) && !segment->base && segment->attributes & SEGMENT_BIG;
}

/* What the page walk needs to know of the privilege of an instruction's own data accesses. */
static inline unsigned access_privilege(const struct emul *emul)
{
    if (emul->cpl == 3)
        return PF_USER;
    return emul->registers->rflags & RFLAGS_AC ? ACCESS_SMAP_EXEMPT : 0;
}

/* Records an exception that has an error code, and returns EMUL_FAULT. */
enum emul_result emul_raise(struct emul *emul, enum exception_vector vector, u32 error_code);
enum emul_result access_walk_failed(struct emul *emul, enum walk_result result, u64 linear,
                                    const struct translation *translation);

static inline enum emul_result access_translate(struct emul *emul, u64 linear, unsigned kind,
                                                struct translation *translation)
{
    enum walk_result result = mmu_translate(emul->mmu, GVA(linear), kind, translation);

    return likely(result == WALK_OK) ? EMUL_DONE
                                     : access_walk_failed(emul, result, linear, translation);
}

/* Segmentation alone, without its checks. */
u64 access_linear_address(struct emul *emul, enum segment_register which, u64 offset);
/* Paging alone. `kind` is as for mmu_translate; `size` is at most a page. */
enum emul_result access_open_linear(struct emul *emul, u64 linear, unsigned size, unsigned kind,
                                    struct access *access);
/* An instruction's operand. `kind` is ACCESS_READ or PF_WRITE. */
enum emul_result access_open(struct emul *emul, enum segment_register which, u64 offset,
                             unsigned size, unsigned kind, struct access *access);

void access_read(struct emul *emul, const struct access *access, void *to);
void access_write(struct emul *emul, const struct access *access, const void *from);
/* For 1, 2, 4 or 8 bytes. */
u64 access_load(struct emul *emul, const struct access *access);

/* False if a LOCK on this would be a bus lock, which the hypervisor leaves to the processor. */
bool access_can_lock(const struct access *access);
/* Atomically replaces `old`, which was read from there. False: memory has changed since, and
 * `old` has what is there now. */
bool access_replace(struct emul *emul, const struct access *access, void *old, const void *value);
