; What the assembly files share with trap.h.

KERNEL_CODE equ 0x08
KERNEL_DATA equ 0x10
CODE_32     equ 0x18
USER_DATA   equ 0x23
VECTORS     equ 64
STUB_SIZE   equ 16
