/* The PC's two 8259A interrupt controllers. Every caller holds the chipset's lock. */
#pragma once

#include "dev/lapic.h"

#define PIC_LINES 8

struct pic_chip {
    u8 asserted, latched, in_service, mask, level_triggered; /* a bit for each line */
    u8 vector_base;
    u8 top_line;      /* the one with the highest priority */
    u8 words_awaited; /* a bit for each initialisation word still to come */
    bool auto_eoi, rotate_on_auto_eoi, special_mask, read_in_service, poll;
};

struct pic {
    struct pic_chip master, slave;
};

void pic_reset(struct pic *pic);
void pic_set_irq(struct pic *pic, unsigned irq, bool level);
bool pic_output(const struct pic *pic);
/* Returns the vector, or -1 if the request has gone. */
int pic_acknowledge(struct pic *pic);

/* `irq` is one of the master's. */
static inline bool pic_masks(const struct pic *pic, unsigned irq)
{
    return pic->master.mask & BIT(irq);
}

u32 pic_read_port(struct board *board, u16 port);
void pic_write_port(struct lapic *from, u16 port, u32 value);
/* The edge/level control registers. */
u32 pic_read_trigger(struct board *board, u16 port);
void pic_write_trigger(struct lapic *from, u16 port, u32 value);
