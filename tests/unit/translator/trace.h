/* Runs a guest's program on this machine's processor, a step at a time, and records each state. */
#pragma once

#include "emul/guest.h"

/* The guest's pages. The others are absent. */
#define CODE_START     PAGE(0)
#define CODE_SIZE      (2 * PAGE_SIZE)
#define DATA_START     PAGE(3)
#define DATA_SIZE      (3 * PAGE_SIZE)
#define READ_ONLY_PAGE 6

#define TRACE_STEPS 160

struct step {
    /* Before it. */
    struct registers registers;
    u8 data[DATA_SIZE];

    struct instruction instruction;
    struct emul_fault outcome; /* #DB if it completed */
    struct registers at_fault; /* the next step is as if a handler had then skipped it */
};

struct trace {
    unsigned length;
    struct step steps[TRACE_STEPS + 1]; /* the one at `length` is only a state */
};

extern struct trace trace;

/* Resets the guest. False if this system cannot run such code. */
bool trace_prepare(unsigned code_size);
/* With random registers and segments. The data is what the last trace left, with some changes. */
void trace_begin(u64 rip);
/* Takes the step at RIP, in the guest's code. False if the trace is full, or the step could harm
 * this process, or the manuals allow it more than one outcome. */
bool trace_step(void);
/* The same question of an instruction that is not there yet. */
bool trace_allows(const struct instruction *instruction);
/* The linear address of its memory operand, were it the next. */
u64 trace_address(const struct instruction *instruction);

static inline struct step *trace_now(void)
{
    return &trace.steps[trace.length];
}

static inline bool operation_uses_stack(enum operation operation)
{
    return (operation >= OP_PUSH && operation <= OP_LEAVE) || operation == OP_CALL ||
           operation == OP_RET || operation == OP_PUSHF;
}

static inline bool has_memory_operand(const struct instruction *instruction)
{
    return instruction->operation != OP_LEA && instruction->operation != OP_NOP &&
           (instruction->source == OPERAND_MEMORY || instruction->destination == OPERAND_MEMORY);
}
