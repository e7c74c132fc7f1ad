/* The ways into and out of a kernel, and the instructions that change its system flags, in their
 * common forms (SDM vol. 2, and vol. 3, "Interrupt and Exception Handling"). Each makes all its
 * checks first, and leaves to the processor whatever is unusual or would fault. */
#include "emul/descriptor.h"
#include "emul/operand.h"

#define GATE_INTERRUPT (SEGMENT_PRESENT | 0xeU)
#define GATE_KEEPS_IF  1U /* a trap gate */
#define TSS_IS_WIDE    8U /* in the type: not a 286's */
#define TSS_STACK_0    4
#define TSS_IST        28 /* where entry 0 would be */
#define FRAME_WORDS    6

/* What may be loaded at CPL 0: all but the reserved flags, VM, RF, VIF and VIP. */
#define POPPED_FLAGS  UINT64_C(0x247fd5)
#define VIRTUAL_FLAGS BITS(20, 19)

#define ANY_SEGMENT (SEGMENT_PRESENT | SEGMENT_CODE_DATA | SEGMENT_GRANULAR | TYPE_ACCESSED)
#define FLAT_CODE   (ANY_SEGMENT | SEGMENT_LONG | TYPE_CODE | TYPE_READABLE)
#define FLAT_STACK  (ANY_SEGMENT | SEGMENT_BIG | TYPE_WRITABLE)

/* Where control goes. */
struct context {
    struct segment code, stack;
    u64 rip, rsp, rflags;
};

static unsigned kernel_width(const struct emul *emul)
{
    return emul_paging(emul)->efer & EFER_LMA ? 8 : 4;
}

static bool open_ram(struct emul *emul, u64 linear, unsigned size, unsigned kind,
                     struct access *access)
{
    u64 last = linear + size - 1;

    return is_canonical(linear) && is_canonical(last) &&
           emul_wrap(emul, linear | last) == (linear | last) &&
           access_open_linear(emul, linear, size, kind, access) == EMUL_DONE &&
           access->page[0].host && (access->first_size == size || access->page[1].host);
}

static bool read_ram(struct emul *emul, u64 linear, void *to, unsigned size, unsigned kind)
{
    struct access access;

    if (!open_ram(emul, linear, size, kind, &access))
        return false;
    access_read(emul, &access, to);
    return true;
}

static bool read_table(struct emul *emul, enum segment_register which, unsigned offset, void *to,
                       unsigned size)
{
    const struct segment *table = emul_segment(emul, which);

    return offset + size - 1 <= table->limit &&
           read_ram(emul, table->base + offset, to, size, ACCESS_READ);
}

/* In the GDT, of DPL 0, and with nothing for the processor to write back. */
static bool read_kernel_segment(struct emul *emul, u16 selector, struct segment *segment)
{
    unsigned wanted = SEGMENT_PRESENT | SEGMENT_CODE_DATA | TYPE_ACCESSED;
    u64 raw;

    if (!selector || selector & (SELECTOR_LDT | SELECTOR_RPL) ||
        !read_table(emul, SEG_GDTR, selector, &raw, sizeof raw))
        return false;
    descriptor_unpack(raw, selector, segment);
    return (segment->attributes & (wanted | SEGMENT_DPL)) == wanted;
}

static bool find_code(struct emul *emul, u16 selector, struct context *to)
{
    bool wide = kernel_width(emul) == 8;

    return read_kernel_segment(emul, selector, &to->code) &&
           (to->code.attributes & (TYPE_CODE | TYPE_CONFORMING | SEGMENT_LONG | SEGMENT_BIG)) ==
               (TYPE_CODE | (wide ? SEGMENT_LONG : SEGMENT_BIG)) &&
           (wide ? is_canonical(to->rip) : to->rip <= to->code.limit);
}

static bool find_stack(struct emul *emul, u16 selector, struct context *to)
{
    to->stack = (struct segment){0};
    return (!selector && kernel_width(emul) == 8) ||
           (read_kernel_segment(emul, selector, &to->stack) && segment_is_flat_stack(&to->stack));
}

static void change_segment(struct emul *emul, enum segment_register which,
                           const struct segment *segment)
{
    const struct segment *old = &emul->segments[which];

    if (!(emul->known_segments & 1U << which) || old->selector != segment->selector ||
        old->attributes != segment->attributes || old->base != segment->base ||
        old->limit != segment->limit)
        emul_set_segment(emul, which, segment);
}

static bool transfer(struct emul *emul, const struct context *to)
{
    change_segment(emul, SEG_CS, &to->code);
    change_segment(emul, SEG_SS, &to->stack);
    emul->cpl = to->code.selector & SELECTOR_RPL;
    emul->code_size = (u8)kernel_width(emul);
    emul->registers->rip = to->rip;
    emul->registers->gpr[RSP] = to->rsp;
    emul->registers->rflags = to->rflags | RFLAGS_FIXED;
    return true;
}

/* ---- Events ---- */

static bool choose_stack(struct emul *emul, unsigned ist, struct context *to)
{
    u32 inner[2];

    to->stack = *emul_segment(emul, SEG_SS);
    to->rsp = emul_wrap(emul, emul->registers->gpr[RSP]);
    if (kernel_width(emul) == 8) {
        if ((ist || emul->cpl) &&
            !read_table(emul, SEG_TR, ist ? TSS_IST + 8 * ist : TSS_STACK_0, &to->rsp, 8))
            return false;
        to->rsp = align_down(to->rsp, 16);
        return !emul->cpl || find_stack(emul, 0, to);
    }
    if (!emul->cpl)
        return segment_is_flat_stack(&to->stack);
    if (!(emul_segment(emul, SEG_TR)->attributes & TSS_IS_WIDE) ||
        !read_table(emul, SEG_TR, TSS_STACK_0, inner, sizeof inner))
        return false;
    to->rsp = inner[0];
    return find_stack(emul, (u16)inner[1], to);
}

static bool push_frame(struct emul *emul, const u32 *error_code, struct context *to)
{
    const struct registers *registers = emul->registers;
    u64 frame[FRAME_WORDS] = {
        error_code ? *error_code : 0,
        registers->rip,
        emul_segment(emul, SEG_CS)->selector,
        registers->rflags,
        registers->gpr[RSP],
        emul_segment(emul, SEG_SS)->selector,
    };
    unsigned width = kernel_width(emul), first = !error_code;
    unsigned end = width == 8 || emul->cpl ? FRAME_WORDS : FRAME_WORDS - 2;
    u8 *bytes = (u8 *)frame;
    struct access access;

    for (size_t i = 0; width == 4 && i < end; i++)
        store_sized(bytes + 4 * i, frame[i], 4);
    to->rsp -= (u64)(end - first) * width;
    if (!open_ram(emul, to->rsp, (end - first) * width, PF_WRITE, &access))
        return false;
    access_write(emul, &access, bytes + (size_t)first * width);
    return true;
}

static bool deliver(struct emul *emul, u8 vector, const u32 *error_code)
{
    unsigned size = 2 * kernel_width(emul);
    struct context to = {.rflags = emul->registers->rflags & ~(RFLAGS_NT | RFLAGS_RF)};
    u64 gate[2] = {0};

    if (!(emul_paging(emul)->cr0 & CR0_PE) || to.rflags & (RFLAGS_VM | RFLAGS_TF) ||
        breakpoints_armed(emul) || !read_table(emul, SEG_IDTR, vector * size, gate, size))
        return false;

    unsigned type = gate[0] >> 40 & (SEGMENT_PRESENT | SEGMENT_CODE_DATA | SEGMENT_TYPE);

    to.rip = (u16)gate[0] | gate[0] >> 48 << 16 | gate[1] << 32;
    if (!(type & GATE_KEEPS_IF))
        to.rflags &= ~RFLAGS_IF;
    return (type & ~GATE_KEEPS_IF) == GATE_INTERRUPT && !(gate[1] >> 32) &&
           find_code(emul, (u16)(gate[0] >> 16), &to) &&
           choose_stack(emul, gate[0] >> 32 & 7, &to) && push_frame(emul, error_code, &to) &&
           transfer(emul, &to);
}

/* The tables and the stack have the kernel's addresses, even under a 32-bit program. */
bool emul_deliver(struct emul *emul, u8 vector, const u32 *error_code)
{
    u8 interrupted = emul->code_size;

    emul->code_size = (u8)kernel_width(emul);
    if (deliver(emul, vector, error_code))
        return true;
    emul->code_size = interrupted;
    return false;
}

/* ---- Instructions ---- */

/* Reads `count` words of the kernel's own width, and moves nothing. */
static bool peek_words(struct emul *emul, u64 *words, unsigned count)
{
    unsigned width = kernel_width(emul);
    u8 bytes[FRAME_WORDS * sizeof(u64)];

    if (emul->instruction->size != width || emul->code_size != width ||
        (width == 4 && !segment_is_flat_stack(emul_segment(emul, SEG_SS))) ||
        !read_ram(emul, emul_wrap(emul, emul->registers->gpr[RSP]), bytes, count * width,
                  access_privilege(emul)))
        return false;
    for (size_t i = 0; i < count; i++)
        words[i] = load_sized(bytes + i * width, width);
    return true;
}

static bool execute_iret(struct emul *emul)
{
    bool wide = kernel_width(emul) == 8;
    u64 frame[FRAME_WORDS - 1];

    if (emul->registers->rflags & RFLAGS_NT || !peek_words(emul, frame, wide ? 5 : 3) ||
        frame[2] & (RFLAGS_TF | RFLAGS_VM))
        return false;

    struct context to = {
        .rip = frame[0],
        .rsp = wide ? frame[3] : (u32)(emul->registers->gpr[RSP] + 3 * sizeof(u32)),
        .rflags = frame[2] & (POPPED_FLAGS | VIRTUAL_FLAGS | RFLAGS_RF),
    };

    if (!find_code(emul, (u16)frame[1], &to))
        return false;
    to.stack = *emul_segment(emul, SEG_SS);
    return (!wide || find_stack(emul, (u16)frame[4], &to)) && transfer(emul, &to);
}

static bool set_flags(struct emul *emul, u64 mask, u64 flags)
{
    emul->registers->rflags = (emul->registers->rflags & ~mask) | (flags & mask);
    emul_skip(emul);
    return true;
}

static bool execute_popf(struct emul *emul)
{
    u64 flags;

    if (!peek_words(emul, &flags, 1) || flags & RFLAGS_TF)
        return false;
    stack_release(emul, RSP, emul->instruction->size);
    return set_flags(emul, POPPED_FLAGS, flags);
}

/* The segments of SYSCALL and SYSRET come from no table. */
static bool transfer_flat(struct emul *emul, struct context to, u16 code, u16 stack)
{
    u16 dpl = (u16)((code & SELECTOR_RPL) << SEGMENT_DPL_SHIFT);

    to.code = (struct segment){0, UINT32_MAX, code, FLAT_CODE | dpl};
    to.stack = (struct segment){0, UINT32_MAX, stack, FLAT_STACK | dpl};
    to.rsp = emul->registers->gpr[RSP];
    return transfer(emul, &to);
}

static bool execute_syscall(struct emul *emul)
{
    u64 *gpr = emul->registers->gpr;
    u16 selector = (u16)(emul->ops->read_msr(emul, MSR_STAR) >> 32);

    gpr[RCX] = next_rip(emul);
    gpr[R11] = emul->registers->rflags & ~RFLAGS_RF;

    struct context to = {.rip = emul->ops->read_msr(emul, MSR_LSTAR),
                         .rflags = gpr[R11] & ~emul->ops->read_msr(emul, MSR_SYSCALL_MASK)};

    return transfer_flat(emul, to, selector & ~SELECTOR_RPL, selector + DESCRIPTOR_SIZE);
}

static bool execute_sysret(struct emul *emul)
{
    const u64 *gpr = emul->registers->gpr;
    u16 selector = emul->ops->read_msr(emul, MSR_STAR) >> 48 | SELECTOR_RPL;
    struct context to = {.rip = gpr[RCX], .rflags = gpr[R11] & (POPPED_FLAGS | VIRTUAL_FLAGS)};

    return emul->instruction->size == 8 && is_canonical(to.rip) && !(to.rflags & RFLAGS_TF) &&
           transfer_flat(emul, to, selector + 2 * DESCRIPTOR_SIZE, selector + DESCRIPTOR_SIZE);
}

static bool execute_swapgs(struct emul *emul)
{
    struct segment gs = *emul_segment(emul, SEG_GS);
    u64 base = gs.base;

    gs.base = emul->ops->read_msr(emul, MSR_KERNEL_GS_BASE);
    emul_set_segment(emul, SEG_GS, &gs);
    emul->ops->write_msr(emul, MSR_KERNEL_GS_BASE, base);
    emul_skip(emul);
    return true;
}

/* With a 16-bit operand, processors differ over the base's last byte. */
static bool store_table(struct emul *emul, enum segment_register which)
{
    const struct segment *table = emul_segment(emul, which);
    struct PACKED {
        u16 limit;
        u64 base;
    } value = {(u16)table->limit, table->base};
    struct access access;

    if (emul->instruction->size == 2 || emul->code_size == 2 ||
        operand_open(emul, sizeof value.limit + emul->code_size, PF_WRITE, &access) != EMUL_DONE)
        return false;
    access_write(emul, &access, &value);
    emul_skip(emul);
    return true;
}

bool emul_execute_system(struct emul *emul)
{
    enum operation operation = emul->instruction->operation;
    bool has_syscall = emul->code_size == 8 && emul_paging(emul)->efer & EFER_SCE;

    if (emul->registers->rflags & RFLAGS_TF || breakpoints_armed(emul) ||
        (emul->cpl && operation != OP_SYSCALL))
        return false;
    switch (operation) {
    case OP_SYSCALL:
        return has_syscall && execute_syscall(emul);
    case OP_SYSRET:
        return has_syscall && execute_sysret(emul);
    case OP_IRET:
        return execute_iret(emul);
    case OP_SWAPGS:
        return execute_swapgs(emul);
    case OP_SGDT:
    case OP_SIDT:
        return store_table(emul, operation == OP_SGDT ? SEG_GDTR : SEG_IDTR);
    case OP_POPF:
        return execute_popf(emul);
    case OP_STI:
        return set_flags(emul, RFLAGS_IF, RFLAGS_IF);
    case OP_CLAC:
    case OP_STAC: /* with SMAP on, they are sure to exist */
        return emul_paging(emul)->cr4 & CR4_SMAP &&
               set_flags(emul, RFLAGS_AC, operation == OP_STAC ? RFLAGS_AC : 0);
    default:
        return false;
    }
}
