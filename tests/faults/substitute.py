"""Runs the usual native benches on other Verilog than the export's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from quantloom.export.style import DEFAULT_STYLE
from quantloom.lib.unit import Unit
from quantloom_sim.device.simulated_device import device_program
from quantloom_sim.harness import cocotb_run, native


class OtherDesign(Exception):
    """A test asked for another unit, shape, style or simulator than the substitute's."""


@dataclass
class Substitute:
    """Verilog with the top module and the ports of `unit`."""

    unit: Unit
    sources: Mapping[str, str]
    build_options: Sequence[str] = ()
    plusargs: Sequence[str] = ()
    after_run: Callable[[Path], object] = lambda folder: None
    runs: int = 0
    """How often a bench has started on it."""

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Give it to every bench. One that wants anything else raises `OtherDesign`."""
        verilate, run_program = native.verilate, native.run_program
        start_program = native.start_program

        def sources(unit, style):
            wanted = type(unit), getattr(unit, "config", None), style
            if wanted != (type(self.unit), self.unit.config, DEFAULT_STYLE):
                raise OtherDesign
            return dict(self.sources)

        def refuse(unit, style):
            raise OtherDesign

        def build(top, files, options, **settings):
            return verilate(top, files, [*options, *self.build_options], **settings)

        def run(program, arguments, folder, *rest):
            self.runs += 1
            output = run_program(program, [*arguments, *self.plusargs], folder, *rest)
            self.after_run(folder)
            return output

        @contextmanager
        def start(program, arguments, folder, simulation):
            self.runs += 1
            with start_program(program, [*arguments, *self.plusargs], folder, simulation) as ours:
                yield ours
            self.after_run(folder)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cocotb_run, "simulated_sources", refuse)
            patch.setattr(native, "simulated_sources", sources)
            patch.setattr(native, "verilate", build)
            patch.setattr(native, "run_program", run)
            patch.setattr(native, "start_program", start)
            # It remembers programs by the unit's shape, whatever Verilog they were built from.
            device_program.cache_clear()
            try:
                yield
            finally:
                device_program.cache_clear()
