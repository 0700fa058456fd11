// Three caches with a LineLock each, their bus with its WaitQueue, and memory.
// The queue's last place is for DMA, which this system does not have.

module system (
  input  wire        clk,
  input  wire        rst,
  input  wire [2:0]  core_valid,
  input  wire [8:0]  core_op,
  input  wire [35:0] core_address,
  input  wire [95:0] core_write_data,
  input  wire [2:0]  core_trap,
  output wire [2:0]  core_ready,
  output wire [95:0] core_read_data,
  output wire [7:0]  breaches
);
  localparam IDLE = 0, SHOW = 1, MOVE = 2, SETTLE = 3;
  reg [1:0] step, owner;
  reg [7:0] bus_line;

  wire [2:0]   valid, write, ready, held, busy, snoop_wait, request, has_line, evicts;
  wire [35:0]  address;
  wire [23:0]  held_line;
  wire [3:0]   asleep, parked, wanted;
  wire [7:0]   victim_line[0:2];
  wire [127:0] line_data[0:2], victim_data[0:2], from_memory;
  wire         park;
  wire         shown = step == SHOW;
  wire         moves = step == MOVE && !park;
  wire [127:0] fill_data = has_line[0] ? line_data[0] : has_line[1] ? line_data[1] :
                           has_line[2] ? line_data[2] : from_memory;

  genvar n;
  for (n = 0; n < 3; n = n + 1) begin : cores
    wire [31:0] write_data, read_data;
    wire [3:0]  mask;
    ql_lock lock (
      .clk(clk), .rst(rst),
      .core_valid(core_valid[n]), .core_op(core_op[3*n +: 3]),
      .core_address(core_address[12*n +: 12]), .core_write_data(core_write_data[32*n +: 32]),
      .core_mask(4'hf), .core_ready(core_ready[n]), .core_read_data(core_read_data[32*n +: 32]),
      .retired(core_ready[n]), .trap(core_trap[n]),
      .cache_valid(valid[n]), .cache_write(write[n]), .cache_address(address[12*n +: 12]),
      .cache_write_data(write_data), .cache_mask(mask),
      .cache_ready(ready[n]), .cache_read_data(read_data),
      .held(held[n]), .held_line(held_line[8*n +: 8]),
      .snoop_line(bus_line), .snoop_wait(snoop_wait[n]), .busy(busy[n]),
      .parked(parked[n]), .wanted(wanted[n])
    );
    cache cache (
      .clk(clk), .rst(rst),
      .valid(valid[n]), .write(write[n]), .address(address[12*n +: 12]),
      .write_data(write_data), .mask(mask), .ready(ready[n]), .read_data(read_data),
      .held(held[n]), .held_line(held_line[8*n +: 8]),
      .request(request[n]), .shown(shown), .bus_line(bus_line),
      .taken(moves && owner != n), .granted(moves && owner == n), .fill_data(fill_data),
      .has_line(has_line[n]), .line_data(line_data[n]),
      .evicts(evicts[n]), .victim_line(victim_line[n]), .victim_data(victim_data[n])
    );
  end

  // 2: every request is shown to the queue. A write-back is not a request.
  ql_wait_queue queue (
    .clk(clk), .rst(rst),
    .snoop_valid(shown), .snoop_requester(owner), .snoop_line(bus_line),
    .snoop_wait({1'b0, snoop_wait}), .busy({1'b0, busy}),
    .park(park), .asleep(asleep), .parked(parked), .wanted(wanted)
  );

  sram #(.WIDTH(128), .ADDRESS_BITS(8)) memory (
    .clk(clk), .write(moves && evicts[owner]),
    .address(shown ? bus_line : victim_line[owner]),
    .write_data(victim_data[owner]), .read_data(from_memory)
  );

  // 6: round robin, so that nobody is passed over for long.
  wire [2:0] asking = request & ~asleep[2:0];
  wire [1:0] first = (owner + 1) % 3, second = (owner + 2) % 3;
  wire [1:0] chosen = asking[first] ? first : asking[second] ? second : owner;

  always @(posedge clk) begin
    case (step)
      IDLE:
        if (asking != 0) begin
          step <= SHOW;
          owner <= chosen;
          bus_line <= address[12*chosen+4 +: 8];
        end
      SHOW: step <= MOVE;
      MOVE: step <= park ? IDLE : SETTLE;
      // 4: the access is done before its line can move on.
      SETTLE: if (ready[owner]) step <= IDLE;
    endcase
    if (rst) {step, owner} <= 0;
  end

  ql_lock_checker #(.ARBITRATION_CYCLES(20), .SERVICE_CYCLES(4)) duties (
    .clk(clk), .rst(rst),
    .valid({1'b0, valid}), .write({1'b0, write}), .address({12'b0, address}),
    .ready({1'b0, ready}), .held({1'b0, held}), .held_line({8'b0, held_line}),
    .snoop_valid(shown), .snoop_requester(owner), .snoop_line(bus_line),
    .park(park), .asleep(asleep), .breaches(breaches)
  );
endmodule
