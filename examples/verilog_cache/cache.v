// A small write-back cache that hosts a LineLock: two ways in single-port synchronous SRAM.
// A line is in one cache at most, so every hit may write. The numbers in comments are those of
// the duties in docs/lock.md.

module sram #(parameter WIDTH = 1, ADDRESS_BITS = 1) (
  input  wire                    clk,
  input  wire                    write,
  input  wire [ADDRESS_BITS-1:0] address,
  input  wire [WIDTH-1:0]        write_data,
  output reg  [WIDTH-1:0]        read_data
);
  reg [WIDTH-1:0] rows[0:2**ADDRESS_BITS-1];
  always @(posedge clk)
    if (write) rows[address] <= write_data;
    else read_data <= rows[address];
endmodule

// An address is 8 bits of line, 2 of word and 2 of byte. The low 2 bits of a line choose its set.
module cache (
  input  wire         clk,
  input  wire         rst,
  // From the LineLock
  input  wire         valid,
  input  wire         write,
  input  wire [11:0]  address,
  input  wire [31:0]  write_data,
  input  wire [3:0]   mask,
  output wire         ready,
  output wire [31:0]  read_data,
  input  wire         held,
  input  wire [7:0]   held_line,
  // The bus shows a line for a cycle, and in the next it may move that line between two caches.
  output reg          request,
  input  wire         shown,
  input  wire [7:0]   bus_line,
  input  wire         taken,
  input  wire         granted,
  input  wire [127:0] fill_data,
  output wire         has_line,
  output wire [127:0] line_data,
  output wire         evicts,
  output wire [7:0]   victim_line,
  output wire [127:0] victim_data
);
  reg  [3:0] present[0:1];
  reg        looked_up; // the SRAMs show the set of the core's access
  reg        snooped;   // they show the set of the bus's line
  reg        used_last;
  wire [7:0] line = snooped ? bus_line : address[11:4];
  wire [1:0] set = line[1:0];

  wire [7:0]   lines[0:1];
  wire [127:0] data[0:1];
  wire [1:0]   hits = {present[1][set] && lines[1] == line, present[0][set] && lines[0] == line};
  wire         way = hits[1];

  assign has_line = |hits;
  assign line_data = data[way];
  assign read_data = line_data[32*address[3:2] +: 32];
  // 1: nothing is answered while the bus shows a line or moves it.
  assign ready = looked_up && has_line && !shown;

  // 5: the held line is never the victim.
  wire other = !used_last;
  wire victim = held && present[other][set] && lines[other] == held_line ? used_last : other;
  assign evicts = present[victim][set];
  assign victim_line = lines[victim];
  assign victim_data = data[victim];

  wire [127:0] stored_bits = {96'b0, {8{mask[3]}}, {8{mask[2]}}, {8{mask[1]}}, {8{mask[0]}}}
                             << 32*address[3:2];
  wire [127:0] stored = {4{write_data}} & stored_bits | line_data & ~stored_bits;

  genvar w;
  for (w = 0; w < 2; w = w + 1) begin : ways
    sram #(.WIDTH(136), .ADDRESS_BITS(2)) ram (
      .clk(clk),
      .write(granted ? victim == w : ready && write && way == w),
      .address(shown || granted ? bus_line[1:0] : address[5:4]),
      .write_data({line, granted ? fill_data : stored}),
      .read_data({lines[w], data[w]})
    );
  end

  always @(posedge clk) begin
    snooped <= shown;
    looked_up <= valid && !ready && !shown && !granted;
    // 3: a parked request is not granted, so it stands and changes nothing.
    if (looked_up && !has_line) request <= 1;
    if (granted) {request, present[victim][set]} <= 2'b01;
    if (taken && has_line) present[way][set] <= 0;
    if (ready) used_last <= way;
    if (rst) {present[0], present[1], looked_up, snooped, request, used_last} <= 0;
  end
endmodule
