; A Multiboot kernel that turns paging on and then faults with no interrupt table.

MAGIC           equ 0x1badb002
HAS_ADDRESSES   equ 1 << 16
BASE            equ 1 << 20
LARGE_PAGE      equ 0x83
CR0_PG          equ 1 << 31
CR4_PSE         equ 1 << 4

        bits 32
        org BASE

header: dd MAGIC, HAS_ADDRESSES, -(MAGIC + HAS_ADDRESSES)
        dd header, BASE, 0, 0, start

start:  mov eax, CR4_PSE
        mov cr4, eax
        mov eax, directory
        mov cr3, eax
        mov eax, cr0
        or eax, CR0_PG
        mov cr0, eax
        lidt [no_table]
        ud2

no_table:
        dw 0
        dd 0

        align 4096
directory:
        dd LARGE_PAGE
        times 1023 dd 0
