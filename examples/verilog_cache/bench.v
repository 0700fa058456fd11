// Three cores move amounts between two words of one line, in sections that traps break into.
// Between the two stores each core writes two lines of the same set, which must evict each other.
`include "ql_lock.vh"

module bench;
  localparam ROUNDS = 100, PAIR = 12'h000, LONGEST_RUN = 200_000;

  reg clk = 0, rst = 1;
  always #5 clk = !clk;
  initial @(posedge clk) rst <= 0;

  reg  [2:0]  valid = 0, trap = 0, finished = 0;
  reg  [8:0]  op = 0;
  reg  [35:0] address = 0;
  reg  [95:0] write_data = 0;
  wire [2:0]  ready;
  wire [95:0] read_data;
  wire [7:0]  breaches;
  system system (clk, rst, valid, op, address, write_data, trap, ready, read_data, breaches);

  integer commits = 0, retries = 0, errors = 0, seed = 1;
  reg     cleared = 0;
  always @(posedge clk) trap <= $random(seed) & $random(seed) & $random(seed) & $random(seed)
                                & $random(seed) & $random(seed) & $random(seed);

  genvar n;
  for (n = 0; n < 3; n = n + 1) begin : cores
    localparam [11:0] MINE = 12'h100 * (n + 1), ALSO_MINE = MINE + 12'h040;
    reg [31:0] word, left, right;
    integer    round;

    task ask(input [2:0] what, input [11:0] where, input [31:0] value);
      begin
        {valid[n], op[3*n +: 3], address[12*n +: 12]} <= {1'b1, what, where};
        write_data[32*n +: 32] <= value;
        @(posedge clk);
        while (!ready[n]) @(posedge clk);
        word = read_data[32*n +: 32];
        valid[n] <= 0;
      end
    endtask

    initial begin
      @(posedge clk);
      if (n == 0) begin
        ask(`QL_LOCK_OP_STORE, PAIR, 0);
        ask(`QL_LOCK_OP_STORE, PAIR + 4, 0);
        cleared <= 1;
      end
      while (!cleared) @(posedge clk);

      round = 0;
      while (round < ROUNDS) begin
        ask(`QL_LOCK_OP_LOCK, PAIR, 0);
        ask(`QL_LOCK_OP_SECTION_LOAD, PAIR, 0);
        left = word;
        ask(`QL_LOCK_OP_SECTION_STORE, PAIR, left + 1);
        ask(`QL_LOCK_OP_STORE, MINE, round);
        ask(`QL_LOCK_OP_STORE, ALSO_MINE, round);
        ask(`QL_LOCK_OP_SECTION_LOAD, PAIR + 4, 0);
        right = word;
        ask(`QL_LOCK_OP_SECTION_STORE, PAIR + 4, right - 1);
        ask(`QL_LOCK_OP_UNLOCK, 0, 0);
        if (word === `QL_LOCK_OUTCOME_COMMITTED) begin
          if (left !== commits || left + right !== 0) errors = errors + 1;
          commits = commits + 1;
        end else retries = retries + 1;
        round = round + (word === `QL_LOCK_OUTCOME_COMMITTED);

        ask(`QL_LOCK_OP_LOAD, MINE, 0);
        if (word !== round && word !== round - 1) errors = errors + 1;
        ask(`QL_LOCK_OP_LOAD, PAIR, 0);
      end
      finished[n] <= 1;
    end
  end

  integer cycles = 0;
  always @(posedge clk) if (!rst) begin
    cycles <= cycles + 1;
    if (&finished || breaches !== 0 || cycles == LONGEST_RUN) begin
      $display("%0d sections committed and %0d were tried again, in %0d cycles: %0s", commits,
               retries, cycles, &finished && breaches === 0 && errors == 0 ? "PASS" : "FAIL");
      $finish;
    end
  end
endmodule
