"""What the ports promise cycle by cycle."""

import numpy as np
import pytest
from amaranth.sim import Simulator

from quantloom.decode import BlockDecoder, DecoderConfig, DecoderPipeline
from quantloom.decode.schedule import Schedule
from quantloom.formats import find_formats
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.harness.streams import run_streams

CONFIG = DecoderConfig(find_formats("Q4_0,Q8_0"))
Q4_0, Q8_0, NOT_BUILT_IN = 2, 8, 14


def trace(unit, job, admit=None):
    """Offer one job and endless words. Gives the cycles in which each thing happened."""
    events = {name: [] for name in ("job", "word", "refused", "issued", "step")}

    async def bench(ctx):
        ctx.set(unit.job.payload, job)
        ctx.set(unit.i.valid, 1)
        for cycle in range(80):
            ctx.set(unit.job.valid, not events["job"])
            signals = {"job": unit.job.valid & unit.job.ready, "word": unit.i.ready}
            signals |= {"refused": unit.refused, "step": unit.o.valid}
            if admit is None:
                ctx.set(unit.o.ready, 1)
            else:
                ctx.set(unit.admit, admit(cycle))
                signals["issued"] = unit.issued
            for name, signal in signals.items():
                events[name] += [cycle] * ctx.get(signal)
            await ctx.tick()

    simulator = Simulator(unit)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return events


def test_steps_start_when_admitted_and_take_the_stated_latency():
    unit = DecoderPipeline(Schedule.uniform(CONFIG))
    events = trace(unit, {"format": Q4_0, "blocks": 4}, admit=lambda cycle: cycle % 3 == 0)
    assert [cycle % 3 for cycle in events["issued"]] == [0] * 8
    assert events["step"] == [cycle + unit.latency for cycle in events["issued"]]


@pytest.mark.parametrize(("offset", "words"), [(6, 3), (7, 4)])
def test_a_job_takes_just_the_words_that_hold_it(offset, words):
    unit = BlockDecoder(CONFIG)
    events = trace(unit, {"format": Q4_0, "blocks": 1, "offset": offset})
    assert (len(events["word"]), events["refused"]) == (words, [])
    assert events["step"][0] - events["word"][-1] == unit.constants()["LATENCY"]


@pytest.mark.parametrize(("format", "blocks"), [(Q4_0, 0), (NOT_BUILT_IN, 3)])
def test_a_job_that_cannot_run_is_refused(format, blocks):
    events = trace(BlockDecoder(CONFIG), {"format": format, "blocks": blocks, "offset": 3})
    assert events["refused"] == [events["job"][0] + 2]
    assert events["word"] == events["step"] == []


@pytest.mark.parametrize("stall", [0, 0.5])
def test_refused_jobs_leave_their_neighbours_alone(stall):
    # Enough formats for the lanes to have tables, whose loading a refused job may begin.
    unit = BlockDecoder(DecoderConfig(find_formats("Q4_0,Q8_0,IQ4_NL,MXFP4,Q5_0")))
    words = np.random.default_rng(0).integers(0, 256, (9 + 17 + 9, 8))

    def steps(jobs):
        formats, blocks = zip(*jobs, strict=True)
        inputs = {"job": {"format": formats, "blocks": blocks, "offset": 0}, "i": {"data": words}}
        return run_streams(unit, inputs, {"o": 24}, Simulation("icarus", stall=stall)).outputs["o"]

    refused = [(NOT_BUILT_IN, 1), (Q4_0, 0), (Q8_0, 0), (Q8_0, 0)]
    mixed = steps([*refused, (Q4_0, 4), *refused, (Q8_0, 4), (255, 0), (Q4_0, 0), (Q4_0, 4)])
    np.testing.assert_equal(mixed, steps([(Q4_0, 4), (Q8_0, 4), (Q4_0, 4)]))
