; A UEFI application that turns on five-level paging and x2APIC mode, where the processor has them,
; as some firmware does. It says which on COM1, and starts the image in the file NEXT.

CPUID_X2APIC    equ 21
CPUID_LA57      equ 16
MSR_APIC_BASE   equ 0x1b
APIC_X2APIC     equ 10
CR0_PG          equ 31
CR4_LA57        equ 12
CODE32          equ 8
CODE64          equ 16

BOOT_SERVICES   equ 0x60                ; in the system table
HANDLE_PROTOCOL equ 0x98                ; in the boot services
LOAD_IMAGE      equ 0xc8
START_IMAGE     equ 0xd0
DEVICE_HANDLE   equ 0x18                ; in a loaded image

%macro say 1
        lea rsi, [%1]
        call print
%endmacro

        default rel
        global start
        section .text

start:  sub rsp, 56
        mov r12, rcx
        mov r13, [rdx + BOOT_SERVICES]

        mov eax, 1
        cpuid
        bt ecx, CPUID_X2APIC
        jnc .paging
        mov ecx, MSR_APIC_BASE
        rdmsr
        bts eax, APIC_X2APIC
        wrmsr
        say x2apic_text

.paging:
        mov eax, 7
        xor ecx, ecx
        cpuid
        bt ecx, CPUID_LA57
        jnc .load
        call five_levels
        say la57_text

.load:  xor ecx, ecx
        mov rdx, r12
        xor r8d, r8d
        lea r9, [next]
        mov qword [rsp + 32], next.end - next
        lea rax, [handle]
        mov [rsp + 40], rax
        call [r13 + LOAD_IMAGE]

        mov rcx, r12                    ; the next image gets this one's volume
        call describe
        mov r14, [rax + DEVICE_HANDLE]
        mov rcx, [handle]
        call describe
        mov [rax + DEVICE_HANDLE], r14

        mov rcx, [handle]
        xor edx, edx
        xor r8d, r8d
        call [r13 + START_IMAGE]
        ud2

describe:
        sub rsp, 40
        lea rdx, [loaded_image_guid]
        lea r8, [rsp + 32]
        call [r13 + HANDLE_PROTOCOL]
        mov rax, [rsp + 32]
        add rsp, 40
        ret

print:  mov dx, 0x3fd
        in al, dx
        test al, 0x20
        jz print
        mov dx, 0x3f8
        outsb
        cmp byte [rsi], 0
        jne print
        ret

; By way of 32-bit code, with paging off. The firmware's tables hang under the new root.
five_levels:
        cli
        lea rdi, [root]
        mov rax, cr3
        or al, 3
        mov [rdi], rax
        sgdt [old_gdt]
        mov ebp, cs
        lea rax, [gdt]
        mov [new_gdt + 2], rax
        lgdt [new_gdt]
        lea rsi, [.long]
        lea rax, [.legacy]
        push CODE32
        push rax
        retfq
        bits 32
.legacy:
        mov eax, cr0
        btr eax, CR0_PG
        mov cr0, eax
        mov ecx, cr4
        bts ecx, CR4_LA57
        mov cr4, ecx
        mov cr3, edi
        bts eax, CR0_PG
        mov cr0, eax
        push CODE64
        push esi
        retf
        bits 64
.long:  lgdt [old_gdt]
        pop rax
        push rbp
        push rax
        sti
        retfq

        section .data data align=4096

root:   times 512 dq 0
gdt:    dq 0, 0x00cf9b000000ffff, 0x00af9b000000ffff
new_gdt:
        dw 23
        dq 0
old_gdt:
        times 10 db 0
handle: dq 0
loaded_image_guid:
        dq 0x11d295625b1b31a1, 0x3b7269c9a0003f8e
x2apic_text:
        db `left on: x2apic\r\n`, 0
la57_text:
        db `left on: la57\r\n`, 0

        align 16, db 0
next:   incbin NEXT
.end:
