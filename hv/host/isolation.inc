; The steps of isolation.h, for the vendors' entry code. No return or indirect branch may come
; between them and the guest. Each macro ends with LFENCE, since its own branches can be
; mispredicted.

extern isolation

%define HOST_SPEC_CTRL  isolation
%define STEPS           isolation + 8

%define ISOLATE_SPEC_CTRL     1 << 0
%define ISOLATE_BARRIER       1 << 1
%define ISOLATE_FLUSH_L1D     1 << 2
%define ISOLATE_DISPLACE_L1D  1 << 3
%define ISOLATE_CLEAR_BUFFERS 1 << 4

%define MSR_SPEC_CTRL 0x48
%define MSR_PRED_CMD  0x49
%define MSR_FLUSH_CMD 0x10b

%define DATA_SELECTOR      0x10
%define RETURN_PREDICTIONS 32
%define PAGE_SIZE          4096
%define CACHE_LINE         64
%define DISPLACING_SIZE    65536        ; twice the L1D, whose replacement is not strictly LRU

; Jumps to the second argument unless the step is needed.
%macro unless_step 2
    test byte [rel STEPS], %1
    jz %2
%endmacro

; Bit 0 is the command in both PRED_CMD and FLUSH_CMD.
%macro command 1
    mov ecx, %1
    mov eax, 1
    xor edx, edx
    wrmsr
%endmacro

; Reads a byte in each so many of the buffer at RDX.
%macro read_buffer 1
    mov ecx, DISPLACING_SIZE
%%next:
    movzx eax, byte [rdx + rcx - %1]
    sub ecx, %1
    jnz %%next
    lfence
%endmacro

; Takes the address of the guest's SPEC_CTRL. Changes only RAX, RCX and R8.
%macro isolate_entry 1
    [section .bss align=PAGE_SIZE]
%%buffer:
    resb DISPLACING_SIZE
    [section .rodata]
%%selector:
    dw DATA_SELECTOR
    __?SECT?__

    mov r8, rdx
    unless_step ISOLATE_FLUSH_L1D, %%flushed
    command MSR_FLUSH_CMD
%%flushed:
    unless_step ISOLATE_DISPLACE_L1D, %%displaced
    lea rdx, [rel %%buffer]
    read_buffer PAGE_SIZE               ; first, so that no page walk disturbs the second pass
    read_buffer CACHE_LINE
%%displaced:
    unless_step ISOLATE_SPEC_CTRL, %%loaded
    mov ecx, MSR_SPEC_CTRL
    mov eax, [%1]
    mov edx, [%1 + 4]
    wrmsr
%%loaded:
    unless_step ISOLATE_CLEAR_BUFFERS, %%cleared
    verw [rel %%selector]               ; only the form with a memory operand clears them
%%cleared:
    mov rdx, r8
    lfence
%endmacro

; Takes the same address, and a line that clears the guest's values from the general registers.
; Changes RAX, RCX and RDX itself.
%macro isolate_exit 2
    mov ecx, RETURN_PREDICTIONS
%%predict:
    call %%called
    int3                                ; where a return that uses this prediction ends up
%%called:
    dec ecx
    jnz %%predict
    add rsp, 8 * RETURN_PREDICTIONS

    ; Written even if the guest's value is the same: plain IBRS acts when it is written.
    unless_step ISOLATE_SPEC_CTRL, %%restricted
    mov ecx, MSR_SPEC_CTRL
    rdmsr
    mov [%1], eax
    mov [%1 + 4], edx
    mov eax, [rel HOST_SPEC_CTRL]
    mov edx, [rel HOST_SPEC_CTRL + 4]
    wrmsr
%%restricted:
    unless_step ISOLATE_BARRIER, %%forgotten
    command MSR_PRED_CMD
%%forgotten:
    %2
    lfence
%endmacro
