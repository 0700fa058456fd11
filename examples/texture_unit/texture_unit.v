// Samples single weights from packed tensors, as a texture unit samples texels: the gather unit,
// with a small direct-mapped cache between it and the memory. Neighbours share their scales' words.
module texture_unit #(
    parameter SLOT_BITS = 6
) (
    input wire clk,
    input wire rst,

    input  wire        request_valid,
    output wire        request_ready,
    input  wire [ 7:0] request_format,
    input  wire [15:0] request_base,        // the tensor's first byte, aligned or not
    input  wire [17:0] request_row_length,
    input  wire [19:0] request_row,
    input  wire [17:0] request_column,

    // A synchronous RAM of 64-bit words.
    output wire        memory_read,
    output wire [12:0] memory_address,
    input  wire [63:0] memory_data,

    output wire        sample_valid,
    output wire [31:0] sample         // FP32
);
  wire address_valid, word_ready;
  reg word_valid, filling;
  reg [63:0] word_data, words[0:(1<<SLOT_BITS)-1];
  reg [12:SLOT_BITS] tags[0:(1<<SLOT_BITS)-1];
  reg [(1<<SLOT_BITS)-1:0] filled;

  wire [SLOT_BITS-1:0] slot = memory_address[SLOT_BITS-1:0];
  wire hit = filled[slot] && tags[slot] == memory_address[12:SLOT_BITS];
  wire has_room = !word_valid || word_ready;
  assign memory_read = address_valid && !hit && !filling;

  ql_gather gather (
      .clk(clk),
      .rst(rst),
      .request_valid(request_valid),
      .request_ready(request_ready),
      .request_format(request_format),
      .request_base(request_base),
      .request_row_length(request_row_length),
      .request_row(request_row),
      .request_column(request_column),
      .address_valid(address_valid),
      .address_ready(hit && has_room),
      .address_word(memory_address),
      .word_valid(word_valid),
      .word_ready(word_ready),
      .word_data(word_data),
      .o_valid(sample_valid),
      .o_ready(1'b1),
      .o_value(sample)
  );

  // An address that misses waits at the port until its word is in the cache.
  always @(posedge clk) begin
    filling <= memory_read;
    if (filling) {filled[slot], tags[slot], words[slot]} <= {1'b1, memory_address[12:SLOT_BITS], memory_data};
    if (has_room) {word_valid, word_data} <= {address_valid && hit, words[slot]};
    if (rst) {filling, filled, word_valid} <= 0;
  end
endmodule
