/* Checked reads from a kernel file, and checked placing of its parts in guest memory. */
#include "loader/load.h"

#include "host/serial.h"
#include "lib/format.h"
#include "lib/string.h"

#define COPY_STEP (256 * KIB)

bool load_refuse(struct load *load, const char *problem)
{
    return fail(load->error, "bad_kernel", "%s is %s", load->request->kernel.name, problem);
}

const void *load_peek(const struct load *load, u64 offset, u64 size)
{
    const struct guest_file *kernel = &load->request->kernel;

    if (offset > kernel->size || size > kernel->size - offset)
        return NULL;
    return (const u8 *)kernel->data + offset;
}

bool load_read(struct load *load, u64 offset, void *to, u64 size)
{
    const struct guest_file *kernel = &load->request->kernel;
    const void *from = load_peek(load, offset, size);

    if (!from)
        return fail(load->error, "bad_kernel",
                    "%s is truncated: it has %lu bytes and its headers need %lu; copy it again",
                    kernel->name, kernel->size, offset + MIN(size, UINT64_MAX - offset));
    if (to)
        memcpy(to, from, size);
    return true;
}

bool load_claim(struct load *load, u64 address, u64 size)
{
    const char *name = load->request->kernel.name;

    if (address > GUEST_HOLE_START || size > GUEST_HOLE_START - address)
        return fail(load->error, "bad_kernel",
                    "%s loads %lu bytes at 0x%lx, but a kernel must lie in the first %lu GiB", name,
                    size, address, GUEST_HOLE_START / GIB);
    if (address < MIB && address + size > BOOT_AREA)
        return fail(load->error, "bad_kernel",
                    "%s loads at 0x%lx-0x%lx, but 0x%lx-0x%lx holds the boot information", name,
                    address, address + size - 1, BOOT_AREA, MIB - 1);
    load->kernel_end = MAX(load->kernel_end, address + size);
    return true;
}

/* Leaves out what does not fit in RAM. The console keeps its input however long this takes. */
static void copy_in(const struct load *load, u64 address, const u8 *from, u64 size)
{
    for (u64 done = 0; done < size; done += COPY_STEP) {
        guest_map_write(load->map, GPA(address + done), from + done, MIN(size - done, COPY_STEP));
        serial_keep_up();
    }
}

bool load_segment(struct load *load, u64 address, u64 memory_size, u64 offset, u64 file_size)
{
    if (file_size > memory_size)
        return load_refuse(load, "damaged: a segment is larger in the file than in memory");
    if ((file_size && !load_read(load, offset, NULL, file_size)) ||
        !load_claim(load, address, memory_size))
        return false;
    /* If RAM is short, load_initrd says how much is needed in all. */
    copy_in(load, address, load_peek(load, offset, file_size), file_size);
    return true;
}

bool load_initrd(struct load *load, u64 limit)
{
    const struct guest_file *kernel = &load->request->kernel, *initrd = &load->request->initrd;
    u64 size = initrd->data ? initrd->size : 0;
    u64 start = align_up(MAX(load->kernel_end, MIB), PAGE_SIZE);
    u64 needed = start + align_up(size, PAGE_SIZE);

    limit = align_down(MIN(limit, GUEST_HOLE_START), PAGE_SIZE);
    if (size && needed > limit)
        return fail(load->error, "guest_memory",
                    "%s is too large: it has %lu MiB and %s leaves room for %lu MiB; put the data "
                    "on a `disk`",
                    initrd->name, size / MIB, kernel->name, (limit - MIN(start, limit)) / MIB);
    if (needed > load->map->low_size)
        return fail(load->error, "guest_memory",
                    "too little memory for %s%s%s: loading takes %lu MiB and the VM has %lu MiB; "
                    "raise `memory`",
                    kernel->name, size ? " and " : "", size ? initrd->name : "",
                    align_up(needed, MIB) / MIB, load->map->low_size / MIB);
    if (size) {
        load->initrd_size = size;
        load->initrd_address = align_down(MIN(limit, load->map->low_size) - size, PAGE_SIZE);
        copy_in(load, load->initrd_address, initrd->data, size);
    }
    return true;
}

bool load_cmdline(struct load *load, const char *program, u64 longest)
{
    const char *cmdline = load->request->cmdline;
    u64 length = strlen(cmdline) + (program ? strlen(program) + 1 : 0);

    longest = MIN(longest, BOOT_CMDLINE_SIZE - 1);
    if (length > longest)
        return fail(load->error, "bad_cmdline",
                    "the command line has %lu characters and %s takes %lu; shorten `cmdline`",
                    length, load->request->kernel.name, longest);
    format(guest_map_pointer(load->map, GPA(BOOT_CMDLINE)), BOOT_CMDLINE_SIZE, "%s%s%s",
           program ? program : "", program && *cmdline ? " " : "", cmdline);
    return true;
}
