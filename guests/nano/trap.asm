; The entry of every interrupt and exception, and the jump to a probe; for either half.

%include "nano.inc"

%if __BITS__ == 64
    %define WIDE(name) r %+ name
    %define OTHERS rbx, rsi, rdi, r8, r9, r10, r11
    %define RETURN iretq
%else
    %define WIDE(name) e %+ name
    %define OTHERS ebx, esi, edi
    %define RETURN iretd
%endif
WORD_SIZE equ __BITS__ / 8
WITH_ERROR_CODE equ 1 << 8 | 0x1f << 10 | 1 << 17 | 1 << 21

%macro push_all 1-*
    %rep %0
        push %1
        %rotate 1
    %endrep
%endmacro

%macro pop_all 1-*
    %rep %0
        %rotate -1
        pop %1
    %endrep
%endmacro

extern trap_dispatch
global trap_stubs, trap_resume

section .text
align STUB_SIZE
trap_stubs:
%assign vector 0
%rep VECTORS
    %if (WITH_ERROR_CODE >> vector & 1) == 0
        push 0
    %endif
    push vector
    jmp enter_handler
    align STUB_SIZE
%assign vector vector + 1
%endrep

; Builds a struct trap_frame.
enter_handler:
    push_all WIDE(ax), WIDE(cx), WIDE(dx), OTHERS
    cld
    mov WIDE(bx), WIDE(sp)
    and WIDE(sp), -16
%if __BITS__ == 64
    mov rdi, rbx
%else
    push ebx
%endif
    call trap_dispatch
    mov WIDE(sp), WIDE(bx)
restore:
    pop_all WIDE(ax), WIDE(cx), WIDE(dx), OTHERS
    add WIDE(sp), 2 * WORD_SIZE
    RETURN

; _Noreturn void trap_resume(const struct trap_frame *frame)
trap_resume:
%if __BITS__ == 64
    mov rsp, rdi
%else
    mov esp, [esp + 4]
%endif
    jmp restore
