; The ways into long mode: from the Multiboot loader, from a SIPI, and back from the 32-bit half.

%include "nano.inc"

MULTIBOOT_MAGIC equ 0x1badb002
MULTIBOOT_FLAGS equ 1 << 16 | 1 << 1    ; load addresses follow; the memory size is wanted
MSR_EFER        equ 0xc0000080
EFER_LME        equ 1 << 8
EFER_NXE        equ 1 << 11
CR0_PE          equ 1 << 0
CR0_PG          equ 1 << 31
CR0_USUAL       equ CR0_PG | 0x10033    ; WP, NE, ET, MP and PE
CR4_PAE         equ 1 << 5
TABLE           equ 0x03                ; present and writable
LARGE_PAGE      equ 0x83
DIRECTORIES     equ 4

extern image_start, image_end, bss_end, nano_main, smp_enter, smp_stack
global start, boot_root, legacy, legacy_call, trampoline, trampoline_end

section .multiboot align=4
header:
    dd MULTIBOOT_MAGIC, MULTIBOOT_FLAGS, -(MULTIBOOT_MAGIC + MULTIBOOT_FLAGS)
    dd header, image_start, image_end, bss_end, start

section .legacy align=64
legacy:
    incbin "legacy.bin"

section .text
bits 32
start:
    mov esp, boot_stack_top
    mov dword [boot_root], boot_pointers + TABLE
%assign i 0
%rep DIRECTORIES
    mov dword [boot_pointers + 8 * i], boot_directories + 4096 * i + TABLE
%assign i i + 1
%endrep
    xor ecx, ecx
.map:
    mov eax, ecx
    shl eax, 21
    or eax, LARGE_PAGE
    mov [boot_directories + 8 * ecx], eax
    inc ecx
    cmp ecx, 512 * DIRECTORIES
    jb .map
    mov edi, ebx
    mov esi, nano_main

; With paging off. Calls the 64-bit code at ESI, with EDI as its argument.
enter_long_mode:
    lgdt [cs:boot_gdtr]
    mov eax, KERNEL_DATA
    mov ss, eax
    mov eax, USER_DATA
    mov ds, eax
    mov es, eax
    mov eax, CR4_PAE
    mov cr4, eax
    mov eax, boot_root
    mov cr3, eax
    mov ecx, MSR_EFER
    mov eax, EFER_LME | EFER_NXE
    xor edx, edx
    wrmsr
    mov eax, CR0_USUAL
    mov cr0, eax
    jmp KERNEL_CODE:.long
bits 64
.long:
    mov esp, esp                        ; the upper halves are undefined
    mov edi, edi
    mov esi, esi
    call rsi

; void legacy_call(u32 function, u32 a, u32 b): runs function(a, b) with paging off.
; The caller then loads its descriptor tables again.
legacy_call:
    push rbx
    push rbp
    push r12
    push r13
    push r14
    push r15
    sub rsp, 8
    mov [rsp], esi
    mov [rsp + 4], edx
    mov eax, KERNEL_DATA
    mov ss, eax
    push CODE_32
    push .compatible
    retfq
bits 32
.compatible:
    mov eax, CR0_USUAL & ~CR0_PG
    mov cr0, eax
    mov ecx, MSR_EFER
    mov eax, EFER_NXE
    xor edx, edx
    wrmsr
    call edi
    mov esi, .back
    jmp enter_long_mode
bits 64
.back:
    add rsp, 16                         ; the arguments, and the call that came here
    pop r15
    pop r14
    pop r13
    pop r12
    pop rbp
    pop rbx
    ret

; Copied to a page below 1 MiB.
bits 16
trampoline:
    o32 lgdt [cs:boot_gdtr - trampoline]
    mov eax, cr0
    or al, CR0_PE
    mov cr0, eax
    jmp dword CODE_32:secondary
boot_gdtr:
    dw boot_gdt_end - boot_gdt - 1
    dd boot_gdt
trampoline_end:

bits 32
secondary:
    mov esp, [cs:smp_stack]
    mov esi, smp_enter
    jmp enter_long_mode

section .data align=8
boot_gdt:
    dq 0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0x00cf9b000000ffff, 0x00cff3000000ffff
boot_gdt_end:

section .bss align=4096
boot_root:          resb 4096
boot_pointers:      resb 4096
boot_directories:   resb 4096 * DIRECTORIES
                    resb 16384
boot_stack_top:
