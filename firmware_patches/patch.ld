/* For the ucode of wil6210.fw 5.2.0.18. Code runs at its offset in the ucode. That same memory is
 * written through its host address, 0x920000 higher. */

read_snr = 0x7e60;
frame = 0x804010;
noted_snr = 0x93d000;
ring = 0x93d018; /* where the driver reads */

SECTIONS
{
    .frame_site 0xf486 : SUBALIGN(2) { *(.frame_site) }
    .snr_site 0xf4d4 : { *(.snr_site) }
    .text 0x1b700 : { *(.text .text.*) *(.mark) }
    ASSERT(. <= 0x1d000, "the code runs into the ring")
    .data : { *(.data .data.* .bss .bss.* .rodata .rodata.* COMMON) }
    ASSERT(SIZEOF(.data) == 0, "data needs a host address: place it as noted_snr is placed")
    /DISCARD/ : { *(.comment .note.*) }
}
