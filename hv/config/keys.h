/* The keys of penumbra.cfg: how each is read into its section's structure, and written back. */
#pragma once

#include "config/config.h"

#define CONFIG_KEYS_MAX   40 /* in one section */
#define CONFIG_KEY_SIZE   48
#define CONFIG_VALUE_SIZE (CONFIG_CMDLINE_MAX + 16)

/* Parameters of a policy are not in the tables: the policy knows them. */
#define CONFIG_POLICY_PREFIX "policy."

enum config_section {
    SECTION_HOST, /* struct host_config */
    SECTION_VM,   /* struct vm_config */
};

/* How a value without quotes ends. */
enum config_syntax {
    SYNTAX_WORD, /* at any # or ; */
    SYNTAX_PATH, /* at a # or ; after a blank; may be empty */
    SYNTAX_LINE, /* with its line; may be empty */
};

/* One key's place in one section. */
struct config_field {
    const struct config_key *key;
    void *data;
};

struct config_type {
    bool (*read)(const struct config_field *field, char *value, struct error *error);
    /* The canonical spelling, in CONFIG_VALUE_SIZE bytes; empty if the key is not set. */
    void (*write)(const struct config_field *field, char *value);
    enum config_syntax syntax;
};

struct config_key {
    char name[CONFIG_KEY_SIZE];
    const struct config_type *type;
    size_t offset;
    const char *const *choices; /* ends with NULL */
    u32 mask, most;             /* see values.h */
};

/* Gives a section's key number `index`, or returns false after the last. */
bool config_key_at(enum config_section section, unsigned index, struct config_key *key);

typedef void config_visitor(void *context, const char *key, const char *value);

/* Visits every key of a section with its canonical value, which is empty if the key is not set or
 * is a policy's parameter at its default. */
void config_visit(enum config_section section, const void *settings, config_visitor *visit,
                  void *context);

/* The console takes these words too. Each list is in its enumeration's order and ends with NULL. */
extern const char *const config_format_names[];
extern const char *const config_paging_names[];
extern const char *const config_scope_names[];
extern const char *const config_execution_names[];
