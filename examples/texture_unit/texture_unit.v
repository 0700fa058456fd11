// Samples single weights from packed tensors in memory, as a texture unit samples texels: each
// request fetches just the block that holds its weight. The result is exact fixed point.
`include "ql_decoder.vh"

module texture_unit #(
    parameter ADDRESS_BITS = 16,
    parameter FRACTION_BITS = 32  // FP16 scales with k = -3 need 27
) (
    input wire clk,
    input wire rst,

    input  wire                    request_valid,
    output wire                    request_ready,
    input  wire [             7:0] request_format,
    input  wire [ADDRESS_BITS-1:0] request_base,    // the tensor's first byte, aligned or not
    input  wire [ADDRESS_BITS-1:0] request_index,   // which of its weights

    // A synchronous RAM of 64-bit words. It keeps its output while memory_read is low.
    output wire                    memory_read,
    output reg  [ADDRESS_BITS-4:0] memory_address,
    input  wire [            63:0] memory_data,

    output reg               sample_valid,
    output reg signed [63:0] sample,        // the weight times 2^FRACTION_BITS
    output reg               sample_is_nan  // also for a format that is not built in
);
  // Where the block lies.
  reg [ADDRESS_BITS-1:0] first_byte;
  reg [7:0] place;
  always @* begin
    case (request_format)
      `QL_DECODER_FORMAT_Q4_1: begin
        first_byte = request_base + request_index / `QL_DECODER_WEIGHTS_Q4_1 * `QL_DECODER_BYTES_Q4_1;
        place = request_index % `QL_DECODER_WEIGHTS_Q4_1;
      end
      `QL_DECODER_FORMAT_Q4_K: begin
        first_byte = request_base + request_index / `QL_DECODER_WEIGHTS_Q4_K * `QL_DECODER_BYTES_Q4_K;
        place = request_index % `QL_DECODER_WEIGHTS_Q4_K;
      end
      default: begin
        first_byte = request_base + request_index / `QL_DECODER_WEIGHTS_IQ2_XS * `QL_DECODER_BYTES_IQ2_XS;
        place = request_index % `QL_DECODER_WEIGHTS_IQ2_XS;
      end
    endcase
  end

  reg busy, word_valid;
  reg [3:0] groups_to_skip, lane;
  wire job_ready, word_ready, refused, group_valid, last, finite;
  wire [16*`QL_DECODER_Q_BITS-1:0] qs;
  wire signed [`QL_DECODER_SC_BITS-1:0] sc;
  wire signed [`QL_DECODER_M_BITS-1:0] m;
  wire signed [`QL_DECODER_K_BITS-1:0] k;
  wire d_negative, dmin_negative;
  wire [`QL_DECODER_D_SIGNIFICAND_BITS-1:0] d_significand;
  wire [`QL_DECODER_DMIN_SIGNIFICAND_BITS-1:0] dmin_significand;
  wire signed [`QL_DECODER_D_EXPONENT_BITS-1:0] d_exponent;
  wire signed [`QL_DECODER_DMIN_EXPONENT_BITS-1:0] dmin_exponent;

  ql_decoder decoder (
      .clk(clk),
      .rst(rst),
      .job_valid(request_valid && !busy),
      .job_ready(job_ready),
      .job_format(request_format),
      .job_offset(first_byte[2:0]),
      .job_blocks(24'd1),
      .refused(refused),
      .i_valid(word_valid),
      .i_ready(word_ready),
      .i_data(memory_data),
      .o_valid(group_valid),
      .o_ready(1'b1),
      .o_last(last),
      .o_group_0_q(qs),
      .o_group_0_sc(sc),
      .o_group_0_m(m),
      .o_group_0_k(k),
      .o_group_0_d_negative(d_negative),
      .o_group_0_d_significand(d_significand),
      .o_group_0_d_exponent(d_exponent),
      .o_group_0_dmin_negative(dmin_negative),
      .o_group_0_dmin_significand(dmin_significand),
      .o_group_0_dmin_exponent(dmin_exponent),
      .o_group_0_finite(finite)
  );

  // The decoder takes only the words that hold the block, so this side need not count them.
  assign request_ready = job_ready && !busy;
  assign memory_read   = busy && (!word_valid || word_ready);

  // weight = 2^k * d * sc * q - dmin * m
  wire signed [`QL_DECODER_Q_BITS-1:0] q = qs[lane*`QL_DECODER_Q_BITS+:`QL_DECODER_Q_BITS];
  wire signed [63:0] scaled = ($signed({1'b0, d_significand}) * sc * q) <<< (FRACTION_BITS + d_exponent + k);
  wire signed [63:0] offset = ($signed({1'b0, dmin_significand}) * m) <<< (FRACTION_BITS + dmin_exponent);

  wire done = refused || (group_valid && last);
  always @(posedge clk) begin
    if (memory_read) begin
      memory_address <= memory_address + 1;
      word_valid <= 1;
    end
    if (request_valid && request_ready) begin
      busy <= 1;
      memory_address <= first_byte[ADDRESS_BITS-1:3];
      {groups_to_skip, lane} <= place;
      {sample, sample_is_nan} <= 1;
    end
    if (group_valid) begin
      groups_to_skip <= groups_to_skip - 1;
      if (groups_to_skip == 0) begin
        sample <= (d_negative ? -scaled : scaled) - (dmin_negative ? -offset : offset);
        sample_is_nan <= !finite;
      end
    end
    sample_valid <= done && !rst;
    if (done || rst) {busy, word_valid} <= 0;
  end
endmodule
