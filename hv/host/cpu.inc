; Constants that the assembly files share.

CR0_PE        equ 1 << 0
CR0_NW        equ 1 << 29
CR0_CD        equ 1 << 30
CR0_PG        equ 1 << 31
CR4_PAE       equ 1 << 5
MSR_EFER      equ 0xc0000080
EFER_LME      equ 1 << 8

CODE_SELECTOR equ 0x08
DATA_SELECTOR equ 0x10

; Flat segments, marked accessed so that loading them writes nothing.
CODE64_DESCRIPTOR equ 0x00af9b000000ffff
CODE32_DESCRIPTOR equ 0x00cf9b000000ffff
DATA_DESCRIPTOR   equ 0x00cf93000000ffff

; From protected mode without paging, with the root table's address in EAX. A far jump must follow.
%macro enter_long_mode 0
    mov cr3, eax
    mov eax, CR4_PAE
    mov cr4, eax
    mov ecx, MSR_EFER
    rdmsr
    or eax, EFER_LME
    wrmsr
    mov eax, cr0
    or eax, CR0_PG
    mov cr0, eax
%endmacro

%macro load_data_segments 0
    mov eax, DATA_SELECTOR
    mov ds, eax
    mov es, eax
    mov ss, eax
%endmacro
