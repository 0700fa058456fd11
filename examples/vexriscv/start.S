/* Each core runs main on a stack in its own RAM, and then tells the system. */
  .section .vectors, "ax"
  .globl _start
_start:
  li sp, 0x1000
  call main
  li t0, 0xF0000000
  sw zero, 0(t0)
  j .
