"""Vectors of the npu: a small model of random weights, its program, and each token's logits."""

from pathlib import Path

import numpy as np

from quantloom.export.testbench import Bench
from quantloom.npu import Npu, NpuConfig
from quantloom.tools.disk import scratch_folder
from quantloom_sim.compiler.compile import compile_model
from quantloom_sim.device.npu import default_addresses
from quantloom_sim.gguf.fields import Field
from quantloom_sim.gguf.model import open_model
from quantloom_sim.gguf.writer import OutputTensor, write_gguf
from quantloom_sim.golden.npu import GoldenNpu
from quantloom_sim.harness.stream_job import PATIENCE
from quantloom_sim.quantize.encodings import encodings, gguf_encoding
from quantloom_sim.vectors.benches import Column, Table

_WIDTH, _VOCABULARY, _TOKENS = 32, 8, 2
_MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
_LONGEST_TOKEN = 10 * PATIENCE


def _write_model(path: Path, config: NpuConfig, rng: np.random.Generator) -> None:
    """One layer, in those of the npu's types whose blocks are short enough."""
    formats = config.built_core.formats
    writable = encodings(formats)
    types = [writable[f.name] for f in formats if f.name in writable and not _WIDTH % f.weights]
    shapes = {f"blk.0.{name}": (_WIDTH, _WIDTH) for name in _MATRICES}
    shapes["token_embd"] = _VOCABULARY, _WIDTH
    shapes |= dict.fromkeys(["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"], (1, _WIDTH))
    tensors = []
    for n, (name, shape) in enumerate(shapes.items()):
        type = types[-1 - n % len(types)] if shape[0] > 1 else gguf_encoding("F32")
        data = type.encode(rng.normal(shape[0] == 1, _WIDTH**-0.5, shape))
        tensors.append(
            OutputTensor.of_rows(
                f"{name}.weight", type.name, shape, data.shape[1], [data], type.version
            )
        )
    sizes: dict[str, int | float] = {
        "block_count": 1,
        "context_length": _TOKENS,
        "embedding_length": _WIDTH,
        "feed_forward_length": _WIDTH,
        "attention.head_count": 2,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    metadata = {f"llama.{key}": Field.of(value) for key, value in sizes.items()}
    write_gguf(path, {"general.architecture": Field.of("llama"), **metadata}, tensors)


def npu_bench(npu: Npu, top: str, seed: int) -> Bench:
    """Return the bench that runs some tokens, and checks all logits against the golden model."""
    config, rng, bus = npu.config, np.random.default_rng(seed), npu.config.core.bus_bytes
    tokens = rng.integers(0, _VOCABULARY, _TOKENS).tolist()
    with scratch_folder() as folder:
        _write_model(path := folder / "model.gguf", config, rng)
        program = compile_model(open_model(path), config)
        logits = GoldenNpu(program.network.output, program.network.keys).logits(tokens)
        header, at = program.header, default_addresses(program)
        image = path.read_bytes().ljust(at.program, b"\0") + program.image
    image = image.ljust(at.work, b"\0") + rng.bytes(header.work_bytes)
    words = np.frombuffer(image, np.uint8).reshape(-1, bus)
    memory = Table(top, "memory", [Column("a word of memory", 8 * bus, words)])

    writes = [("IRQ_ENABLE", 2**32 - 1), ("PROGRAM_LOW", at.program), ("WORK_LOW", at.work)]
    writes += [("WORK_BYTES", header.work_bytes), ("CYCLE_LIMIT", header.cycle_limit)]
    for position, token in enumerate(tokens):
        writes += [("EVENTS", 2**32 - 1), ("TOKEN", token), ("POSITION", position), ("COMMAND", 1)]
    offsets = {name: register.offset for name, register in npu.registers.items()}
    script = Table(
        top,
        "writes",
        [
            Column.of_numbers("s_axil_awaddr", 12, [offsets[name] for name, _ in writes]),
            Column.of_numbers("s_axil_wdata", 32, [value for _, value in writes]),
        ],
    )
    done = npu.registers["EVENTS"].mask("done")
    answers = [
        x for row in logits for x in (done, int(row.argmax()), *row.view(np.uint32).tolist())
    ]
    expected = Table(top, "expected", [Column.of_numbers("answer", 32, answers)])

    body = f"""\
{memory.declaration}

  // A memory that takes one read and one write at a time, and pauses now and then.
  integer seed = 1, lane;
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
    if (!m_axi_rvalid || m_axi_rready) answers <= $random(seed) % 8 != 0;
    if (m_axi_arvalid && m_axi_arready) begin
      read_at <= m_axi_araddr / {bus};
      reads_left <= m_axi_arlen + 1;
    end else if (m_axi_rvalid && m_axi_rready) begin
      read_at <= read_at + 1;
      reads_left <= reads_left - 1;
    end
    if (m_axi_awvalid && m_axi_awready) begin
      write_at <= m_axi_awaddr / {bus};
      writing <= 1;
    end else if (m_axi_wvalid && m_axi_wready) begin
      if (write_at < {at.work // bus} || write_at >= {memory.lines}) begin
        $display("a write left the work area");
        mismatch;
      end
      for (lane = 0; lane < {bus}; lane = lane + 1)
        if (m_axi_wstrb[lane]) memory_lines[write_at][8 * lane +: 8] <= m_axi_wdata[8 * lane +: 8];
      write_at <= write_at + 1;
      writing <= !m_axi_wlast;
      written <= m_axi_wlast;
    end else if (m_axi_bready) written <= 0;
  end

{script.declaration}
  // Each token's lines are EVENTS, NEXT_TOKEN and the logits.
{expected.declaration}
  localparam WRITE = 0, WRITTEN = 1, WAIT = 2, ASK = 3, CHECK = 4;
  integer state = WRITE, sent = 0, received = 0, started = 0;
  wire [31:0] item = received % {_VOCABULARY + 2};
  wire [31:0] logit = {at.work + header.logits_offset} + 4 * (item - 2);
  wire [31:0] stored = memory_lines[logit / {bus}][logit % {bus} * 8 +: 32];
  wire [31:0] answer = item < 2 ? s_axil_rdata : stored;
  reg [31:0] observed;
{script.drive("sent")}
  assign s_axil_awvalid = running && state == WRITE;
  assign s_axil_wvalid = s_axil_awvalid;
  assign s_axil_wstrb = 15;
  assign s_axil_bready = 1;
  assign s_axil_arvalid = state == ASK;
  assign s_axil_araddr = item == 0 ? {offsets["EVENTS"]} : {offsets["NEXT_TOKEN"]};
  assign s_axil_rready = 1;
  always @(posedge clk) if (running) begin
    case (state)
      WRITE: if (s_axil_awready) state <= WRITTEN;
      WRITTEN: if (s_axil_bvalid) begin
        state <= s_axil_awaddr == {offsets["COMMAND"]} ? WAIT : WRITE;
        sent <= sent + 1;
        started <= cycle;
      end
      WAIT: if (irq) state <= ASK;
      ASK: if (s_axil_arready) state <= CHECK;
      default: if (s_axil_rvalid) begin
        {expected.check("received")}
        received <= received + 1;
        state <= item == {_VOCABULARY + 1} ? WRITE : ASK;
        if (received == {expected.lines - 1}) conclude;
      end
    endcase
    if (cycle - started > {_LONGEST_TOKEN}) begin
      $display("the unit hung after %0d of {expected.lines} lines", received);
      mismatch;
      conclude;
    end
  end"""
    driven = {
        f"m_axi_{x}" for x in ["arready", "rvalid", "rlast", "rdata", "awready", "wready", "bvalid"]
    }
    driven |= {f"s_axil_{x}" for x in ["awaddr", "awvalid", "wdata", "wvalid", "wstrb", "bready"]}
    driven |= {"s_axil_arvalid", "s_axil_araddr", "s_axil_rready"}
    summary = "Runs a small model on the npu, and checks its logits against the golden model's."
    data = {table.file: table.text for table in (memory, script, expected)}
    return Bench(summary, body, frozenset(driven), data)
