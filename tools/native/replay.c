/* Runs one of the hypervisor's policies over recorded samples, for `penumbra replay`.
 *
 *   replay POLICY [KEY=VALUE...]
 *
 * Each line of input is a sample, as words NAME=VALUE; a count that is left out is unknown. Each
 * line of output is its verdict, a tab, and the reason. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/parse.h"
#include "policy/policy.h"

#define EXIT_WRONG_CALL 2
#define LINE_SIZE       4096
#define BLANKS          " \t\r\n"

/* Ends `word` at its '=' and returns what follows. */
static char *split(char *word, struct error *error)
{
    char *equals = strchr(word, '=');

    if (!equals) {
        fail(error, "usage", "'%s' is not of the form NAME=VALUE", word);
        return NULL;
    }
    *equals = '\0';
    return equals + 1;
}

static bool read_settings(char **arguments, struct policy_settings *settings, struct error *error)
{
    if (!*arguments)
        return fail(error, "usage", "usage: replay POLICY [KEY=VALUE...]");
    if (!policy_choose(settings, *arguments, error))
        return false;
    while (*++arguments) {
        const char *value = split(*arguments, error);

        if (!value || !policy_set(settings, *arguments, value, error))
            return false;
    }
    return policy_check(settings, error);
}

static bool read_field(struct sample *sample, const char *name, const char *value,
                       struct error *error)
{
    if (!strcmp(name, "mode")) {
        const char *modes[] = {paging_mode_name(0), paging_mode_name(1), NULL};
        unsigned mode = PAGING_MODES;
        bool known = parse_choice(value, modes, &mode, error);

        sample->mode = mode;
        return known;
    }
    for (unsigned field = 0; field < SAMPLE_FIELDS; field++)
        if (!strcmp(name, sample_field_name(field)))
            return parse_u64(value, &sample->value[field], error);
    return true;
}

static bool read_sample(char *line, struct sample *sample, struct error *error)
{
    *sample = (struct sample){.mode = PAGING_MODES};
    for (unsigned field = 0; field < SAMPLE_FIELDS; field++)
        sample->value[field] = SAMPLE_UNKNOWN;
    if (strlen(line) == LINE_SIZE - 1)
        return fail(error, "bad_value", "the line is too long");

    for (char *word = strtok(line, BLANKS); word; word = strtok(NULL, BLANKS)) {
        const char *value = split(word, error);

        if (!value || !read_field(sample, word, value, error))
            return false;
    }
    return sample->mode != PAGING_MODES || fail(error, "bad_value", "it has no mode");
}

int main(int count, char **arguments)
{
    struct policy_settings settings = {0};
    struct policy policy;
    struct error error;
    char line[LINE_SIZE], reason[VERDICT_REASON_SIZE];

    if (!read_settings(arguments + (count > 0), &settings, &error)) {
        (void)fprintf(stderr, "%s\n", error.message);
        return EXIT_WRONG_CALL;
    }
    policy_start(&policy, &settings);
    for (unsigned long number = 1; fgets(line, sizeof line, stdin); number++) {
        struct sample sample;
        struct verdict verdict;

        if (!read_sample(line, &sample, &error)) {
            (void)fprintf(stderr, "sample %lu: %s\n", number, error.message);
            return EXIT_WRONG_CALL;
        }
        policy_decide(&policy, &sample, &verdict);
        verdict_reason(&verdict, reason);
        printf("%s\t%s\n", verdict_name(&verdict), reason);
    }
    return fflush(stdout) || ferror(stdin) ? EXIT_FAILURE : EXIT_SUCCESS;
}
