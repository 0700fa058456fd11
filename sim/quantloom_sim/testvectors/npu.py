"""Vectors of the npu: a small model with its program, and each token's logits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from quantloom.export.testbench import Bench
from quantloom.npu import Npu, NpuConfig
from quantloom.npu.registers import NEXT_TOKENS, TOKENS
from quantloom.tools.disk import scratch_folder
from quantloom_sim.compiler.whole_program import compile_model
from quantloom_sim.device.npu import default_addresses
from quantloom_sim.gguf.fields import Field
from quantloom_sim.gguf.model import open_model
from quantloom_sim.gguf.writer import OutputTensor, write_gguf
from quantloom_sim.golden.npu import GoldenNpu
from quantloom_sim.quantize.encodings import encodings, gguf_encoding
from quantloom_sim.testvectors.axi_bench import Script, axi_bench

_NORMS = ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm")
_EMBEDDING = "token_embd"


@dataclass(frozen=True)
class SmallModel:
    """One layer, the number of tokens in each pass, and what gives a matrix of a shape.

    Its matrices take turns at the npu's types, or else they have the first, with Q8_0 embeddings.
    """

    matrix: Callable[[np.random.Generator, tuple[int, int]], NDArray[np.floating]]
    passes: tuple[int, ...]
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int = 8
    mixes_types: bool = False

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        """Those of its matrices."""
        width, hidden, kv = self.width, self.hidden, self.width // self.heads * self.kv_heads
        rows = {"attn_q": width, "attn_k": kv, "attn_v": kv, "attn_output": width}
        rows |= {"ffn_gate": hidden, "ffn_up": hidden}
        shapes = {f"blk.0.{name}": (count, width) for name, count in rows.items()}
        return shapes | {"blk.0.ffn_down": (width, hidden), _EMBEDDING: (self.vocabulary, width)}

    @property
    def weights(self) -> int:
        """Those that the tokens multiply."""
        return sum(self.passes) * sum(map(math.prod, self.shapes.values()))


def _normal(rng: np.random.Generator, shape: tuple[int, int]) -> NDArray[np.floating]:
    return rng.normal(0, shape[1] ** -0.5, shape)


_RANDOM = SmallModel(_normal, (1, 1), width=32, hidden=32, heads=2, kv_heads=2, mixes_types=True)


def _write_model(
    path: Path, config: NpuConfig, rng: np.random.Generator, model: SmallModel
) -> None:
    """In those of the npu's types whose blocks are short enough."""
    formats, width = config.built_core.formats, model.width
    writable = encodings(formats)
    fitting = (f for f in formats if not math.gcd(width, model.hidden) % f.weights)
    types = [writable[f.name] for f in fitting if f.name in writable]
    shapes = model.shapes | dict.fromkeys(_NORMS, (1, width))
    tensors = []
    for n, (name, shape) in enumerate(shapes.items()):
        if name in _NORMS:
            type = gguf_encoding("F32")
        elif model.mixes_types:
            type = types[-1 - n % len(types)]
        else:
            type = writable["Q8_0"] if name == _EMBEDDING else types[0]
        data = type.encode(model.matrix(rng, shape) + (name in _NORMS))
        tensors.append(
            OutputTensor.of_rows(
                f"{name}.weight", type.name, shape, data.shape[1], [data], type.version
            )
        )
    sizes: dict[str, int | float] = {
        "block_count": 1,
        "context_length": sum(model.passes),
        "embedding_length": width,
        "feed_forward_length": model.hidden,
        "attention.head_count": model.heads,
        "attention.head_count_kv": model.kv_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    metadata = {f"llama.{key}": Field.of(value) for key, value in sizes.items()}
    write_gguf(path, {"general.architecture": Field.of("llama"), **metadata}, tensors)


def npu_bench(npu: Npu, top: str, seed: int, model: SmallModel = _RANDOM) -> Bench:
    """Return the bench that runs some tokens, and checks all logits against the golden model."""
    config, rng, bus = npu.config, np.random.default_rng(seed), npu.config.core.bus_bytes
    tokens = rng.integers(0, model.vocabulary, sum(model.passes)).tolist()
    with scratch_folder() as folder:
        _write_model(path := folder / "model.gguf", config, rng, model)
        program = compile_model(open_model(path), config)
        logits = GoldenNpu(program.network.output).logits(tokens)
        header, at = program.header, default_addresses(program)
        image = path.read_bytes().ljust(at.program, b"\0") + program.image
    image = image.ljust(at.work, b"\0") + rng.bytes(header.work_bytes)

    script = Script(npu.registers, work_cycles=model.weights)
    script.write(IRQ_ENABLE=2**32 - 1, PROGRAM_LOW=at.program, WORK_LOW=at.work)
    script.write(WORK_BYTES=header.work_bytes, CYCLE_LIMIT=header.cycle_limit)
    for first, end in pairwise(accumulate(model.passes, initial=0)):
        script.write(**dict(zip(TOKENS, tokens[first:end], strict=False)), POSITION=first)
        script.run(more=end - first - 1)
        for token, row in enumerate(logits[first:end]):
            script.check(NEXT_TOKENS[token], int(row.argmax()))
            script.check_memory(at.work + header.logits_of(token), row.tobytes())
    summary = "Runs a small model on the npu, and checks its logits against the golden model's."
    return axi_bench(top, summary, script, image, bus, at.work)
