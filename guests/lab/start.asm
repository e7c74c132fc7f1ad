; From a Multiboot loader into long mode, with the first 4 MiB mapped to themselves in small pages.

MULTIBOOT_MAGIC equ 0x1badb002
PAGE_SIZE       equ 0x1000
LOW_TABLES      equ 2
PRESENT_WRITABLE equ 3
CR0_PG_WP       equ 0x80010000
CR4_PGE_PAE     equ 0xa0
MSR_EFER        equ 0xc0000080
EFER_LME        equ 0x100
CODE_SELECTOR   equ 8
COM1_VECTOR     equ 0x24
INTERRUPT_GATE  equ 0x8e00

extern main
global start, boot_root

section .text
bits 32
    dd MULTIBOOT_MAGIC, 0, -MULTIBOOT_MAGIC

start:
    mov eax, PRESENT_WRITABLE
    mov edi, low_tables
.map:
    mov [edi], eax
    add eax, PAGE_SIZE
    add edi, 8
    cmp edi, low_tables + LOW_TABLES * PAGE_SIZE
    jb .map
%assign i 0
%rep LOW_TABLES
    mov dword [directory + 8 * i], low_tables + i * PAGE_SIZE + PRESENT_WRITABLE
%assign i i + 1
%endrep
    mov dword [pointers], directory + PRESENT_WRITABLE
    mov dword [boot_root], pointers + PRESENT_WRITABLE

    mov eax, boot_root
    mov cr3, eax
    mov eax, CR4_PGE_PAE
    mov cr4, eax
    mov ecx, MSR_EFER
    rdmsr
    or eax, EFER_LME
    wrmsr
    mov eax, cr0
    or eax, CR0_PG_WP
    mov cr0, eax
    lgdt [gdt_pointer]
    jmp CODE_SELECTOR:long_mode

bits 64
long_mode:
    xor eax, eax
    mov ss, eax
    mov esp, stack_top
    mov eax, wake_up
    mov [com1_gate], ax
    shr eax, 16
    mov [com1_gate + 6], ax
    lidt [idt_pointer]
    call main

wake_up:
    iretq

section .data
gdt:
    dq 0, 0x00209b0000000000 ; 64-bit code
gdt_pointer:
    dw $ - gdt - 1
    dd gdt
idt:
    times 2 * COM1_VECTOR dq 0
com1_gate:
    dw 0, CODE_SELECTOR, INTERRUPT_GATE, 0, 0, 0, 0, 0
idt_pointer:
    dw $ - idt - 1
    dq idt

section .bss align=PAGE_SIZE
boot_root:  resb PAGE_SIZE
pointers:   resb PAGE_SIZE
directory:  resb PAGE_SIZE
low_tables: resb LOW_TABLES * PAGE_SIZE
            resb 4 * PAGE_SIZE
stack_top:
