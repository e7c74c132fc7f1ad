; Enters an AMD-V guest and comes back at its next exit.

%include "registers.inc"

bits 64
section .text

; void svm_enter(struct registers *registers, struct vmcb *vmcb)
;
; With the global interrupt flag clear, setting IF lets the host's interrupts cause exits without
; their being taken here. STI stands well before VMRUN, or its shadow could pass to the guest.
global svm_enter:function
svm_enter:
    save_host_registers
    push rdi
    clgi
    sti
    mov rax, rsi
    guest_registers load
    load rdi, RDI_SLOT
    vmrun
    pop rax
    guest_registers store
    store rdi, RDI_SLOT
    cli
    stgi
    restore_host_registers
    ret

section .note.GNU-stack noalloc noexec nowrite progbits
