/* What the architecture allows one vCPU to see, over a small set of addresses: every translation
 * that its TLB and paging-structure caches could hold, had it cached all it may at every moment. */
#pragma once

#include "reference.h"

#define ORACLE_CHOICES   3 /* of index, at each level */
#define ORACLE_ADDRESSES 81
#define ORACLE_STAGES    512

struct oracle {
    struct possible {
        unsigned count;
        struct stage stage[ORACLE_STAGES];
    } address[ORACLE_ADDRESSES];
};

/* Numbers below ORACLE_ADDRESSES / ORACLE_CHOICES give addresses below 4 GiB. */
u64 oracle_address(unsigned number);
unsigned oracle_addresses(const struct paging *paging);

/* Call after every change to memory or to the vCPU. False: too much to keep; flush the vCPU. */
bool oracle_speculate(struct oracle *oracle, const struct paging *paging);
bool oracle_allows(const struct oracle *oracle, const struct paging *paging, unsigned number,
                   const struct access *access, u64 gpa);

void oracle_flush(struct oracle *oracle, bool global_too);
void oracle_invlpg(struct oracle *oracle, unsigned number);
void oracle_page_fault(struct oracle *oracle, unsigned number);
