/* Runs in a guest. Takes MIB of memory, and for each line of input checks the marks that it left
 * in every page and leaves new ones. No two pages are marked alike, so aliased ones show. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define WORDS_IN_A_PAGE 512
#define PAGES_IN_A_MIB  256

static uint64_t mark(size_t page, unsigned round)
{
    return (page << 8 | (round + 1)) * UINT64_C(0x9e3779b97f4a7c15);
}

int main(int count, char **arguments)
{
    size_t pages = count == 2 ? strtoul(arguments[1], NULL, 10) * PAGES_IN_A_MIB : 0;
    uint64_t *memory = pages ? calloc(pages, WORDS_IN_A_PAGE * sizeof(uint64_t)) : NULL;
    char line[80];

    if (!memory) {
        (void)fputs("usage: check_memory MIB, of which there must be that many free\n", stderr);
        return 2;
    }
    for (unsigned round = 0; fgets(line, sizeof(line), stdin); round++) {
        size_t wrong = 0;

        for (size_t page = 0; page < pages; page++) {
            uint64_t *word = &memory[page * WORDS_IN_A_PAGE + page % WORDS_IN_A_PAGE];

            /* A read of a fresh page would have Linux map it 4 KiB at a time, which is slow. */
            wrong += round && *word != mark(page, round - 1);
            *word = mark(page, round);
        }
        printf("round %u: %zu of %zu pages wrong\n", round, wrong, pages);
    }
    free(memory);
    return 0;
}
