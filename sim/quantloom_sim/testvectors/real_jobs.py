"""For each unit a job on the sample's real numbers, and the energy that it takes in cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from quantloom.core import Core, CoreConfig
from quantloom.decode import BlockDecoder
from quantloom.engine import Engine
from quantloom.export import Style, module_name
from quantloom.flow.cells import CellReport, map_unit
from quantloom.flow.energy import Energy, Job, job_energy
from quantloom.flow.liberty import LibertyPaths, Library
from quantloom.formats import BlockFormat, Format
from quantloom.gather import BlockSampler, Gather
from quantloom.lib.unit import Unit
from quantloom.lock import LineLock, WishboneLock
from quantloom.mac import MacArray
from quantloom.npu import Npu
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.sample import sample_inputs, sample_model
from quantloom_sim.ops.gemm_problem import state_problem
from quantloom_sim.quantize.sparse import prune
from quantloom_sim.testvectors import core, decoder, engine, gather, lock, mac, npu

_ROWS = 32
"""The sample's, again and again, so that loading the inputs is a small part of the job."""
_MAC_DEPTH, _REQUESTS = 256, 512


def estimate_energy(
    unit: Unit,
    liberty: LibertyPaths,
    reset: str = "sync",
    clock_gating: bool = False,
    dont_use: Sequence[str] = (),
) -> Energy | None:
    """Map the unit as `map_to_cells` does, and run its job. None without a job or energies."""
    style, library = Style("asic", reset, clock_gating), Library(liberty, dont_use)
    return mapped_energy(unit, style, library, map_unit(unit, style, library))


def mapped_energy(unit: Unit, style: Style, library: Library, mapped: CellReport) -> Energy | None:
    """Do the same with a unit that has been mapped."""
    if not library.has_energies or (job := real_job(unit)) is None:
        return None
    return job_energy(unit, style, library, mapped, job)


def real_job(unit: Unit) -> Job | None:
    """Return the unit's job, in the first of its modes, or of its types that the sample has."""
    top = module_name(unit)
    match unit:
        case MacArray():
            return _product(unit, top)
        case BlockDecoder() if formats := _sampled(unit.config.formats):
            matrix = sample_model().matrix(formats[0].name)
            bench = decoder.decoder_bench(unit, top, decoder.matrix_jobs(unit.config, matrix))
            return Job(_described(matrix), bench, matrix.rows * matrix.columns)
        case Core() | Engine():
            return _matmul(unit, top)
        case Gather() | BlockSampler() if all(map(_is_sampled, unit.config.formats)):
            each = -(-_REQUESTS // len(unit.config.formats))
            case = gather.corner_case(unit.config, each=each, blocks_of=_sample_blocks)
            bench = gather.gather_bench(unit, top, case)
            return Job("single weights of every type, in random order", bench, len(case.answers))
        case LineLock() | WishboneLock():
            return Job("the sections of its vectors", lock.lock_bench(unit, top), None)
        case Npu():
            return layer_job(unit)
    return None


def layer_job(unit: Npu, vocabulary: int = 8) -> Job:
    """Return a pass through a layer of SmolLM2-135M's shape, with a token for each vector.

    A shorter buffer cuts the FFN to its longest row, and if need be the width to a third.
    """
    core = unit.config.built_core
    longest = min(map(core.max_columns, core.formats))
    kv_heads = 3 if longest >= 576 else 1
    model = npu.SmallModel(
        lambda _, size: np.resize(_weights(), size),
        (core.vectors,),
        width=192 * kv_heads,
        hidden=min(1536, longest),
        heads=3 * kv_heads,
        kv_heads=kv_heads,
        vocabulary=vocabulary,
    )
    tokens = "a token" if core.vectors == 1 else f"a pass of {core.vectors} tokens"
    description = f"{tokens} of one layer of {model.width} x {model.hidden}"
    return Job(description, npu.npu_bench(unit, module_name(unit), 0, model), model.weights)


def _sampled(formats: Sequence[Format]) -> list[Format]:
    return list(filter(_is_sampled, formats))


def _is_sampled(format: Format) -> bool:
    return format.name in sample_model().tensors


def _described(matrix: PackedMatrix) -> str:
    return f"{matrix.rows} x {matrix.columns} weights of {matrix.type}"


def _weights() -> NDArray[np.float32]:
    return sample_model().matrix("F32").data.view(np.float32)


def _sample_blocks(_: object, format: BlockFormat, rows: int, count: int) -> NDArray[np.uint8]:
    return np.resize(sample_model().matrix(format.name).data, (rows, count * format.bytes))


def _matmul(unit: Core | Engine, top: str) -> Job | None:
    config: CoreConfig = unit.config if isinstance(unit, Core) else unit.config.core
    if not (formats := _sampled(config.formats)):
        return None
    whole = sample_model().matrix(formats[0].name)
    columns = min(whole.columns, config.max_columns(formats[0]))
    data = whole.data[np.arange(_ROWS) % whole.rows, : whole.row_bytes * columns // whole.columns]
    matrix = replace(whole, rows=_ROWS, columns=columns, data=data)
    jobs = core.matrix_jobs(config, matrix, sample_inputs()[:1, :columns])
    if isinstance(unit, Core):
        return Job(_described(matrix), core.core_bench(unit, top, jobs), _ROWS * columns)
    return Job(_described(matrix), engine.engine_bench(unit, top, jobs), _ROWS * columns)


def _product(array: MacArray, top: str) -> Job:
    config, mode = array.config, array.config.modes[0]
    a, b = sample_inputs()[:, :_MAC_DEPTH], _weights()[:, :_MAC_DEPTH].T
    if mode in ("int8", "ternary"):
        a = np.rint(127 * a / abs(a).max())
        b = np.rint(127 * b / abs(b).max()) if mode == "int8" else np.sign(np.rint(b / b.std()))
    problem = state_problem(a, prune(b) if config.sparse else b, mode, sparse=config.sparse)
    description = f"{len(a)} x {_MAC_DEPTH} x {b.shape[1]} products in {mode}"
    return Job(description, mac.mac_bench(array, top, [problem]), len(a) * b.size)
