/* A loop of INVLPGs as a compiled kernel might have it, with a call for each page from RBX up to
 * R12. It reads GS-relative data, and ends at a HLT. */
#pragma once

#define FLUSH_LOOP_LENGTH 16 /* instructions for each page */
/* Offsets. */
#define FLUSH_LOOP_STRIDE 12 /* of bits 15:8 of the stride */
#define FLUSH_LOOP_END    20
#define FLUSH_LOOP_INVLPG 42

static const char flush_loop[] = "\x48\x89\xdf"                     /* mov rdi, rbx */
                                 "\xe8\x0d\x00\x00\x00"             /* call 21 */
                                 "\x48\x81\xc3\x00\x10\x00\x00"     /* add rbx, 4096 */
                                 "\x4c\x39\xe3"                     /* cmp rbx, r12 */
                                 "\x72\xec"                         /* jb 0 */
                                 "\xf4"                             /* hlt */
                                 "\xf3\x0f\x1e\xfa"                 /* endbr64 */
                                 "\x0f\x1f\x44\x00\x00"             /* nop */
                                 "\x55"                             /* push rbp */
                                 "\x65\x8b\x04\x25\x10\x00\x00\x00" /* mov eax, gs:[16] */
                                 "\x48\x89\xe5"                     /* mov rbp, rsp */
                                 "\x0f\x01\x3f"                     /* invlpg [rdi] */
                                 "\xc1\xe0\x02"                     /* shl eax, 2 */
                                 "\x85\xc0"                         /* test eax, eax */
                                 "\x75\x02"                         /* jnz to the ud2 */
                                 "\x5d"                             /* pop rbp */
                                 "\xc3"                             /* ret */
                                 "\x0f\x0b";                        /* ud2 */
