// Plays requests.hex against memory.hex, and prints each sample.
module bench;
  parameter REQUESTS = 1, WORDS = 1;

  reg clk = 0, rst = 1;
  always #5 clk = !clk;

  reg [63:0] memory[0:WORDS-1];
  reg [71:0] requests[0:REQUESTS-1];
  initial begin
    $readmemh("memory.hex", memory);
    $readmemh("requests.hex", requests);
    @(posedge clk) rst <= 0;
    repeat (100 * REQUESTS) @(posedge clk);
    $display("timeout");
    $finish;
  end

  integer sent = 0, received = 0;
  wire request_valid = !rst && sent < REQUESTS;
  wire [71:0] request = requests[sent];
  wire request_ready, memory_read, sample_valid;
  wire [12:0] memory_address;
  wire [31:0] sample;
  reg [63:0] memory_data;

  texture_unit unit (
      .clk(clk),
      .rst(rst),
      .request_valid(request_valid),
      .request_ready(request_ready),
      .request_format(request[71:64]),
      .request_base(request[63:48]),
      .request_row_length({2'b0, request[47:32]}),
      .request_row({4'b0, request[31:16]}),
      .request_column({2'b0, request[15:0]}),
      .memory_read(memory_read),
      .memory_address(memory_address),
      .memory_data(memory_data),
      .sample_valid(sample_valid),
      .sample(sample)
  );

  always @(posedge clk) begin
    if (memory_read) memory_data <= memory[memory_address];
    if (request_valid && request_ready) sent <= sent + 1;
    if (sample_valid) begin
      $display("sample %0d", sample);
      received <= received + 1;
    end
    if (received == REQUESTS) $finish;
  end
endmodule
