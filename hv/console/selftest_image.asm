; The nano guest, for `selftest`.

global selftest_image, selftest_image_end

section .rodata
selftest_image:
    incbin "nano.bin"
selftest_image_end:

section .note.GNU-stack noalloc noexec nowrite progbits
