# amaranth: UnusedElaboratable=no
"""The units whose tests are measured, each in the shape that most of its tests simulate."""

from dataclasses import dataclass
from pathlib import Path

from quantloom.decode import BlockDecoder, DecoderConfig
from quantloom.engine import Engine, EngineConfig
from quantloom.formats import CATALOGUE
from quantloom.gather import Gather
from quantloom.lib.unit import Unit
from quantloom.lock import LineLock, LockConfig, WishboneLock
from quantloom.mac import ACTIVATIONS, MODES, OUTPUTS, MacArray, MacConfig
from quantloom.npu import Npu
from quantloom.soc.card_reader import CardConfig, CardReader
from tests.fixtures.npus import FOUR, PLAIN
from tests.gather.test_gather import EVERY
from tests.soc.test_dram_port_traffic import NARROW, WIDE

_TESTS = Path(__file__).parents[1]
_NPU_TESTS = """
    npu/test_instructions.py npu/test_extremes.py npu/test_vector_extremes.py
    npu/test_memory_extremes.py npu/test_tokens.py npu/test_driver.py
"""


@dataclass(frozen=True)
class Target:
    """A unit, and the files in which to look for tests of it."""

    name: str
    unit: Unit
    test_files: list[Path]


def targets() -> dict[str, Target]:
    """Return them by name."""
    array = MacConfig(MODES, 1, 2, 2, addend=True, activations=ACTIVATIONS, outputs=OUTPUTS)
    files = {
        BlockDecoder(DecoderConfig(CATALOGUE)): "decode/test_decoder.py",
        MacArray(array): "mac/test_array.py mac/test_output_stage.py mac/test_streams.py",
        LineLock(LockConfig()): "lock/test_cycles.py",
        Engine(EngineConfig()): "engine/test_engine.py engine/test_extremes.py",
        WishboneLock(): "lock/test_wishbone_lock.py",
        Gather(EVERY): "gather/test_gather.py",
        Npu(PLAIN): _NPU_TESTS,
        CardReader(CardConfig()): "soc/test_card_reader.py",
        NARROW: "soc/test_dram_port_traffic.py",
        WIDE: "soc/test_dram_port_traffic.py",
    }
    named = {unit.name: (unit, names) for unit, names in files.items()}
    named["npu_of_four"] = Npu(FOUR), f"{_NPU_TESTS} npu/test_replies.py npu/test_hybrid_tokens.py"
    return {
        name: Target(name, unit, [_TESTS / each for each in names.split()])
        for name, (unit, names) in named.items()
    }
