/* Reads ELF headers of either class into one form, and loads what they describe. */
#include "loader/elf.h"

#include "lib/string.h"

#define CLASS_32       1
#define CLASS_64       2
#define LOW_BYTE_FIRST 1
#define MACHINE_386    3
#define MACHINE_X86_64 62
#define SEGMENT_LOAD   1
#define SEGMENT_NOTES  4

/* These bound the work that a hostile file can ask for. */
#define MAX_SEGMENTS 64
#define MAX_NOTES    1024

struct elf_identity {
    u8 magic[4], class, byte_order, unused[10];
    u16 type, machine;
    u32 version;
};

#define ELF_HEADER(word)                                                                           \
    struct {                                                                                       \
        struct elf_identity identity;                                                              \
        word entry, segments, sections;                                                            \
        u32 flags;                                                                                 \
        u16 header_size, segment_size, segment_count, unused[3];                                   \
    }

typedef ELF_HEADER(u32) elf32_header;
typedef ELF_HEADER(u64) elf_header;

struct elf32_segment {
    u32 type, offset, virtual, physical, file_size, memory_size, flags, alignment;
};

struct elf_segment {
    u32 type, flags;
    u64 offset, virtual, physical, file_size, memory_size, alignment;
};

struct elf_note {
    u32 owner_size, value_size, type;
};

_Static_assert(sizeof(elf32_header) == 52 && sizeof(elf_header) == 64, "ELF headers");
_Static_assert(sizeof(struct elf32_segment) == 32 && sizeof(struct elf_segment) == 56, "segments");

bool elf_recognize(const struct load *load)
{
    const void *magic = load_peek(load, 0, 4);

    return magic && !memcmp(magic, "\177ELF", 4);
}

static bool read_header(struct load *load, elf_header *header)
{
    if (!load_read(load, 0, header, sizeof(*header)))
        return false;

    const struct elf_identity *identity = &header->identity;
    bool narrow = identity->class == CLASS_32;

    if ((!narrow && identity->class != CLASS_64) || identity->byte_order != LOW_BYTE_FIRST ||
        (identity->machine != MACHINE_386 && identity->machine != MACHINE_X86_64))
        return load_refuse(load, "an ELF file for another processor than x86");
    if (narrow) {
        elf32_header header32;

        memcpy(&header32, header, sizeof(header32));
        header->entry = header32.entry;
        header->segments = header32.segments;
        header->segment_size = header32.segment_size;
        header->segment_count = header32.segment_count;
    }
    if (!header->segment_count || header->segment_count > MAX_SEGMENTS ||
        header->segment_size < (narrow ? sizeof(struct elf32_segment) : sizeof(struct elf_segment)))
        return load_refuse(load, "an ELF file without a usable table of segments");
    return load_read(load, header->segments, NULL,
                     (u64)header->segment_count * header->segment_size);
}

/* read_header has checked that the table is in the file. */
static struct elf_segment segment_at(const struct load *load, const elf_header *header, u64 index)
{
    const void *from = load_peek(load, header->segments + index * header->segment_size, 0);
    struct elf32_segment narrow;
    struct elf_segment segment;

    if (header->identity.class == CLASS_64) {
        memcpy(&segment, from, sizeof(segment));
        return segment;
    }
    memcpy(&narrow, from, sizeof(narrow));
    return (struct elf_segment){narrow.type,        narrow.flags,    narrow.offset,
                                narrow.virtual,     narrow.physical, narrow.file_size,
                                narrow.memory_size, narrow.alignment};
}

bool elf_check(struct load *load)
{
    elf_header header;

    if (!read_header(load, &header))
        return false;
    for (unsigned index = 0; index < header.segment_count; index++) {
        struct elf_segment segment = segment_at(load, &header, index);

        if (segment.file_size && !load_read(load, segment.offset, NULL, segment.file_size))
            return false;
    }
    return true;
}

static bool search_notes(const struct load *load, const struct elf_segment *segment,
                         const char *owner, u32 type, u64 *value)
{
    const u8 *notes = load_peek(load, segment->offset, segment->file_size);
    u64 alignment = segment->alignment == sizeof(u64) ? sizeof(u64) : sizeof(u32);
    struct elf_note note;
    u64 at = 0;

    for (unsigned seen = 0; notes && seen < MAX_NOTES; seen++) {
        if (at + sizeof(note) > segment->file_size)
            break;
        memcpy(&note, notes + at, sizeof(note));

        u64 value_at = align_up(at + sizeof(note) + note.owner_size, alignment);

        if (value_at + note.value_size > segment->file_size)
            break;
        if (note.type == type && note.owner_size == strlen(owner) + 1 &&
            !memcmp(notes + at + sizeof(note), owner, note.owner_size) &&
            (note.value_size == sizeof(u32) || note.value_size == sizeof(u64))) {
            *value = 0;
            memcpy(value, notes + value_at, note.value_size);
            return true;
        }
        at = align_up(value_at + note.value_size, alignment);
    }
    return false;
}

bool elf_find_note(const struct load *load, const char *owner, u32 type, u64 *value)
{
    struct error ignored;
    struct load quiet = {.request = load->request, .error = &ignored};
    elf_header header;

    if (!elf_recognize(load) || !read_header(&quiet, &header))
        return false;
    for (unsigned index = 0; index < header.segment_count; index++) {
        struct elf_segment segment = segment_at(load, &header, index);

        if (segment.type == SEGMENT_NOTES && search_notes(load, &segment, owner, type, value))
            return true;
    }
    return false;
}

/* A file's own entry point is virtual by the standard, though some kernels give the physical. */
static bool find_entry(struct load *load, const elf_header *header, u64 entry, bool virtual)
{
    for (unsigned index = 0; index < header->segment_count; index++) {
        struct elf_segment segment = segment_at(load, header, index);
        u64 offset = entry - (virtual ? segment.virtual : segment.physical);

        if (segment.type == SEGMENT_LOAD && offset < segment.file_size) {
            load->entry->registers.rip = segment.physical + offset;
            return true;
        }
    }
    return false;
}

bool elf_load(struct load *load, const u64 *entry)
{
    elf_header header;

    if (!read_header(load, &header))
        return false;
    for (unsigned index = 0; index < header.segment_count; index++) {
        struct elf_segment segment = segment_at(load, &header, index);

        if (segment.type == SEGMENT_LOAD && (segment.memory_size || segment.file_size) &&
            !load_segment(load, segment.physical, segment.memory_size, segment.offset,
                          segment.file_size))
            return false;
    }
    return (!entry && find_entry(load, &header, header.entry, true)) ||
           find_entry(load, &header, entry ? *entry : header.entry, false) ||
           load_refuse(load, "damaged: its entry point is in none of its segments");
}
