"""Samples real weights in a random order through texture_unit.v, on Icarus, and checks each one."""

import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

from quantloom import Gather, GatherConfig, find_block_formats, find_tool, write_bundle
from quantloom_sim import sample_model

HERE = Path(__file__).resolve().parent
FORMATS = find_block_formats("Q4_K,IQ2_XS,TQ1_0")
NOT_BUILT_IN = gguf.GGMLQuantizationType.Q8_0
random = np.random.default_rng(0)

# Three tensors as they lie in the file, each a byte after the last, so that none is aligned.
memory, cases = b"", [(NOT_BUILT_IN, 0, 0, 0, 0, np.nan)]
for format in FORMATS:
    data = sample_model().matrix(format.name).data
    weights = gguf.quants.dequantize(data, gguf.GGMLQuantizationType(format.code))
    memory += b"\0"
    for row, column in random.integers(weights.shape, size=(50, 2)):
        cases += [(format.code, len(memory), weights.shape[1], row, column, weights[row, column])]
    memory += data.tobytes()
words = np.frombuffer(memory + bytes(-len(memory) % 8), "<u8")
random.shuffle(cases)

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    # The same as `quantloom generate gather --formats Q4_K,IQ2_XS,TQ1_0 --addr-bits 16 -o FOLDER`.
    write_bundle(Gather(GatherConfig(FORMATS, addr_bits=16)), folder)
    (folder / "memory.hex").write_text("".join(f"{word:016x}\n" for word in words))
    requests = ("{:02x}{:04x}{:04x}{:04x}{:04x}\n".format(*case[:-1]) for case in cases)
    (folder / "requests.hex").write_text("".join(requests))

    iverilog, vvp = find_tool("iverilog"), find_tool("vvp")
    sizes = [f"-Pbench.REQUESTS={len(cases)}", f"-Pbench.WORDS={len(words)}"]
    sources = [HERE / "bench.v", HERE / "texture_unit.v", "ql_gather.v"]
    subprocess.run([iverilog, "-g2005", *sizes, "-o", "bench", *sources], cwd=folder, check=True)
    output = subprocess.check_output([vvp, "bench"], cwd=folder, text=True)

samples = [int(line.split()[1]) for line in output.splitlines() if line.startswith("sample ")]
got = np.array(samples, np.uint32).view(np.float32)
is_right = np.array_equal(got, [weight for *_, weight in cases], equal_nan=True)
print(f"{len(samples)} of {len(cases)} samples came back: {'PASS' if is_right else 'FAIL'}")
sys.exit(not is_right)
