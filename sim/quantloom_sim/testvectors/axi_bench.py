"""The bench of a unit on AXI: a memory in plain Verilog, and a script of register accesses."""

from collections.abc import Mapping

import numpy as np

from quantloom.bus.registers import WINDOW_BITS, Register
from quantloom.export.testbench import Bench
from quantloom_sim.harness.stream_job import TIMEOUT_CYCLES
from quantloom_sim.testvectors.benches import Column, Table

_WRITE, _WAIT, _READ, _LOOK = range(4)
_LONGEST_STEP = 10 * TIMEOUT_CYCLES
_DRIVEN = frozenset(
    [
        *(f"m_axi_{x}" for x in ("arready", "rvalid", "rlast", "rdata")),
        *(f"m_axi_{x}" for x in ("awready", "wready", "bvalid")),
        *(f"s_axil_{x}" for x in ("awaddr", "awvalid", "wdata", "wvalid", "wstrb", "bready")),
        *(f"s_axil_{x}" for x in ("arvalid", "araddr", "rready")),
    ]
)


class Script:
    """What a CPU would do, and what it should find. It must end with a check."""

    def __init__(self, registers: Mapping[str, Register], work_cycles: int = 0) -> None:
        self._registers = registers
        self.longest_step = max(_LONGEST_STEP, work_cycles)
        self.steps: list[tuple[int, int, int]] = []
        self.expected: list[int] = []

    def write(self, **values: int) -> None:
        """Write those registers, in order."""
        self.steps += [(_WRITE, self._registers[name].offset, x) for name, x in values.items()]

    def run(self, **fields: int) -> None:
        """Start a job with those fields of COMMAND, wait for the interrupt, and check its end."""
        shift = self._registers["COMMAND"].shift
        command = sum(value << shift(name) for name, value in {"start": 1, **fields}.items())
        self.write(EVENTS=2**32 - 1, COMMAND=command)
        self.steps.append((_WAIT, 0, 0))
        self.check("EVENTS", self._registers["EVENTS"].mask("done"))

    def check(self, register: str, value: int) -> None:
        """Check a register."""
        self.steps.append((_READ, self._registers[register].offset, 0))
        self.expected.append(value)

    def check_memory(self, address: int, data: bytes) -> None:
        """Check whole 32-bit words of the memory."""
        self.steps += [(_LOOK, at, 0) for at in range(address, address + len(data), 4)]
        self.expected += np.frombuffer(data, "<u4").tolist()


def axi_bench(top: str, summary: str, script: Script, image: bytes, bus: int, first: int) -> Bench:
    """Return a bench whose memory holds `image`, and may be written from byte `first` on."""
    words = np.frombuffer(image, np.uint8).reshape(-1, bus)
    memory = Table(top, "memory", [Column("a word of memory", 8 * bus, words)])
    columns = zip(
        ("action", "place", "s_axil_wdata"),
        (2, 32, 32),
        zip(*script.steps, strict=True),
        strict=True,
    )
    steps = Table(top, "script", [Column.of_numbers(*column) for column in columns])
    expected = Table(top, "expected", [Column.of_numbers("answer", 32, script.expected)])
    body = f"""\
{memory.declaration}

  // A memory that takes one read and one write at a time, and pauses now and then.
  integer lane;
  reg [31:0] read_at = 0, reads_left = 0, write_at = 0;
  reg answers = 0, writing = 0, written = 0;
  assign m_axi_arready = reads_left == 0;
  assign m_axi_rvalid = reads_left != 0 && answers;
  assign m_axi_rlast = reads_left == 1;
  assign m_axi_rdata = memory_lines[read_at];
  assign m_axi_awready = !writing && !written;
  assign m_axi_wready = writing;
  assign m_axi_bvalid = written;
  always @(posedge clk) if (running) begin
    if (!m_axi_rvalid || m_axi_rready) answers <= !pauses(8);
    if (m_axi_arvalid && m_axi_arready) begin
      read_at <= m_axi_araddr / {bus};
      reads_left <= {{24'b0, m_axi_arlen}} + 1;
    end else if (m_axi_rvalid && m_axi_rready) begin
      read_at <= read_at + 1;
      reads_left <= reads_left - 1;
    end
    if (m_axi_awvalid && m_axi_awready) begin
      write_at <= m_axi_awaddr / {bus};
      writing <= 1;
    end else if (m_axi_wvalid && m_axi_wready) begin
      if (write_at < {first // bus} || write_at >= {memory.lines}) begin
        $display("a write left its area");
        mismatch;
      end
      for (lane = 0; lane < {bus}; lane = lane + 1)
        if (m_axi_wstrb[lane]) memory_lines[write_at][8 * lane +: 8] <= m_axi_wdata[8 * lane +: 8];
      write_at <= write_at + 1;
      writing <= !m_axi_wlast;
      written <= m_axi_wlast;
    end else if (m_axi_bready) written <= 0;
  end

  // An action writes a register, waits for the interrupt, reads a register or looks at memory.
  localparam WRITE = {_WRITE}, WAIT = {_WAIT}, READ = {_READ}, LOOK = {_LOOK};
{steps.declaration}
{expected.declaration}
  integer step = 0, received = 0, started = 0;
  reg asked = 0;
  reg [31:0] observed;
  wire [1:0] action;
  wire [31:0] place;
{steps.drive("step")}
  wire [31:0] stored = memory_lines[place / {bus}][place % {bus} * 8 +: 32];
  wire [31:0] answer = action == READ ? s_axil_rdata : stored;
  wire has_answer = action == LOOK || s_axil_rvalid;
  assign s_axil_awaddr = place[{WINDOW_BITS - 1}:0];
  assign s_axil_araddr = s_axil_awaddr;
  assign s_axil_awvalid = running && action == WRITE && !asked;
  assign s_axil_wvalid = s_axil_awvalid;
  assign s_axil_wstrb = 15;
  assign s_axil_bready = 1;
  assign s_axil_arvalid = running && action == READ && !asked;
  assign s_axil_rready = 1;
  always @(posedge clk) if (running) begin
    if (s_axil_awvalid && s_axil_awready || s_axil_arvalid && s_axil_arready) asked <= 1;
    if (has_answer || s_axil_bvalid || action == WAIT && irq) begin
      step <= step + 1;
      asked <= 0;
      started <= cycle;
    end
    if (has_answer) begin
      {expected.check("received")}
      received <= received + 1;
      if (received == {expected.lines - 1}) conclude;
    end
    if (cycle - started > {script.longest_step}) begin
      $display("the unit hung after %0d of {expected.lines} lines", received);
      mismatch;
      conclude;
    end
  end"""
    data = {table.file: table.text for table in (memory, steps, expected)}
    return Bench(summary, body, _DRIVEN, data)
