// Four VexRiscv cores, each with 4 KiB of its own, and 64 KiB that they share through the lock.
// It runs image.hex until every core has finished, and then saves the memory as memory.hex.
module system;
  localparam CORES = 4, LONGEST_RUN = 400000;
  reg clk = 0, rst = 1;
  integer cycle = 0, lane;
  always #1 clk = !clk;

  wire [CORES-1:0] to_lock, we, ack;
  wire [29:0] adr [0:CORES-1];
  wire [3:0] sel [0:CORES-1];
  wire [31:0] dat_w [0:CORES-1], dat_r [0:CORES-1];
  wire memory_stb, memory_we;
  wire [25:0] memory_adr;
  wire [3:0] memory_sel;
  wire [31:0] memory_dat_w;
  reg [31:0] memory_dat_r, shared [0:16383];
  reg memory_ack = 0;
  reg [CORES-1:0] finished = 0;

`define CORE(n) \
    .core_``n``_cyc(to_lock[n]), .core_``n``_stb(to_lock[n]), .core_``n``_we(we[n]), \
    .core_``n``_adr(adr[n][27:0]), .core_``n``_sel(sel[n]), .core_``n``_dat_w(dat_w[n]), \
    .core_``n``_dat_r(dat_r[n]), .core_``n``_ack(ack[n])

  // These programs take no interrupts, so `trap` can stay low.
  ql_wishbone_lock lock (
    .clk(clk), .rst(rst), `CORE(0), `CORE(1), `CORE(2), `CORE(3), .retired(4'b0), .trap(4'b0),
    .memory_cyc(), .memory_stb(memory_stb), .memory_we(memory_we), .memory_adr(memory_adr),
    .memory_sel(memory_sel), .memory_dat_w(memory_dat_w), .memory_dat_r(memory_dat_r),
    .memory_ack(memory_ack)
  );

  initial $readmemh("image.hex", shared);
  always @(posedge clk) begin
    memory_ack <= !rst && memory_stb && !memory_ack;
    memory_dat_r <= shared[memory_adr];
    for (lane = 0; lane < 4; lane = lane + 1)
      if (memory_stb && memory_we && memory_sel[lane])
        shared[memory_adr][8*lane +: 8] <= memory_dat_w[8*lane +: 8];
    cycle <= cycle + 1;
    rst <= cycle < 4;
    if (&finished || cycle == LONGEST_RUN) begin
      $display("%0d %0d", &finished, cycle);
      $writememh("memory.hex", shared);
      $finish(0);
    end
  end

  for (genvar n = 0; n < CORES; n = n + 1) begin : core
    wire fetches, asks;
    wire [29:0] code_adr;
    reg [31:0] code, answer, own [0:1023];
    reg fetched = 0, answered = 0;
    // 0x80000000 to 0xBFFFFFFF is the shared memory and its three aliases.
    assign to_lock[n] = asks && adr[n][29:28] == 2'b10;
    wire is_register = adr[n][29:28] == 2'b11;

    VexRiscv cpu (
      .clk(clk), .reset(rst), .externalResetVector(32'h80000000),
      .timerInterrupt(1'b0), .softwareInterrupt(1'b0), .externalInterruptArray(32'b0),
      .iBusWishbone_STB(fetches), .iBusWishbone_ADR(code_adr), .iBusWishbone_DAT_MISO(code),
      .iBusWishbone_ACK(fetched), .iBusWishbone_ERR(1'b0),
      .dBusWishbone_STB(asks), .dBusWishbone_WE(we[n]), .dBusWishbone_ADR(adr[n]),
      .dBusWishbone_SEL(sel[n]), .dBusWishbone_DAT_MOSI(dat_w[n]), .dBusWishbone_ERR(1'b0),
      .dBusWishbone_DAT_MISO(ack[n] ? dat_r[n] : answer), .dBusWishbone_ACK(ack[n] || answered)
    );

    always @(posedge clk) begin
      // Code never changes, so it may come from a copy of the image, past the lock.
      fetched <= !rst && fetches && !fetched;
      code <= shared[code_adr[13:0]];
      answered <= !rst && asks && !to_lock[n] && !answered;
      answer <= !is_register ? own[adr[n][9:0]] : adr[n][1] ? cycle : adr[n][0] ? CORES : n;
      if (answered && we[n] && is_register) finished[n] <= 1;
      for (integer part = 0; part < 4; part = part + 1)
        if (answered && we[n] && !is_register && sel[n][part])
          own[adr[n][9:0]][8*part +: 8] <= dat_w[n][8*part +: 8];
    end
  end
endmodule
