"""Scripts of loads, stores and sections on the simulated cluster, judged by the golden model."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from quantloom.errors import InputError
from quantloom_sim.golden.sections import (
    OUTCOMES,
    Access,
    Contract,
    Request,
    SequentialMemory,
)
from quantloom_sim.harness.cocotb_run import run_bench
from quantloom_sim.harness.simulation import Simulation
from tests.cluster import script_bench
from tests.cluster.probed_cluster import ProbedCluster, burst_cycles
from tests.cluster.script_job import (
    ClusterJob,
    ClusterRecord,
    Script,
)


@dataclass(frozen=True)
class ScriptRun:
    """What the simulated cluster did with its scripts."""

    record: ClusterRecord
    breaches: list[str]
    """Where it differed from the golden model."""

    def accesses(self, op: str, requester: int | None = None) -> list[Access]:
        """The requests of one kind, in the order of their answers."""
        ordered = sorted(self.record.history.accesses, key=lambda access: access.end)
        return [a for a in ordered if a.request.op == op and requester in (None, a.requester)]

    def outcomes(self, core: int | None = None) -> list[str]:
        """What each UNLOCK returned."""
        return [OUTCOMES[unlock.result or 0] for unlock in self.accesses("unlock", core)]


def run_scripts(
    cluster: ProbedCluster, cores: Sequence[Script], simulation: Simulation, dma: Script = ()
) -> ScriptRun:
    """Play a script on each of the first cores and on DMA, under cocotb.

    Memory starts with random bytes. At the end DMA reads every line that a script named, so the
    golden model also sees a store that was lost.
    """
    config = cluster.config
    if len(cores) > config.cores:
        raise InputError(f"{len(cores)} scripts are too many for {config.cores} cores")
    scripts = [*cores, *[()] * (config.cores - len(cores)), dma]
    requests = [step for script in scripts for step in script if isinstance(step, Request)]
    lines = sorted({request.address // config.line_bytes for request in requests})
    afterwards = [
        Request("load", line * config.line_bytes + offset)
        for line in lines
        for offset in range(0, config.line_bytes, config.word_bytes)
    ]
    size = (max(lines, default=0) + 1) * config.line_bytes
    contents = random.Random(simulation.seed).randbytes(size)
    longest_wait = config.longest_wait(burst_cycles(config))

    job = ClusterJob(scripts, afterwards, contents, config.word_bytes, longest_wait)
    record: ClusterRecord = run_bench(cluster, script_bench, simulation, job)
    limits = (config.max_cycles, config.max_instructions, longest_wait)
    contract = Contract(config.line_bytes, config.word_bytes, *limits)
    return ScriptRun(record, list(SequentialMemory(contract, contents, record.history).breaches()))
