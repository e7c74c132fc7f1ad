/* Reads descriptors, and makes the checks of the SDM's "Exception Conditions Checked During a
 * Task Switch", whose order is left to the processor. */
#include "emul/descriptor.h"

#define TYPE_LDT          2U
#define TYPE_CHANGE_TRIES 64

#define PLAIN_DATA (SEGMENT_PRESENT | SEGMENT_CODE_DATA | TYPE_WRITABLE | TYPE_ACCESSED)

static unsigned dpl_of(unsigned attributes)
{
    return (attributes & SEGMENT_DPL) >> SEGMENT_DPL_SHIFT;
}

static bool is_null(u16 selector)
{
    return selector <= SELECTOR_RPL;
}

/* Returns false if the descriptor is beyond its table. */
static bool locate(struct emul *emul, u16 selector, u64 *linear)
{
    u32 offset = selector & ~(SELECTOR_LDT | SELECTOR_RPL);
    struct segment table = *emul_segment(emul, selector & SELECTOR_LDT ? SEG_LDTR : SEG_GDTR);

    *linear = emul_wrap(emul, table.base + offset);
    if (selector & SELECTOR_LDT && !(table.attributes & SEGMENT_PRESENT))
        return false;
    return offset + DESCRIPTOR_SIZE - 1 <= table.limit;
}

void descriptor_unpack(u64 raw, u16 selector, struct segment *segment)
{
    *segment = (struct segment){
        .base = (raw >> 16 & BITS(23, 0)) | (raw >> 32 & BITS(31, 24)),
        .limit = (u32)((raw & BITS(15, 0)) | (raw >> 32 & BITS(19, 16))),
        .selector = selector,
        .attributes = (u16)(raw >> 40 & ~BITS(11, 8)),
    };
    if (segment->attributes & SEGMENT_GRANULAR)
        segment->limit = segment->limit << PAGE_SHIFT | (u32)(PAGE_SIZE - 1);
}

enum emul_result descriptor_read(struct emul *emul, u16 selector, enum exception_vector invalid,
                                 struct segment *segment)
{
    struct access access;
    u64 linear;

    if (is_null(selector) || !locate(emul, selector, &linear))
        return emul_raise(emul, invalid, selector_error_code(selector));
    EMUL_TRY(access_open_linear(emul, linear, DESCRIPTOR_SIZE, ACCESS_READ, &access));
    descriptor_unpack(access_load(emul, &access), selector, segment);
    return EMUL_DONE;
}

enum emul_result descriptor_open_type(struct emul *emul, u16 selector, struct access *type)
{
    u64 linear;

    locate(emul, selector, &linear);
    return access_open_linear(emul, emul_wrap(emul, linear + DESCRIPTOR_TYPE_BYTE), 1, PF_WRITE,
                              type);
}

/* Bounded, because another vCPU could rewrite the byte for ever. Its write then simply wins. */
bool descriptor_change_type(struct emul *emul, const struct access *type, u8 bit, bool set)
{
    u8 old = (u8)access_load(emul, type);

    for (unsigned i = 0; i < TYPE_CHANGE_TRIES; i++) {
        u8 value = set ? old | bit : old & ~bit;

        if (value == old)
            return false;
        if (access_replace(emul, type, &old, &value))
            break;
    }
    return true;
}

void descriptor_load_selectors(struct emul *emul, const u16 *selectors)
{
    bool vm86 = emul->registers->rflags & RFLAGS_VM;

    emul->cpl = vm86 ? 3 : selectors[SEG_CS] & SELECTOR_RPL;
    for (unsigned which = SEG_ES; which <= SEG_LDTR; which++) {
        struct segment segment = {
            .selector = selectors[which],
            .attributes = (u16)(emul->cpl << SEGMENT_DPL_SHIFT),
        };

        if (vm86 && which != SEG_LDTR) {
            segment.base = (u64)segment.selector << 4;
            segment.limit = UINT16_MAX;
            segment.attributes |= PLAIN_DATA;
        } else if (which == SEG_CS) {
            /* A vCPU cannot be entered without a code segment, even to take a fault. */
            segment.attributes |= PLAIN_DATA | TYPE_CODE;
        }
        emul->ops->set_segment(emul, which, &segment);
    }
}

static bool suits(const struct emul *emul, enum segment_register which,
                  const struct segment *segment)
{
    unsigned attributes = segment->attributes, dpl = dpl_of(attributes);
    unsigned rpl = segment->selector & SELECTOR_RPL;
    bool conforming = attributes & TYPE_CODE && attributes & TYPE_CONFORMING;

    if (which == SEG_LDTR)
        return (attributes & (SEGMENT_PRESENT | SEGMENT_CODE_DATA | SEGMENT_TYPE)) ==
               (SEGMENT_PRESENT | TYPE_LDT);
    if (!(attributes & SEGMENT_CODE_DATA))
        return false;
    if (which == SEG_CS)
        return attributes & TYPE_CODE && (conforming ? dpl <= rpl : dpl == rpl);
    if (which == SEG_SS)
        return segment_is_writable(attributes) && dpl == emul->cpl && rpl == emul->cpl;
    return segment_is_readable(attributes) && (conforming || dpl >= MAX(rpl, emul->cpl));
}

static enum emul_result load_segment(struct emul *emul, enum segment_register which, u16 selector)
{
    struct segment segment = {0};
    struct access type;

    if (is_null(selector) && which != SEG_CS && which != SEG_SS)
        return EMUL_DONE;
    EMUL_TRY(descriptor_read(emul, selector, VECTOR_TS, &segment));
    if (!suits(emul, which, &segment))
        return emul_raise(emul, VECTOR_TS, selector_error_code(selector));
    if (!(segment.attributes & SEGMENT_PRESENT))
        return emul_raise(emul, which == SEG_SS ? VECTOR_SS : VECTOR_NP,
                          selector_error_code(selector));
    if (which != SEG_LDTR && !(segment.attributes & TYPE_ACCESSED)) {
        EMUL_TRY(descriptor_open_type(emul, selector, &type));
        descriptor_change_type(emul, &type, TYPE_ACCESSED, true);
        segment.attributes |= TYPE_ACCESSED;
    }
    emul->ops->set_segment(emul, which, &segment);
    return EMUL_DONE;
}

/* The stack comes early, so that a fault on a later segment can be delivered on it. An LDT
 * selector that points into an LDT fails by itself, since there is none yet. */
enum emul_result descriptor_load_all(struct emul *emul, const u16 *selectors)
{
    static const u8 order[] = {SEG_LDTR, SEG_SS, SEG_CS, SEG_DS, SEG_ES, SEG_FS, SEG_GS};
    unsigned count = emul->registers->rflags & RFLAGS_VM ? 1 : COUNT_OF(order);

    for (unsigned i = 0; i < count; i++)
        EMUL_TRY(load_segment(emul, order[i], selectors[order[i]]));
    return EMUL_DONE;
}
