; Enters an AMD-V guest and comes back at its next exit.

bits 64
section .text

; Each general register that VMRUN does not switch, with its place in struct registers.
; RDI, the pointer to that structure, is handled apart.
%macro guest_registers 1
    %1 rcx, 1
    %1 rdx, 2
    %1 rbx, 3
    %1 rbp, 5
    %1 rsi, 6
    %assign n 8
    %rep 8
        %1 r%[n], n
        %assign n n + 1
    %endrep
%endmacro
%define RDI_SLOT 7

%macro load 2
    mov %1, [rdi + 8 * %2]
%endmacro
%macro store 2
    mov [rax + 8 * %2], %1
%endmacro

; void svm_enter(struct registers *registers, struct vmcb *vmcb)
;
; With the global interrupt flag clear, setting IF lets the host's interrupts cause exits without
; their being taken here. STI stands well before VMRUN, or its shadow could pass to the guest.
global svm_enter:function
svm_enter:
    push rbp
    push rbx
    push r12
    push r13
    push r14
    push r15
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
    pop r15
    pop r14
    pop r13
    pop r12
    pop rbx
    pop rbp
    ret

section .note.GNU-stack noalloc noexec nowrite progbits
