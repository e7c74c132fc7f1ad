/* Writes bytes in order: ACPI tables, and the little AML that the guest's DSDT needs. The caller
 * provides enough room. */
#pragma once

#include "lib/types.h"

struct aml {
    u8 *at;
};

void aml_bytes(struct aml *aml, const void *bytes, size_t size);
/* Little-endian; `size` is at most 8. */
void aml_number(struct aml *aml, u64 value, size_t size);

/* Names have four characters. */
void aml_name_string(struct aml *aml, const char *name, const char *value);
void aml_name_byte(struct aml *aml, const char *name, u8 value);
void aml_name_package(struct aml *aml, const char *name, const u8 *values, u8 count);
/* _CRS, from resource descriptors without their end tag. */
void aml_name_resources(struct aml *aml, const void *descriptors, u8 size);

/* What these open holds at most 4 KiB, and is closed by passing their result to aml_close. */
u8 *aml_open_scope(struct aml *aml, const char *name);
u8 *aml_open_device(struct aml *aml, const char *name);
void aml_close(struct aml *aml, u8 *opened);
