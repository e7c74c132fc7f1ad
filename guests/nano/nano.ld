/* Either half of nano. The file holds the Multiboot header, the 32-bit half, then the 64-bit half. */

image_start = 0x100000;
legacy_start = image_start + 64;
legacy_bss = 0x180000;
native_bss = 0x200000;

SECTIONS
{
    . = is_legacy ? legacy_start : image_start;
    .image : {
        *(.multiboot)
        . = ALIGN(64);
        *(.legacy)
        *(.text .text.* .rodata .rodata.* .data .data.*)
        . = ALIGN(64);
        checks_begin = .;
        *(SORT(.checks.*))
        checks_end = .;
    }
    image_end = .;

    . = is_legacy ? legacy_bss : native_bss;
    .bss : { *(.bss .bss.* COMMON) }
    bss_end = .;

    /DISCARD/ : { *(.comment .note.* .eh_frame) }
}

ASSERT(image_end <= legacy_bss, "the image runs into the variables of the 32-bit half")
ASSERT(bss_end <= (is_legacy ? native_bss : 0x400000), "too many variables")
