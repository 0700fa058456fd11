"""Seeded scripts for the cluster."""

import random
from collections.abc import Iterator, Sequence

from quantloom.cluster import ClusterConfig
from quantloom_sim.golden.sections import (
    ATOMICS,
    Request,
)
from tests.cluster.script_job import (
    Pause,
    Script,
    Trap,
)


class RandomTraffic:
    """Makes scripts that crowd into few lines, and break every rule of a section now and then.

    The lines share at most two sets and outnumber their ways, so evictions are frequent. Some are
    never locked, and a section that touches only those besides its own must commit.
    """

    def __init__(self, config: ClusterConfig, seed: int) -> None:
        self._config = config
        self._random = random.Random(seed)
        crowded = [tag * config.sets for tag in range(config.ways + 2)]
        self._lines = [*crowded, crowded[-1] + 1]
        self._locked_lines = [*crowded[:2], self._lines[-1]]

    def core(self, episodes: int) -> Script:
        """So many sections and runs of ordinary accesses."""
        script: list[Request | Pause | Trap] = []
        for _ in range(episodes):
            script += self._section() if self._random.random() < 0.5 else self._ordinary()
        return script

    def dma(self, requests: int) -> Script:
        script: list[Request | Pause] = []
        for _ in range(requests):
            script += [self._request(["load", "store"]), Pause(self._random.randrange(40))]
        return script

    def _ordinary(self) -> Iterator[Request | Pause]:
        line = self._random.choice(self._lines)
        for _ in range(self._random.randint(1, 3)):
            yield self._request(["load", "load", "load", "store", "store", *ATOMICS], line)
        if self._random.random() < 0.1:
            yield self._request(["unlock", "section_store", "section_load"])
        yield Pause(self._random.choice([0, 0, 1, 2, 10]))

    def _section(self) -> Iterator[Request | Pause | Trap]:
        config, chance = self._config, self._random
        line = chance.choice(self._locked_lines)
        steps: list[Request | Pause | Trap] = [
            self._request(
                ["section_load", "section_load", "section_store", "section_store", "load"], line
            )
            for _ in range(chance.randint(0, 5))
        ]
        hazards: list[Request | Pause | Trap] = [
            self._request(["load", "section_load"]),
            self._request(["load", "store"]),
            self._request(["store", *ATOMICS], line),
            self._request(["section_store"]),
            self._request(["lock"], chance.choice(self._locked_lines)),
            Pause(config.max_cycles - chance.randint(0, min(8, config.max_cycles))),
            Pause(max(0, config.max_instructions - chance.randint(0, 6)), retiring=True),
            Trap(),
        ]
        for hazard in chance.sample(hazards, chance.choice([0, 0, 1, 1, 1, 2])):
            steps.insert(chance.randint(0, len(steps)), hazard)
        if chance.random() < 0.05:
            yield Trap(after=chance.randrange(20))
        yield self._request(["lock"], line)
        yield from steps
        if chance.random() < 0.95:
            yield Request("unlock")

    def _request(self, ops: Sequence[str], line: int | None = None) -> Request:
        config, chance = self._config, self._random
        line = chance.choice(self._lines) if line is None else line
        # Small values let a compare-and-swap succeed at times.
        data = chance.choice([0, 1, chance.getrandbits(config.word_bits)])
        mask = chance.choice([-1, -1, chance.getrandbits(config.word_bytes)])
        address = line * config.line_bytes + chance.randrange(config.line_bytes)
        return Request(chance.choice(ops), address, data, mask, chance.randint(0, 1))
