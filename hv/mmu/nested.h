/* Nested page tables: the guest-physical map in the form that the processor walks. */
#pragma once

#include "mmu/guest_map.h"

/* A vendor's entry format. In every format an absent entry is 0, bit 0 means readable, bit 1
 * writable, and bit 7 marks a large page. */
struct nested_format {
    u64 table_flags;  /* of an entry that points to a table */
    u64 page_flags;   /* of an entry that maps write-back RAM with all rights */
    u64 accessed;     /* the bit that the processor sets in a used entry, or 0 if there is none */
    u64 dirty;        /* likewise, for a written page */
    u64 largest_page; /* in bytes */
};

enum nested_layout {
    NESTED_FOUR_LEVEL,
    NESTED_STDP, /* two levels of 2 MiB tables */
};

struct nested_tables {
    enum nested_layout layout;
    u64 page_size; /* the largest in use */
    u64 *root;     /* the start of one allocation that holds all the tables */
    u64 size, used;
};

/* `page_size` 0 asks for the largest that fits. */
bool nested_create(struct nested_tables *nested, const struct guest_map *map,
                   const struct nested_format *format, enum nested_layout layout, u64 page_size,
                   struct error *error);
void nested_destroy(struct nested_tables *nested);

/* The entries that a walk reads, from the root down. Returns how many; the last may be absent. */
unsigned nested_walk(const struct nested_tables *nested, gpa_t gpa, u64 entries[4]);
