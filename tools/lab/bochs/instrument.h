// The hooks that are compiled into Bochs. Every Bochs source file includes this header, so a
// change to it, or to the patch, rebuilds the whole emulator; all else only relinks.
#pragma once

#include <cstdint>

class bxInstruction_c;

// What the hook on every data access needs in order to pass over a hit in the newest line of a
// first-level set, which changes nothing in the model.
struct lab_port {
    const uint32_t *lines; // the first-level cache's sets, newest line first
    uint32_t set_mask;
    uint32_t ways;
    bool watch_stores;
    uint64_t repeats; // iterations of string instructions other than their last
};

constexpr unsigned LAB_MAX_CPUS = 255;
constexpr unsigned LAB_LINE_SHIFT = 6;

extern lab_port lab_ports[LAB_MAX_CPUS];
extern bool lab_modelled;

void lab_create(unsigned cpu);
void lab_reset(unsigned cpu);
void lab_run();
void lab_decoded(bxInstruction_c *instruction);
void lab_access(unsigned cpu, uint64_t physical, bool store);
void lab_invalidated(unsigned cpu, unsigned cause, uint64_t operand);
void lab_guest_entered(unsigned cpu);
void lab_guest_exiting(unsigned cpu);

// Asked when Bochs's own TLB misses. If the modelled TLB has no answer either, Bochs walks the
// tables, raising any fault, and reports the result to lab_walked().
bool lab_translate(unsigned cpu, uint64_t linear, unsigned user, unsigned access,
                   uint64_t *physical, uint32_t *entry_bits);
void lab_walked(unsigned cpu, uint64_t physical);

void lab_serial_send(int socket, uint8_t byte);
bool lab_serial_receive(int socket, uint8_t *byte);

static inline void lab_filter_access(unsigned cpu, uint64_t physical, bool store)
{
    const lab_port &port = lab_ports[cpu];
    const auto line = static_cast<uint32_t>(physical >> LAB_LINE_SHIFT);
    const uint32_t newest = (line & port.set_mask) * port.ways;

    if (port.lines[newest] != line || (store && port.watch_stores))
        lab_access(cpu, physical, store);
}

#define BX_INSTR_INITIALIZE(cpu)                           lab_create(cpu)
#define BX_INSTR_RESET(cpu, type)                          lab_reset(cpu)
#define BX_INSTR_OPCODE(cpu, i, bytes, length, is32, is64) lab_decoded(i)
#define BX_INSTR_TLB_CNTRL(cpu, cause, operand)            lab_invalidated(cpu, cause, operand)
#define BX_INSTR_VMEXIT(cpu, reason, qualification)        lab_guest_exiting(cpu)
#define BX_INSTR_REPEAT_ITERATION(cpu, i)                  (lab_ports[cpu].repeats += ECX != 1)
#define BX_INSTR_LIN_ACCESS(cpu, linear, physical, length, type, access)                           \
    (lab_modelled ? lab_filter_access(cpu, physical, (access)&BX_WRITE) : void())

#define BX_INSTR_INIT_ENV(...)
#define BX_INSTR_EXIT_ENV(...)
#define BX_INSTR_EXIT(...)
#define BX_INSTR_HLT(...)
#define BX_INSTR_MWAIT(...)
#define BX_INSTR_DEBUG_PROMPT(...)
#define BX_INSTR_DEBUG_CMD(...)
#define BX_INSTR_CNEAR_BRANCH_TAKEN(...)
#define BX_INSTR_CNEAR_BRANCH_NOT_TAKEN(...)
#define BX_INSTR_UCNEAR_BRANCH(...)
#define BX_INSTR_FAR_BRANCH(...)
#define BX_INSTR_EXCEPTION(...)
#define BX_INSTR_INTERRUPT(...)
#define BX_INSTR_HWINTERRUPT(...)
#define BX_INSTR_CLFLUSH(...)
#define BX_INSTR_CACHE_CNTRL(...)
#define BX_INSTR_PREFETCH_HINT(...)
#define BX_INSTR_BEFORE_EXECUTION(...)
#define BX_INSTR_AFTER_EXECUTION(...)
#define BX_INSTR_PHY_ACCESS(...)
#define BX_INSTR_INP(...)
#define BX_INSTR_INP2(...)
#define BX_INSTR_OUTP(...)
#define BX_INSTR_WRMSR(...)
