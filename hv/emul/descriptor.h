/* Descriptor tables, and the loading of segment registers in a task switch. */
#pragma once

#include "emul/access.h"

#define DESCRIPTOR_SIZE      8
#define DESCRIPTOR_TYPE_BYTE 5

#define SELECTOR_RPL        3U
#define SELECTOR_LDT        4U
#define ERROR_CODE_EXTERNAL 1U

/* Outside long mode, the addresses in descriptor tables wrap at 4 GiB. */
static inline u64 emul_wrap(const struct emul *emul, u64 linear)
{
    return emul_paging(emul)->efer & EFER_LMA ? linear : (u32)linear;
}

static inline u32 selector_error_code(u16 selector)
{
    return selector & ~SELECTOR_RPL;
}

void descriptor_unpack(u64 raw, u16 selector, struct segment *segment);
/* Raises `invalid` if the selector is null or beyond its table. */
enum emul_result descriptor_read(struct emul *emul, u16 selector, enum exception_vector invalid,
                                 struct segment *segment);
/* Opens the byte that holds a descriptor's type, for writing. */
enum emul_result descriptor_open_type(struct emul *emul, u16 selector, struct access *type);
/* Atomically sets or clears a bit of it. False: it was so already. */
bool descriptor_change_type(struct emul *emul, const struct access *type, u8 bit, bool set);

/* `selectors` is indexed by segment register, up to SEG_LDTR. First they are all loaded, with
 * nothing usable behind them; then each descriptor is checked and loaded, until one faults. */
void descriptor_load_selectors(struct emul *emul, const u16 *selectors);
enum emul_result descriptor_load_all(struct emul *emul, const u16 *selectors);
