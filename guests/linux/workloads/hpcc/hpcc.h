/* Stands in for the HPC Challenge header of this name, which needs MPI and HPL. It has just what
 * the suite's single-processor RandomAccess and FFT use, under the names that they use. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef unsigned long long u64Int;
typedef long long s64Int;
typedef int MPI_Datatype, MPI_Status, MPI_Request;

typedef struct {
    struct {
        double thrsh; /* the largest error that passes, in units of rounding */
    } test;
    const char *outFname;
    size_t HPLMaxProcMem; /* the bytes that a test may use */
    s64Int RandomAccess_N;
} HPCC_Params;

#define FSTR64                    "%lld"
#define HPCC_XMALLOC(type, count) ((type *)malloc(sizeof(type) * (count)))
#define HPCC_free                 free
#define HPCC_fftw_malloc          malloc
#define HPCC_fftw_free            free
#define HPL_dlamch(what)          (DBL_EPSILON / 2)

/* The whole program is timed from outside. */
#define MPI_Wtime()         0.0
#define HPL_timer_cputime() 0.0

int HPCC_LocalVectorSize(HPCC_Params *params, int vectors, size_t element, int power_of_two);
int HPCC_RandomAccess(HPCC_Params *params, int print, double *rate, int *failed);
int HPCC_TestFFT(HPCC_Params *params, int print, double *rate, int *size, int *failed);
