"""When the core takes each job, and when its rows are ready. `timing.py` has the rest."""

import math
from dataclasses import dataclass

from quantloom.core import CoreConfig
from quantloom.core.config import HALF_BYTES, INPUT_BLOCK
from quantloom.formats import FloatFormat
from quantloom.npu.config import i8
from quantloom.npu.core import RESULTS_HELD

# These are fitted to simulations, as they vary a little with the npu.
READ_CYCLES = 4
"""What the npu's side of the bus adds to the memory's latency in a read."""
DRAIN_CYCLES = 31
"""From a job's last step to its last result."""
_PLANNING_CYCLES = 27
"""The planner works out a job's sizes a bit a cycle."""
_FILL_CYCLES = 26
"""From a job's inputs to its first step, through the decoder."""
_JOB_GAP_CYCLES = 3
"""From a job's last step until the core takes the next job."""
_I8_ROW_CYCLES = 8
"""The least that a row of I8 takes, since each is a read of its own."""
_ROWS_AHEAD = RESULTS_HELD - 48
"""The core stops when so many results wait, since it keeps room for those under way."""


@dataclass
class Job:
    start: float
    """When the core takes it."""
    end: float
    """When its last row is ready."""
    row_cycles: float
    rows_left: list[int]
    """Those that each of its vectors has not taken."""
    lane_lead: float
    """How much faster than the bus its lanes go, as a share of the bus's pace."""
    rows_after_stall: float = math.inf
    """All rows before these were ready when the core last stood still."""
    resumed_at: float | None = None
    """When it went on, with all that it had read ahead already there."""

    @property
    def is_memory_bound(self) -> bool:
        return self.lane_lead >= 0

    def used_up(self, now: float) -> float:
        """Return the cycles of the bus by which the lanes have eaten into that read-ahead."""
        return math.inf if self.resumed_at is None else (now - self.resumed_at) * self.lane_lead

    def left_for(self, vector: int) -> int:
        return self.rows_left[vector] if vector < len(self.rows_left) else 0

    def ready_at(self, rows_after: int) -> float:
        """Return when the row is ready that so many more follow."""
        return self.end - rows_after * self.row_cycles if rows_after < self.rows_after_stall else 0


class CoreTimeline:
    """The queued jobs, on a memory that gives a word every `word_cycles`."""

    def __init__(self, core: CoreConfig, latency: int, word_cycles: float) -> None:
        self._core, self._latency, self._word_cycles = core, latency, word_cycles
        self._formats = {each.code: each for each in core.formats}
        self._jobs: list[Job] = []
        self.newest = Job(start=0, end=0, row_cycles=0, rows_left=[], lane_lead=-1)

    def queue(self, now: float, code: int, rows: int, columns: int, inputs: int) -> None:
        """A job reads its inputs, and then goes at the pace of the bus or of the lanes."""
        core, format = self._core, self._formats[code]
        blocks = columns // format.weights
        row_on_bus = blocks * format.bytes / core.bus_bytes * self._word_cycles
        if isinstance(format, FloatFormat):
            input_words = row_on_lanes = math.ceil(columns * HALF_BYTES / core.bus_bytes)
        else:
            input_bytes = columns // INPUT_BLOCK * (INPUT_BLOCK + HALF_BYTES)
            input_words = math.ceil(input_bytes / core.bus_bytes)
            row_on_lanes = blocks * core.block_cycles(format)
        if format is i8:
            row_on_lanes = max(row_on_lanes, _I8_ROW_CYCLES)
        row_cycles = max(row_on_bus, row_on_lanes)

        planned = now + _PLANNING_CYCLES
        start = max(planned, self.newest.end - DRAIN_CYCLES + _JOB_GAP_CYCLES)
        first_word = max(start, planned + self._latency + READ_CYCLES)
        last_word = first_word + inputs * input_words * self._word_cycles + rows * row_cycles
        end = last_word + _FILL_CYCLES + DRAIN_CYCLES
        self.newest = Job(start, end, row_cycles, [rows] * inputs, row_on_bus / row_on_lanes - 1)
        self._jobs.append(self.newest)

    def running_at(self, now: float) -> Job | None:
        """Return the job that the core has then."""
        return next((job for job in self._jobs if job.start <= now < job.end), None)

    def delay(self, first: Job, cycles: float) -> None:
        """Let a job, and all after it, end so much later."""
        for job in self._jobs[self._jobs.index(first) :]:
            job.start += cycles * (job is not first)
            job.end += cycles

    def take(self, now: float, vector: int, count: int) -> float:
        """Return when the last of a vector's next rows is ready."""
        self._stand_until(now, vector)
        for job in self._jobs:
            if taken := min(count, job.left_for(vector)):
                job.rows_left[vector] -= taken
                count -= taken
                ready = job.ready_at(job.rows_left[vector])
        self._jobs = [job for job in self._jobs if any(job.rows_left)]
        return ready

    def _stand_until(self, now: float, vector: int) -> None:
        """The first row for which that vector's FIFO has no room cannot be ready yet."""
        waiting = 0
        for job in self._jobs:
            waiting += job.left_for(vector)
            if waiting > _ROWS_AHEAD:
                rows = waiting - _ROWS_AHEAD
                if rows <= job.rows_after_stall and (early := now - job.ready_at(rows - 1)) > 0:
                    self.delay(job, early)
                    job.rows_after_stall, job.resumed_at = rows, now
                return
