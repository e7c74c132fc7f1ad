; Enters a VT-x guest and comes back at its next exit.

%include "vendor/registers.inc"

%define VMCS_HOST_RSP 0x6c14

bits 64
section .text

; bool vmx_enter(struct registers *registers, u64 *host_rsp, bool launched)
;
; The host's interrupts cause exits although IF is clear, and stay pending.
global vmx_enter_isolated:function, vmx_enter:function
vmx_enter_isolated:
    isolate_before_load
vmx_enter:
    save_host_registers
    push rdi
    cmp rsp, [rsi]
    jne .new_stack
.stack_known:
    test dl, dl                 ; the loads leave the flags alone
    load rax, RAX_SLOT
    guest_registers load
    load rdi, RDI_SLOT
    jz .launch
    vmresume
    jmp .refused
.launch:
    vmlaunch
.refused:
    pop rdi
    xor eax, eax
    restore_host_registers
    ret
.new_stack:
    mov [rsi], rsp
    mov eax, VMCS_HOST_RSP
    vmwrite rax, rsp
    jmp .stack_known

; Takes its name, and whether to isolate.
%macro exit_point 2
global %1:function
%1:
    push rax
    mov rax, [rsp + 8]
    guest_registers store
    store rdi, RDI_SLOT
    pop qword [rax + 8 * RAX_SLOT]
    %if %2
        isolate_after_store
    %endif
    pop rdi
    mov eax, 1
    restore_host_registers
    ret
%endmacro

exit_point vmx_exit_point, 0
exit_point vmx_isolated_exit_point, 1

section .note.GNU-stack noalloc noexec nowrite progbits
