/* Finds a boot file by name. */
#include "host/boot_info.h"

static bool is_separator(char character)
{
    return character == '/' || character == '\\';
}

/* Skips separators and "./". */
static const char *next_component(const char *path)
{
    while (is_separator(path[0]) || (path[0] == '.' && is_separator(path[1])))
        path++;
    return path;
}

static bool same_path(const char *a, const char *b)
{
    for (bool at_start = true;; a++, b++) {
        if (at_start) {
            a = next_component(a);
            b = next_component(b);
        }
        at_start = is_separator(*a) && is_separator(*b);
        if (!at_start && (*a != *b || !*a))
            return *a == *b;
    }
}

static bool is_absolute(const char *path)
{
    return is_separator(path[0]);
}

const struct boot_file *boot_find_file(const struct boot_info *boot, const char *name)
{
    for (unsigned i = 0; i < boot->file_count; i++) {
        const struct boot_file *file = &boot->files[i];

        if (is_absolute(file->name) == is_absolute(name) && same_path(file->name, name))
            return file;
    }
    return NULL;
}
