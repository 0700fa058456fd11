// A stand-in for what a memory compiler gives: a clock for each port, enables that are active low,
// a write mask of bits, and no answer to a read of the word that is being written.
module two_port_sram #(
  parameter WORDS = 16,
  parameter BITS = 8,
  parameter ADDRESS_BITS = 4
) (
  input wire CLKA,
  input wire CENA,
  input wire [ADDRESS_BITS-1:0] AA,
  output reg [BITS-1:0] QA,
  input wire CLKB,
  input wire CENB,
  input wire [BITS-1:0] WENB,
  input wire [ADDRESS_BITS-1:0] AB,
  input wire [BITS-1:0] DB
);
  reg [BITS-1:0] cells [0:WORDS-1];
  always @(posedge CLKA) if (!CENA) QA <= !CENB && AA == AB ? {BITS{1'bx}} : cells[AA];
  always @(posedge CLKB) if (!CENB) cells[AB] <= cells[AB] & WENB | DB & ~WENB;
endmodule
