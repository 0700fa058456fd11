// Reports each breach of what the line lock assumes of its host. For simulation; Verilog-2005.
//
// Attach one to the bus. In every vector, requester 0 has the lowest bits and DMA the highest. For
// a core, `valid` to `ready` are its LineLock's `cache_*` ports. A requester without a LineLock
// gives its own accesses there, and ties `held` low. The rest are the WaitQueue's ports.
//
// It needs nothing from inside a cache: it follows on the bus who may have each line. Lines whose
// low TRACKED_BITS are equal share a record, which can hide a breach but never invents one.
module ql_lock_checker #(
  parameter REQUESTERS = 5,
  parameter ADDR_BITS = 32,
  parameter LINE_BITS = 27,
  parameter TRACKED_BITS = 8,
  // The host's own promises: the most cycles to show a request that woke up, to answer an access
  // whose request was served, and to answer a store to the held line.
  parameter ARBITRATION_CYCLES = 1000,
  parameter SERVICE_CYCLES = 200,
  parameter STORE_CYCLES = 4
) (
  input  wire                            clk,
  input  wire                            rst, // synchronous, active high
  input  wire [REQUESTERS-1:0]           valid,
  input  wire [REQUESTERS-1:0]           write,
  input  wire [REQUESTERS*ADDR_BITS-1:0] address,
  input  wire [REQUESTERS-1:0]           ready,
  input  wire [REQUESTERS-1:0]           held,
  input  wire [REQUESTERS*LINE_BITS-1:0] held_line,
  input  wire                            snoop_valid,
  input  wire [$clog2(REQUESTERS)-1:0]   snoop_requester,
  input  wire [LINE_BITS-1:0]            snoop_line,
  input  wire                            park,
  input  wire [REQUESTERS-1:0]           asleep,
  output reg  [7:0]                      breaches // a bit for each kind seen since reset
);
  localparam ACCESS_CHANGED = 0, STORE_NOT_OWNED = 1, STALE_LOAD = 2, WRONG_REQUEST = 3,
             ANSWERED_EARLY = 4, SERVED_EARLY = 5, HELD_LINE_LOST = 6, TOO_SLOW = 7;
  localparam INDEX_BITS = TRACKED_BITS < LINE_BITS ? TRACKED_BITS : LINE_BITS;
  localparam RECORDS = 1 << INDEX_BITS;

  // For each line that was served: to whom last, and who may still have a good copy.
  reg [RECORDS-1:0]    recorded;
  reg [LINE_BITS-1:0]  record_line[0:RECORDS-1];
  reg [REQUESTERS-1:0] served_last[0:RECORDS-1];
  reg [REQUESTERS-1:0] may_have[0:RECORDS-1];

  // For each requester: where its access stands, and for how long it has.
  reg [REQUESTERS-1:0] stands, judged, parked, serving, wrote;
  reg [ADDR_BITS-1:0]  last_address[0:REQUESTERS-1];
  integer              waited[0:REQUESTERS-1];
  reg [LINE_BITS-1:0]  judged_line;

  integer n;
  reg [7:0]            found;
  reg [REQUESTERS-1:0] me;
  reg [LINE_BITS-1:0]  line;
  reg [INDEX_BITS-1:0] index;
  reg                  shown, answered, is_known, is_held, is_timed, loses;
  wire                  serves = |judged && !park;
  wire [INDEX_BITS-1:0] served_index = judged_line[INDEX_BITS-1:0];

  task report(input [2:0] kind, input [8*64-1:0] text);
    begin
      found[kind] = 1;
      $display("%m: at %0t, requester %0d, line %h: %0s", $time, n, line, text);
    end
  endtask

  /* verilator lint_off BLKSEQ */
  always @(posedge clk) begin
    found = 0;
    for (n = 0; n < REQUESTERS && !rst; n = n + 1) begin
      me = 1 << n;
      line = address[(n+1)*ADDR_BITS-1 -: LINE_BITS];
      index = line[INDEX_BITS-1:0];
      shown = snoop_valid && snoop_requester == n[$clog2(REQUESTERS)-1:0];
      answered = valid[n] && ready[n];
      is_known = recorded[index] && record_line[index] == line;
      is_held = held[n] && held_line[n*LINE_BITS +: LINE_BITS] == line;
      loses = serves && !judged[n] && judged_line == line;

      if (stands[n] && !(valid[n] && write[n] == wrote[n]
                         && address[n*ADDR_BITS +: ADDR_BITS] == last_address[n]))
        report(ACCESS_CHANGED, "an access changed before it was answered");
      if (answered && write[n]
          && (!recorded[index] || loses || is_known && served_last[index] != me))
        report(STORE_NOT_OWNED, "a store was answered by a cache that does not own the line");
      if (answered && !write[n] && (!recorded[index] || is_known && !may_have[index][n]))
        report(STALE_LOAD, "a load was answered by a cache without a good copy");
      if (shown && (!valid[n] || snoop_line != line || judged[n] || serving[n]))
        report(WRONG_REQUEST, "a request was shown that no unserved access needs");
      if (answered && (shown || judged[n] || parked[n]))
        report(ANSWERED_EARLY, "an access was answered before its request was served");
      if (serving[n] && loses)
        report(SERVED_EARLY, "the line was served again before this access was answered");
      if (shown && is_held
          || serves && held[n] && held_line[n*LINE_BITS +: LINE_BITS] == judged_line)
        report(HELD_LINE_LOST, "the held line was evicted or given away");

      is_timed = serving[n] || parked[n] && !asleep[n] || valid[n] && write[n] && is_held;
      if (is_timed && waited[n] == (serving[n] ? SERVICE_CYCLES :
                                    parked[n] ? ARBITRATION_CYCLES : STORE_CYCLES))
        report(TOO_SLOW, "the host took longer than it promised");
      waited[n] <= is_timed && !answered && !judged[n] ? waited[n] + 1 : 0;

      if (answered && write[n] && is_known) may_have[index] <= me;
      stands[n] <= valid[n] && !ready[n];
      wrote[n] <= write[n];
      last_address[n] <= address[n*ADDR_BITS +: ADDR_BITS];
      judged[n] <= shown;
      if (judged[n]) parked[n] <= park;
      serving[n] <= (serving[n] || judged[n] && !park) && !answered;
    end

    judged_line <= snoop_line;
    if (serves) begin
      recorded[served_index] <= 1;
      record_line[served_index] <= judged_line;
      served_last[served_index] <= judged;
      // A record that served another line says nothing of who has this one.
      if (!recorded[served_index]) may_have[served_index] <= judged;
      else if (record_line[served_index] != judged_line) may_have[served_index] <= ~0;
      else may_have[served_index] <= may_have[served_index] | judged;
    end
    breaches <= breaches | found;
    if (rst) begin
      {recorded, stands, judged, parked, serving, breaches} <= 0;
      for (n = 0; n < REQUESTERS; n = n + 1) waited[n] <= 0;
    end
  end
  /* verilator lint_on BLKSEQ */
endmodule
