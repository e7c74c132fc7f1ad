/* hpcc randomaccess|fft KIBIBYTES: runs one HPC Challenge test, which verifies its own result. */
#include <string.h>

#include "hpcc.h"

#define KIB             1024
#define LEAST_MEMORY    (64 * (size_t)KIB)
#define ERROR_THRESHOLD 16.0 /* the suite's default */

int HPCC_LocalVectorSize(HPCC_Params *params, int vectors, size_t element, int power_of_two)
{
    int size = (int)(params->HPLMaxProcMem / element / vectors);

    while (power_of_two && size & (size - 1))
        size &= size - 1;
    return size;
}

int main(int count, char **arguments)
{
    HPCC_Params params = {.test.thrsh = ERROR_THRESHOLD};
    int size = 0, failed = 1;
    double rate;

    if (count != 3)
        return 2;
    params.HPLMaxProcMem = strtoul(arguments[2], NULL, 10) * KIB;
    if (params.HPLMaxProcMem < LEAST_MEMORY)
        params.HPLMaxProcMem = LEAST_MEMORY;

    if (!strcmp(arguments[1], "fft"))
        HPCC_TestFFT(&params, 0, &rate, &size, &failed);
    else if (!HPCC_RandomAccess(&params, 0, &rate, &failed))
        size = (int)params.RandomAccess_N;
    printf("%s of %d elements: %s\n", arguments[1], size, failed ? "wrong" : "verified");
    return 0;
}
