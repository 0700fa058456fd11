/* One flat image in the shared memory. */
OUTPUT_FORMAT(binary)
ENTRY(_start)

SECTIONS {
  . = 0x80000000;
  .image : { KEEP(*(.vectors)) *(.text* .rodata* .srodata* .data* .sdata* .sbss* .bss*) LONG(0) }
  arguments = 0x80008000;
  results = 0x8000B000;
  /DISCARD/ : { *(.eh_frame*) }
}
