"""Estimates a token's cycles by following its program. No branch depends on an FP32 number."""

from collections import deque
from dataclasses import dataclass

from quantloom.core.config import HALF_BYTES, INPUT_BLOCK
from quantloom.engine import DEFAULT_LATENCY
from quantloom.formats import FloatFormat
from quantloom.npu import NpuConfig
from quantloom.npu.config import TILE, i8
from quantloom.npu.instructions import ENTRY_INSTRUCTIONS, ENTRY_OFFSET, REGISTERS, Opcode, Setting
from quantloom.vector.operation import Reduction, Source, Store
from quantloom_sim.compiler.compile import Program
from quantloom_sim.compiler.listing import Instruction, read_page

# Cycles of the hardware's parts, fitted to simulations.
_SCALAR, _BRANCH, _SET, _START = 3, 4, 5, 7
_OPERATION, _FUNCTION, _SUM = 25, 7, 8
_NARROWING = {Store.F16: 4, Store.BF16: 4, Store.Q8_0: 45}
_READ, _WRITE, _PLANNING = 4, 6, 27
_FILL, _DRAIN = 26, 31
_ROW_OF_I8, _LONE_WRITE = 8, 5
_QUEUE_FILL = 0.75
"""Of the read-ahead: the words that a load finds before it."""
_TILES_FOLLOWED = 2

USUAL_POSITION = 8
"""Where speed is given unless another is asked for."""


@dataclass(frozen=True)
class Prediction:
    """`bus_share` is of the bytes that had to be read."""

    cycles: int
    bus_share: float
    tokens_per_s_per_gb_s: float


@dataclass
class _Job:
    start: float
    """When the core takes it."""
    end: float
    """When its last row is ready."""
    row_cycles: float
    rows_left: int
    fills_bus: bool


def predict_token(
    program: Program,
    config: NpuConfig,
    position: int,
    latency: int = DEFAULT_LATENCY,
    word_cycles: float = 1,
) -> Prediction:
    """Estimate a token with logits, on a memory that gives a word every `word_cycles`."""

    def follow(position: int) -> int:
        return _Timeline(config, latency, word_cycles).run(program.image, position)

    tiles, rest = divmod(position, TILE)
    if tiles > _TILES_FOLLOWED:  # Each further tile costs the same.
        shorter, longer = (follow(TILE * n + rest) for n in (1, _TILES_FOLLOWED))
        cycles = shorter + (longer - shorter) * (tiles - 1) // (_TILES_FOLLOWED - 1)
    else:
        cycles = follow(position)
    bus_bytes = cycles * config.core.bus_bytes
    return Prediction(cycles, program.bytes_read(position) / bus_bytes, 1e9 / bus_bytes)


class _Timeline:
    def __init__(self, config: NpuConfig, latency: int, word_cycles: float) -> None:
        self._core, self._latency, self._word_cycles = config.built_core, latency, word_cycles
        self._formats = {each.code: each for each in self._core.formats}
        self._settings = dict.fromkeys(Setting, 0)
        self._now = self._loaded_at = self._sent_at = self._stored_at = 0.0
        self._jobs: deque[_Job] = deque()
        self._last = _Job(0, 0, 0, 0, False)
        self._inputs_are_work = False
        self._queued = _QUEUE_FILL * config.read_ahead

    def run(self, image: bytes, position: int) -> int:
        registers, page, at = [0] * REGISTERS, list[Instruction](), 0
        self._settings[Setting.COUNT] = 2 * ENTRY_INSTRUCTIONS
        page = self._turn_page(image, ENTRY_OFFSET)
        while True:
            fields, at = page[at], at + 1
            if fields["is_vector"]:
                self._operate(fields)
                continue
            opcode, to, left = Opcode(fields["opcode"]), fields["to"], registers[fields["left"]]
            right = fields["immediate"] if fields["is_immediate"] else registers[fields["right"]]
            if opcode == Opcode.END:
                return round(max(self._now, self._stored_at) + _WRITE)
            if opcode == Opcode.SET and Setting(to) == Setting.PAGE:
                page, at = self._turn_page(image, right), 0
            elif opcode == Opcode.SET:
                self._set(Setting(to), (left + right) % 2**32)
            elif opcode.name.startswith("BRANCH"):
                is_taken = (left < right) == (opcode == Opcode.BRANCH_BELOW)
                is_taken |= opcode == Opcode.BRANCH_UNLESS_PROMPT
                self._now, at = self._now + _BRANCH + is_taken, to if is_taken else at
            else:
                results = (left + right, left - right, left & right, right, 0, position)
                self._now, registers[to] = self._now + _SCALAR, results[opcode.value] % 2**32

    def _turn_page(self, image: bytes, offset: int) -> list[Instruction]:
        words = self._settings[Setting.COUNT]
        self._set(Setting.LOAD_PROGRAM, offset)
        self._now = self._loaded_at + 1
        return read_page(image, offset, words)

    def _set(self, setting: Setting, value: int) -> None:
        self._settings[setting] = value
        if setting == Setting.STORE:
            self._settings[Setting.STRIDE] = 0
        if setting in (Setting.INPUTS_WORK, Setting.INPUTS_PROGRAM):
            self._inputs_are_work = setting == Setting.INPUTS_WORK
        multiplies = setting in (Setting.MULTIPLY_MODEL, Setting.MULTIPLY_WORK)
        loads = setting.name.startswith("LOAD")
        self._now += _START if multiplies or loads else _SET
        if (
            setting in (Setting.LOAD_WORK, Setting.MULTIPLY_WORK)
            or multiplies * self._inputs_are_work
        ):
            self._now = max(self._now, self._stored_at)
        if loads:
            self._load()
        elif multiplies:
            self._queue()

    def _load(self) -> None:
        """Its words take turns with the weights, behind those that are on their way."""
        count = self._settings[Setting.COUNT]
        on_bus = (-(-4 * count // self._core.bus_bytes)) * self._word_cycles
        self._loaded_at = self._now + self._latency + _READ + max(count, on_bus)
        running = next((job for job in self._jobs if job.start <= self._now < job.end), None)
        if running and running.fills_bus:
            left = running.end - self._now - _DRAIN - self._latency
            self._loaded_at += max(0, min(left, self._queued * self._word_cycles - self._latency))
            for job in self._jobs:
                job.end += on_bus * (job.end >= running.end and left > self._queued)
                job.start += on_bus * (job.start > self._now and left > self._queued)

    def _queue(self) -> None:
        core, format = self._core, self._formats[self._settings[Setting.FORMAT]]
        rows, columns = self._settings[Setting.ROWS], self._settings[Setting.COLUMNS]
        blocks = columns // format.weights
        on_bus = blocks * format.bytes / core.bus_bytes * self._word_cycles
        if isinstance(format, FloatFormat):
            inputs = on_lanes = -(-columns * HALF_BYTES // core.bus_bytes)
        else:
            inputs = -(-columns // INPUT_BLOCK * (INPUT_BLOCK + HALF_BYTES) // core.bus_bytes)
            on_lanes = max(blocks * core.block_cycles(format), _ROW_OF_I8 * (format is i8))
        row_cycles = max(on_bus, on_lanes)

        self._now = max(self._now, self._last.start + _START)  # The queue holds one job.
        free = self._last.end - _DRAIN + _SCALAR
        start = max(self._now + _PLANNING, free)
        fed = max(start, self._now + _PLANNING + self._latency + _READ)
        end = fed + inputs * self._word_cycles + rows * row_cycles + _FILL + _DRAIN
        self._last = _Job(start, end, row_cycles, rows, on_bus >= on_lanes)
        self._jobs.append(self._last)

    def _operate(self, fields: Instruction) -> None:
        count, store = self._settings[Setting.COUNT], Store(fields["store"])
        sources = {Source(fields[f"{name}.source"]) for name in "abc"}
        began, issued = self._now, self._now + count
        if Source.MEMORY in sources:
            issued = max(issued, self._loaded_at)
        if Source.CORE in sources:
            job = self._jobs[0]
            job.rows_left -= count
            issued = max(issued, job.end - job.rows_left * job.row_cycles)
            if not job.rows_left:
                self._jobs.popleft()
        issued += -count % INPUT_BLOCK * (store == Store.Q8_0)
        ending = _SUM * (Reduction(fields["reduction"]) == Reduction.SUM)
        self._now = issued + _OPERATION + _FUNCTION * bool(fields["function"])
        self._now += max(ending, _NARROWING.get(store, 0))
        if store != Store.NONE:
            # The writer gathers a burst and then sends it, so it can be slower than the unit.
            words = count * (4 if store == Store.F32 else 2) / self._core.bus_bytes
            pieces = count / 2 if store == Store.Q8_0 else count + words * (1 + 3 / 16)
            work = count * _LONE_WRITE if self._settings[Setting.STRIDE] else pieces
            earliest = max(self._sent_at, began + _OPERATION) + work
            self._sent_at = max(
                earliest, self._now + min(words, 16) * (not self._settings[Setting.STRIDE])
            )
            self._stored_at = self._sent_at + self._latency + _WRITE
