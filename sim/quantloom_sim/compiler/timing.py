"""Estimates a pass's cycles by following its program, with no FP32 numbers.

The one branch that depends on those skips an expert that no token chose, and it carries its chance.

The sequencer runs one instruction at a time, and its clock is `_Timeline._now`. Three things go on
beside it, and it waits for each only where it needs the outcome: a load, the core's jobs, and the
writer's stores.
"""

import math
import struct
from collections import defaultdict
from dataclasses import dataclass

from quantloom.core.config import HALF_BYTES, INPUT_BLOCK
from quantloom.engine import DEFAULT_LATENCY
from quantloom.npu import NpuConfig
from quantloom.npu.config import TILE
from quantloom.npu.instructions import (
    ENTRY_OFFSET,
    ENTRY_WORDS,
    OWN_REGISTERS,
    REGISTERS,
    SCALAR_CYCLES,
    Opcode,
    Setting,
)
from quantloom.npu.status import Status
from quantloom.vector.operation import MODE, START_CYCLES, Function, Reduction, Source, Store
from quantloom_sim.compiler.compile import Program
from quantloom_sim.compiler.core_timing import DRAIN_CYCLES, READ_CYCLES, CoreTimeline
from quantloom_sim.compiler.decoding import Instruction, Scalar, Vector, read_page
from quantloom_sim.compiler.events import TokenFailed

USUAL_POSITION = 8
"""Where speed is given unless another is asked for."""

# The sequencer's cycles, which are the states that an instruction goes through.
_BRANCH_CYCLES = SCALAR_CYCLES + 1
"""It compares in a cycle of its own."""
_JUMP_CYCLES = 1
"""To read the page at a new place, after a branch that is taken or a new page."""
_SET_CYCLES = SCALAR_CYCLES + 2
"""The setting is offered to the dispatcher, and taken."""
_START_CYCLES = _SET_CYCLES + 2
"""A load or a job also has its address added up, and is handed on."""

# The cycles of the other parts are fitted to simulations, as they vary a little with the npu.
_OPERATION_CYCLES = 25
"""Beyond one for each element: the pipeline drains after each operation that does not overlap."""
_FUNCTION_CYCLES = 7
"""The further stages of 2^x, 1/x and 1/sqrt(x)."""
_SUM_CYCLES = 10
"""A typical sum's last stages. It is normalized a bit a cycle, so small sums take longer."""
_SIGNED_SUM_CYCLES = 26
"""The same for terms with signs, which mostly cancel."""
_CONVERSION_CYCLES = {Store.F16: 4, Store.BF16: 4, Store.Q8_0: 45}
"""Q8_0 waits for a whole block's absmax, and then divides."""

_WRITE_CYCLES = 6
"""The same in a write, until the writer is seen to be idle."""
_BURST_WORDS = 16
"""The writer's longest burst."""
_BURST_CYCLES = 3
"""To check and announce a burst."""
_STRIDED_RESULT_CYCLES = 5
"""Each strided result is a burst of its own."""
_READ_AHEAD_SHARE = 0.75
"""How much of the weights' read-ahead a load typically finds on the bus before it."""

_FP32_BYTES = 4
_LOADS = (Setting.LOAD_MODEL, Setting.LOAD_PROGRAM, Setting.LOAD_WORK)
_MULTIPLIES = (Setting.MULTIPLY_MODEL, Setting.MULTIPLY_WORK)
_JOB_SHAPE = (Setting.FORMAT, Setting.ROWS, Setting.COLUMNS, Setting.INPUT_COUNT)


@dataclass(frozen=True)
class Prediction:
    """`cycles` are the whole pass's. `bus_share` is of the bytes that had to be read."""

    cycles: int
    bus_share: float
    tokens_per_s_per_gb_s: float


def predict_token(
    program: Program,
    config: NpuConfig,
    position: int,
    latency: int = DEFAULT_LATENCY,
    word_cycles: float = 1,
    turnaround: float = 0,
    *,
    batch: int = 1,
    with_logits: bool = True,
) -> Prediction:
    """Estimate a pass of `batch` tokens, on a memory that gives a word every `word_cycles`.

    A DRAM also gives none while it is written, and for a `turnaround` after each burst.
    """

    def follow(position: int) -> int:
        timeline = _Timeline(program.image, config, latency, word_cycles, turnaround)
        return timeline.run(position, batch, with_logits)

    full_tiles, rest = divmod(position, TILE)
    windows = [each.layout.window or 0 for each in program.caches]
    steady = 1 + math.ceil(max((n for n in windows if n < position + batch), default=0) / TILE)
    if full_tiles > steady + 1:  # Once the windows are full, each further tile costs the same.
        first, second = (follow(tiles * TILE + rest) for tiles in (steady, steady + 1))
        cycles = first + (second - first) * (full_tiles - steady)
    else:
        cycles = follow(position)
    bus_bytes = cycles * config.core.bus_bytes
    needed = program.bytes_read(position, with_logits, batch)
    return Prediction(cycles, needed / bus_bytes, 1e9 * batch / bus_bytes)


class _Timeline:
    def __init__(
        self, image: bytes, config: NpuConfig, latency: int, word_cycles: float, turnaround: float
    ) -> None:
        self._turnaround = turnaround
        self._image, self._latency, self._word_cycles = image, latency, word_cycles
        self._bus_bytes, self._vectors = config.core.bus_bytes, config.core.vectors
        self._core = CoreTimeline(config.built_core, latency, word_cycles)
        self._words_ahead = _READ_AHEAD_SHARE * config.read_ahead

        self._registers = [0] * (REGISTERS + self._vectors * OWN_REGISTERS)
        self._settings = defaultdict(int, {Setting.COUNT: ENTRY_WORDS, Setting.INPUT_COUNT: 1})
        self._own_registers_at = 0
        self._inputs_are_work = False
        self._page: list[Instruction] = []
        self._next = 0

        self._now = 0.0
        self._loaded_at = 0.0
        """When the last load's last number is there."""
        self._untaken = 0
        """Those of its numbers that no operation has taken."""
        self._chances = 0.5
        """Their sum so far, whose whole part says when the next comes true."""
        self._sent_at = 0.0
        """When the writer has sent all that was stored."""
        self._stored_at = 0.0
        """When memory has answered that."""

    def run(self, position: int, batch: int, with_logits: bool) -> int:
        self._with_logits = with_logits
        self._given = {
            Opcode.TOKEN: 0,  # All tokens take equally long.
            Opcode.POSITION: position,
            Opcode.BATCH: batch,
            Opcode.VECTORS: self._vectors,
        }
        self._load_page(ENTRY_OFFSET)
        while True:
            instruction = self._page[self._next]
            self._next += 1
            if isinstance(instruction, Vector):
                self._operate(instruction)
            elif instruction.opcode == Opcode.END:
                return round(max(self._now, self._stored_at) + _WRITE_CYCLES)
            else:
                self._execute(instruction)

    def _execute(self, instruction: Scalar) -> None:
        opcode, to, registers = instruction.opcode, instruction.to, self._registers
        left, right = registers[self._place(instruction.left)], instruction.immediate
        if not instruction.is_immediate:
            right = registers[self._place(instruction.right)]
        match opcode:
            case Opcode.SET if Setting(to) == Setting.PAGE:
                self._load_page(left + right)
            case Opcode.SET:
                self._set(Setting(to), (left + right) % 2**32)
            case Opcode.BRANCH_BELOW:
                self._branch(to, is_taken=left < right)
            case Opcode.BRANCH_NOT_BELOW if instruction.immediate and not instruction.is_immediate:
                self._branch(to, is_taken=not self._comes_true(instruction.immediate))
            case Opcode.BRANCH_NOT_BELOW:
                self._branch(to, is_taken=left >= right)
            case Opcode.BRANCH_UNLESS_PROMPT:
                self._branch(to, is_taken=self._with_logits)
            case Opcode.REFUSE:
                raise TokenFailed(Status.BAD_INPUT, self._given[Opcode.POSITION])
            case _:
                registers[self._place(to)] = self._result(opcode, left, right) % 2**32
                self._now += SCALAR_CYCLES

    def _comes_true(self, chance_bits: int) -> bool:
        """Say so as often as it would for any of the pass's tokens, if they were independent."""
        [chance] = struct.unpack("<f", struct.pack("<I", chance_bits))
        whole, self._chances = divmod(
            self._chances + 1 - (1 - chance) ** self._given[Opcode.BATCH], 1
        )
        return bool(whole)

    def _place(self, register: int) -> int:
        return register + self._own_registers_at * (register >= REGISTERS)

    def _result(self, opcode: Opcode, left: int, right: int) -> int:
        match opcode:
            case Opcode.ADD:
                return left + right
            case Opcode.SUB:
                return left - right
            case Opcode.AND:
                return left & right
            case Opcode.MOVE:
                return right
        return self._given[opcode]

    def _branch(self, to: int, is_taken: bool) -> None:
        self._now += _BRANCH_CYCLES
        if is_taken:
            self._now += _JUMP_CYCLES
            self._next = to

    def _load_page(self, offset: int) -> None:
        self._set(Setting.LOAD_PROGRAM, offset)
        self._now = self._loaded_at + _JUMP_CYCLES
        self._page, self._next = read_page(self._image, offset, self._settings[Setting.COUNT]), 0

    def _set(self, setting: Setting, value: int) -> None:
        self._settings[setting] = value
        if setting in _LOADS:
            self._start(reads_work=setting == Setting.LOAD_WORK)
            self._load()
        elif setting in _MULTIPLIES:
            self._start(reads_work=setting == Setting.MULTIPLY_WORK or self._inputs_are_work)
            self._queue_job()
        else:
            self._now += _SET_CYCLES
            if setting == Setting.STORE:
                self._settings[Setting.STRIDE] = 0
            elif setting == Setting.VECTOR:
                self._own_registers_at = value * OWN_REGISTERS
            elif setting in (Setting.INPUTS_WORK, Setting.INPUTS_PROGRAM):
                self._inputs_are_work = setting == Setting.INPUTS_WORK

    def _start(self, reads_work: bool) -> None:
        """A read of the work area waits until earlier stores are in memory."""
        self._now += _START_CYCLES
        if reads_work:
            self._now = max(self._now, self._stored_at)

    def _load(self) -> None:
        """A load gives a number a cycle at best, and shares the bus with the running job."""
        count = self._settings[Setting.COUNT]
        self._untaken = (count - 1) // (self._settings.pop(Setting.SKIP, 0) + 1) + 1
        on_bus = math.ceil(_FP32_BYTES * count / self._bus_bytes) * self._word_cycles
        self._loaded_at = self._now + self._latency + READ_CYCLES + max(count, on_bus)
        running = self._core.running_at(self._now)
        if not running or not running.is_memory_bound:
            return

        # The weights that were already asked for come first.
        still_reading = running.end - self._now - DRAIN_CYCLES - self._latency
        asked = min(self._words_ahead * self._word_cycles, running.used_up(self._now))
        backlog = asked - self._latency
        self._loaded_at += max(0, min(still_reading, backlog))
        if still_reading > self._words_ahead:  # The rest come after the load.
            self._core.delay(running, on_bus)

    def _queue_job(self) -> None:
        """Only one job can wait, so the sequencer stalls until the core has the one before."""
        self._now = max(self._now, self._core.newest.start + _START_CYCLES)
        self._core.queue(self._now, *(self._settings[each] for each in _JOB_SHAPE))

    def _operate(self, op: Vector) -> None:
        """An operation starts an element a cycle, as far as its operands are there."""
        count, began = self._settings[Setting.COUNT], self._now
        last_element = began + count
        if Source.MEMORY in op.sources:
            self._untaken -= count
            last_element = max(last_element, self._loaded_at - self._untaken)
        if Source.CORE in op.sources:
            ready = self._core.take(began, self._settings[Setting.VECTOR], count)
            last_element = max(last_element, ready)
        if op.reduction == Reduction.OVERLAP:
            self._now = last_element + START_CYCLES
            return
        if op.store == Store.Q8_0:
            last_element += -count % INPUT_BLOCK  # Zeros fill the last block.

        self._now = last_element + _OPERATION_CYCLES
        if op.function != Function.NONE:
            self._now += _FUNCTION_CYCLES
        is_signed = self._settings[Setting.MODE] >> MODE["signed_sum"].offset & 1
        summing = (op.reduction == Reduction.SUM) * (
            _SIGNED_SUM_CYCLES if is_signed else _SUM_CYCLES
        )
        self._now += max(summing, _CONVERSION_CYCLES.get(op.store, 0))
        if op.store != Store.NONE:
            self._store(op.store, count, first_result=began + _OPERATION_CYCLES)

    def _store(self, store: Store, count: int, first_result: float) -> None:
        """The writer gathers a burst and then sends it, so it can be slower than the unit."""
        words = count * (_FP32_BYTES if store == Store.F32 else HALF_BYTES) / self._bus_bytes
        last_burst = min(words, _BURST_WORDS)
        if self._settings[Setting.STRIDE]:
            writing, last_burst = float(count * _STRIDED_RESULT_CYCLES), 0
        elif store == Store.Q8_0:
            writing = count / 2  # Its levels come in pairs.
        else:
            writing = count + words * (1 + _BURST_CYCLES / _BURST_WORDS)
        self._sent_at = max(max(self._sent_at, first_result) + writing, self._now + last_burst)
        self._stored_at = self._sent_at + self._latency + _WRITE_CYCLES
        running = self._core.running_at(first_result)
        if self._turnaround and running and running.is_memory_bound:
            bursts = math.ceil(words / _BURST_WORDS)
            self._core.delay(running, words * self._word_cycles + bursts * self._turnaround)
