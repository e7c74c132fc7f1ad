/* The inline checks through which translated code reaches guest memory: invariant 2. */
#include "emul/access.h"
#include "translator/builder.h"

/* A longer range would cross a page, and so fail, more often than sharing it saves. */
#define COVER_MAX 64

struct check {
    enum site_kind kind;
    unsigned size, lead; /* as in a site */
};

static const struct page_table *table_for(const struct builder *b, enum site_kind kind)
{
    return &b->cache->pages.table[kind == SITE_READ ? PAGES_READ : PAGES_WRITTEN];
}

static enum segment_register own_data_segment(const struct builder *b)
{
    return b->code_size == 8 ? SEG_GS : SEG_FS;
}

/* In 32-bit code the other segments but GS are flat, and CS cannot be written. */
bool memory_is_plain(const struct builder *b, const struct instruction *instruction)
{
    return instruction->address_size > 2 && instruction->segment != SEG_CS &&
           (instruction->segment < SEG_FS || instruction->segment == own_data_segment(b));
}

static bool is_constant(const struct instruction *instruction)
{
    return instruction->base >= GPRS && instruction->index >= GPRS;
}

static u64 constant_offset(const struct builder *b)
{
    const struct instruction *instruction = b->instruction;

    return (instruction->displacement + (instruction->base == BASE_RIP ? builder_next_rip(b) : 0)) &
           size_mask(instruction->address_size);
}

struct place memory_offset(struct builder *b)
{
    const struct instruction *instruction = b->instruction;
    struct place place = at_offset(NO_REGISTER, (s64)instruction->displacement);

    if (is_constant(instruction)) {
        emit_constant(&b->out, SPARE, constant_offset(b));
        return at_offset(SPARE, 0);
    }
    if (instruction->base < GPRS)
        place.base = (u8)register_take(b, instruction->base, ADDRESS);
    if (instruction->index < GPRS) {
        place.index = (u8)register_take(b, instruction->index, SPARE);
        place.scale = instruction->scale;
    }
    return place;
}

static struct pending_site *begin_check(struct builder *b, struct check check)
{
    flags_spoil(b);
    b->cover.base = NO_REGISTER;

    struct pending_site *pending = unit_add_site(b, check.kind);

    pending->site.size = (u8)check.size;
    pending->site.lead = (u8)check.lead;
    return pending;
}

/* Turns the guest's address in ADDRESS into the host's. One subtraction and one comparison show
 * that the page is the slot's and that the range stays within it. The CMOV keeps a processor that
 * has mispredicted the jump within that page too. */
static struct place finish_check(struct builder *b, struct pending_site *pending)
{
    const struct site *site = &pending->site;
    const struct page_table *table = table_for(b, site->kind);
    struct emitter *out = &b->out;

    pending->address = RECOVER_SUM;
    emit_load(out, 4, SPARE, in_register(ADDRESS));
    emit_shift(out, OP_SHR, 4, SPARE, PAGE_SHIFT);
    emit_op(out, HOST_MOVZX, 4, SPARE, in_register(SPARE));
    emit_op(out, sized(HOST_SUB_FROM_REG, 8), 8, ADDRESS, at_element(table->guest, SPARE));
    if (site->kind == SITE_LOCKED) {
        emit_op(out, HOST_UNARY, 1, 0, in_register(ADDRESS)); /* test */
        emit_number(out, site->size - 1U, 1);
        unit_jump_to(b, IF_NOT_EQUAL, pending);
    }
    b->cover.length = site->lead + site->size;
    b->cover.writable = site->kind != SITE_READ;
    emit_alu(out, OP_CMP, 8, in_register(ADDRESS), PAGE_SIZE - b->cover.length);
    b->cover.limit_at = out->length - sizeof(u32);
    unit_jump_to(b, IF_ABOVE, pending);
    emit_op(out, HOST_CMOV | IF_ABOVE, 8, ADDRESS, at_field(&b->cache->zero));
    emit_op(out, sized(HOST_ADD_TO_REG, 8), 8, ADDRESS, at_element(table->host, SPARE));
    return at_offset(ADDRESS, site->lead);
}

/* The slot and the offset in the page are known already. */
static struct place check_constant(struct builder *b, struct check check, u64 address)
{
    const struct page_table *table = table_for(b, check.kind);
    struct pending_site *pending = begin_check(b, check);

    pending->address = RECOVER_CONSTANT;
    pending->constant = address;
    memory_check_page(b, table, address, pending);
    return at_offset(ADDRESS, (s64)(address % PAGE_SIZE));
}

void memory_check_page(struct builder *b, const struct page_table *table, u64 address,
                       const struct pending_site *pending)
{
    unit_compare(b, at_field(&table->guest[pages_slot(address)]), 8, align_down(address, PAGE_SIZE),
                 pending);
    emit_load(&b->out, 8, ADDRESS, at_field(&table->host[pages_slot(address)]));
}

static struct place check_based(struct builder *b, struct check check, enum gpr base,
                                s64 displacement)
{
    struct cover *cover = &b->cover;
    s64 offset = cover->base_offset + displacement;

    if (cover->base == base && (cover->writable || check.kind == SITE_READ) && offset >= 0 &&
        offset + check.size <= COVER_MAX) {
        cover->length = MAX(cover->length, (unsigned)offset + check.size);
        store_sized(b->out.bytes + cover->limit_at, PAGE_SIZE - cover->length, sizeof(u32));
        return at_offset(ADDRESS, offset);
    }

    struct pending_site *pending = begin_check(b, check);

    emit_op(&b->out, HOST_LEA, b->code_size, ADDRESS,
            at_offset(register_take(b, base, ADDRESS), displacement - check.lead));
    cover->base = base;
    cover->base_offset = check.lead - displacement;
    return finish_check(b, pending);
}

/* A bit number in a register reaches beyond the operand, in either direction. */
static void add_bit_offset(struct builder *b)
{
    const struct instruction *instruction = b->instruction;
    static const u16 widen[] = {HOST_MOVSX + 1, HOST_MOVSXD, HOST_LOAD + 1};

    emit_op(&b->out, widen[instruction->size / 4], 8, SPARE,
            in_register(register_take(b, instruction->source, SPARE)));
    emit_shift(&b->out, OP_SAR, 8, SPARE, 3);
    emit_alu(&b->out, OP_AND, 8, in_register(SPARE), -(u64)instruction->size);
    emit_op(&b->out, sized(HOST_ADD_TO_REG, 8), instruction->address_size, ADDRESS,
            in_register(SPARE));
}

struct place memory_operand(struct builder *b, unsigned size, bool writes)
{
    const struct instruction *instruction = b->instruction;
    /* A locked access across a cache line would stall the whole machine. */
    bool aligned = instruction->lock || size == 16;
    struct check check = {aligned ? SITE_LOCKED : writes ? SITE_WRITE : SITE_READ, .size = size};
    bool has_bit = alu_tests_bit(instruction->operation) && instruction->source < GPRS;
    bool has_segment = instruction->segment == own_data_segment(b);
    u64 constant = constant_offset(b);

    if (!has_bit && !has_segment && is_constant(instruction) && constant % size == 0)
        return check_constant(b, check, constant);
    if (!has_bit && !has_segment && !aligned && instruction->base < GPRS &&
        instruction->index >= GPRS && instruction->address_size == b->code_size)
        return check_based(b, check, instruction->base, (s64)instruction->displacement);

    struct pending_site *pending = begin_check(b, check);

    emit_op(&b->out, HOST_LEA, instruction->address_size, ADDRESS, memory_offset(b));
    if (has_bit)
        add_bit_offset(b);
    if (has_segment)
        emit_op(&b->out, sized(HOST_ADD_TO_REG, 8), b->code_size, ADDRESS,
                at_field(&b->cache->segment_base));
    if (has_segment && b->code_size == 4)
        emit_op(&b->out, sized(HOST_OR_TO_REG, 8), 8, ADDRESS, at_field(&b->cache->segment_bar));
    return finish_check(b, pending);
}

/* A range can grow only upwards, so the first of a row of pushes checks for them all. */
static unsigned bytes_pushed_later(const struct builder *b)
{
    unsigned bytes = 0;

    for (unsigned i = b->done + 1; i < b->count && bytes + 2 * b->code_size <= COVER_MAX; i++) {
        if (b->instructions[i].operation != OP_PUSH || b->instructions[i].source == OPERAND_MEMORY)
            break;
        bytes += b->code_size;
    }
    return bytes;
}

struct place memory_stack(struct builder *b, enum gpr base, bool pushes)
{
    unsigned size = b->code_size;

    if (pushes)
        return check_based(b, (struct check){SITE_WRITE, size, bytes_pushed_later(b)}, base,
                           -(s64)size);
    return check_based(b, (struct check){SITE_READ, size, 0}, base, 0);
}

void memory_move_stack(struct builder *b, s64 bytes)
{
    emit_op(&b->out, HOST_LEA, b->code_size, GUEST_RSP, at_offset(GUEST_RSP, bytes));
    if (b->cover.base == RSP)
        b->cover.base_offset += bytes;
}
