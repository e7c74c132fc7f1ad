/* Two 8259As, the slave on the master's line 2. An edge stays latched until it is acknowledged. */
#include "dev/parts.h"

#define ICW1           0x10
#define ICW1_NEEDS_4   0x01
#define ICW1_SINGLE    0x02
#define ICW4_AUTO_EOI  0x02
#define OCW2_LINE      0x07
#define OCW2_EOI       0x20
#define OCW2_SPECIFIC  0x40
#define OCW2_ROTATE    0x80
#define OCW3           0x08
#define OCW3_ISR       0x01
#define OCW3_SET_READ  0x02
#define OCW3_POLL      0x04
#define OCW3_MASK_MODE 0x20
#define OCW3_SET_MASK  0x40
#define POLL_FOUND     0x80

#define ALWAYS_EDGE_IRQS (BITS(2, 0) | BIT(8) | BIT(13))
#define BIOS_MASTER_BASE 0x08
#define BIOS_SLAVE_BASE  0x70
#define NO_LINE          (-1)

void pic_reset(struct pic *pic)
{
    pic->master = (struct pic_chip){.vector_base = BIOS_MASTER_BASE,
                                    .mask = (u8)~BIT(IRQ_CASCADE),
                                    .level_triggered = (u8)LEVEL_TRIGGERED_IRQS};
    pic->slave = (struct pic_chip){.vector_base = BIOS_SLAVE_BASE,
                                   .mask = UINT8_MAX,
                                   .level_triggered = LEVEL_TRIGGERED_IRQS >> PIC_LINES};
}

void pic_set_irq(struct pic *pic, unsigned irq, bool level)
{
    struct pic_chip *chip = irq < PIC_LINES ? &pic->master : &pic->slave;
    u8 bit = BIT(irq % PIC_LINES);

    if (level)
        chip->latched |= bit & ~chip->asserted;
    chip->asserted = level ? chip->asserted | bit : chip->asserted & ~bit;
}

static int most_urgent(const struct pic_chip *chip, u8 lines)
{
    if (!lines)
        return NO_LINE;
    return (__builtin_ctz((lines | lines << PIC_LINES) >> chip->top_line) + chip->top_line) %
           PIC_LINES;
}

static u8 blocking(const struct pic_chip *chip)
{
    return chip->special_mask ? chip->in_service & ~chip->mask : chip->in_service;
}

static u8 own_requests(const struct pic_chip *chip)
{
    return (chip->latched & ~chip->level_triggered) | (chip->asserted & chip->level_triggered);
}

/* Which of `requests` interrupts now. */
static int winner(const struct pic_chip *chip, u8 requests)
{
    int line = most_urgent(chip, (requests & ~chip->mask) | blocking(chip));

    return line == NO_LINE || blocking(chip) & BIT(line) ? NO_LINE : line;
}

static u8 requests_of(const struct pic *pic, const struct pic_chip *chip)
{
    bool cascade = chip == &pic->master && winner(&pic->slave, own_requests(&pic->slave)) >= 0;

    return own_requests(chip) | (cascade ? BIT(IRQ_CASCADE) : 0);
}

bool pic_output(const struct pic *pic)
{
    return winner(&pic->master, requests_of(pic, &pic->master)) != NO_LINE;
}

static void make_least_urgent(struct pic_chip *chip, int line)
{
    chip->top_line = (line + 1) % PIC_LINES;
}

static int acknowledge(struct pic *pic, struct pic_chip *chip)
{
    int line = winner(chip, requests_of(pic, chip));

    if (line == NO_LINE)
        return NO_LINE;
    chip->latched &= ~BIT(line);
    if (!chip->auto_eoi)
        chip->in_service |= BIT(line);
    else if (chip->rotate_on_auto_eoi)
        make_least_urgent(chip, line);
    return line;
}

int pic_acknowledge(struct pic *pic)
{
    int line = acknowledge(pic, &pic->master);

    if (line == IRQ_CASCADE)
        return pic->slave.vector_base + acknowledge(pic, &pic->slave);
    return line == NO_LINE ? -1 : pic->master.vector_base + line;
}

static struct pic_chip *chip_at(struct board *board, u16 port)
{
    return port >= PORT_PIC_SLAVE ? &board->pic.slave : &board->pic.master;
}

u32 pic_read_port(struct board *board, u16 port)
{
    struct pic_chip *chip = chip_at(board, port);

    if (chip->poll) {
        int line = acknowledge(&board->pic, chip);

        chip->poll = false;
        chipset_route_pic(board);
        return line == NO_LINE ? 0 : POLL_FOUND | line;
    }
    if (port & 1)
        return chip->mask;
    return chip->read_in_service ? chip->in_service : requests_of(&board->pic, chip);
}

static void begin_initialisation(struct pic_chip *chip, u8 value)
{
    *chip = (struct pic_chip){
        .asserted = chip->asserted,
        .level_triggered = chip->level_triggered,
        .words_awaited =
            BIT(2) | (value & ICW1_SINGLE ? 0 : BIT(3)) | (value & ICW1_NEEDS_4 ? BIT(4) : 0),
    };
}

static void write_data(struct pic_chip *chip, u8 value)
{
    if (!chip->words_awaited)
        chip->mask = value;
    else if (chip->words_awaited & BIT(2))
        chip->vector_base = align_down(value, PIC_LINES);
    else if (chip->words_awaited == BIT(4))
        chip->auto_eoi = value & ICW4_AUTO_EOI;
    chip->words_awaited &= chip->words_awaited - 1;
}

static void write_ocw2(struct pic_chip *chip, u8 value)
{
    int line = value & OCW2_SPECIFIC ? value & OCW2_LINE : most_urgent(chip, blocking(chip));

    if (!(value & (OCW2_SPECIFIC | OCW2_EOI))) {
        chip->rotate_on_auto_eoi = value & OCW2_ROTATE;
    } else if (line != NO_LINE) {
        if (value & OCW2_EOI)
            chip->in_service &= ~BIT(line);
        if (value & OCW2_ROTATE)
            make_least_urgent(chip, line);
    }
}

static void write_ocw3(struct pic_chip *chip, u8 value)
{
    chip->poll = value & OCW3_POLL;
    if (value & OCW3_SET_READ)
        chip->read_in_service = value & OCW3_ISR;
    if (value & OCW3_SET_MASK)
        chip->special_mask = value & OCW3_MASK_MODE;
}

void pic_write_port(struct lapic *from, u16 port, u32 value)
{
    struct pic_chip *chip = chip_at(from->board, port);

    if (port & 1)
        write_data(chip, value);
    else if (value & ICW1)
        begin_initialisation(chip, value);
    else if (value & OCW3)
        write_ocw3(chip, value);
    else
        write_ocw2(chip, value);
    chipset_route_pic(from->board);
}

u32 pic_read_trigger(struct board *board, u16 port)
{
    return (port & 1 ? board->pic.slave : board->pic.master).level_triggered;
}

void pic_write_trigger(struct lapic *from, u16 port, u32 value)
{
    struct pic *pic = &from->board->pic;

    if (port & 1)
        pic->slave.level_triggered = value & ~(ALWAYS_EDGE_IRQS >> PIC_LINES);
    else
        pic->master.level_triggered = value & ~ALWAYS_EDGE_IRQS;
    chipset_route_pic(from->board);
}
