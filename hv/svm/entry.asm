; Enters an AMD-V guest and comes back at its next exit.

%include "vendor/registers.inc"

bits 64
section .text

; void svm_enter(struct registers *registers, struct vmcb *vmcb)
;
; With the global interrupt flag clear, setting IF lets the host's interrupts cause exits without
; their being taken here. STI stands well before VMRUN, or its shadow could pass to the guest.
; The macro takes the function's name, and whether to isolate.
%macro enter_function 2
global %1:function
%1:
    save_host_registers
    push rdi
    clgi
    sti
    %if %2
        isolate_before_load
    %endif
    mov rax, rsi
    guest_registers load
    load rdi, RDI_SLOT
    vmrun
    pop rax
    guest_registers store
    store rdi, RDI_SLOT
    %if %2
        isolate_after_store
    %endif
    cli
    stgi
    restore_host_registers
    ret
%endmacro

enter_function svm_enter, 0
enter_function svm_enter_isolated, 1

section .note.GNU-stack noalloc noexec nowrite progbits
