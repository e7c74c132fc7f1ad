/* One position-independent image serves both loaders. It relocates itself, so firmware may put it
 * anywhere; GRUB puts it at the address below if it can, and then the ELF's symbols need no offset.
 * boot/build.mk defines link_base and symbols_size. */

OUTPUT_FORMAT(elf64-x86-64)
ENTRY(efi_entry)

PHDRS
{
    text PT_LOAD FLAGS(5);
    data PT_LOAD FLAGS(6);
    dynamic PT_DYNAMIC;
}

SECTIONS
{
    /* The page before is for the headers of the PE file. */
    . = link_base + 4K;

    .text : {
        HIDDEN(image_start = .);
        KEEP(*(.multiboot2))
        *(.text.unlikely .text.unlikely.* .text.hot .text.hot.* .text .text.*)
        HIDDEN(image_text_end = .);
    } :text

    .data ALIGN(4K) : { *(.rodata .rodata.* .data .data.* .got .got.plt) } :data

    .rela ALIGN(4K) : {
        HIDDEN(image_relocations = .);
        *(.rela.*)
        HIDDEN(image_relocations_end = .);
    }

    .reloc ALIGN(4K) : { KEEP(*(.reloc)) }
    .dynamic : { *(.dynamic) } :data :dynamic
    .dynsym : { *(.dynsym) } :data
    .dynstr : { *(.dynstr) }
    .gnu.hash : { *(.gnu.hash) }

    /* Filled in after the link, with the names of the functions. */
    .symbols ALIGN(4K) : {
        HIDDEN(image_symbols = .);
        BYTE(0)
        . = image_symbols + symbols_size;
        HIDDEN(image_data_end = .);
    } :data

    .bss ALIGN(4K) : {
        *(.bss .bss.* COMMON)
        . = ALIGN(4K);
        HIDDEN(image_end = .);
    } :data

    /DISCARD/ : { *(.eh_frame .note .note.* .comment .interp .hash) }
}
