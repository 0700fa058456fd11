"""Trains a network with every matrix product in FP16 on the simulated array.

Master weights and summed gradients are FP32. The loss is scaled up so that small gradients survive
FP16, and the array's overflow flag says when it was scaled too far.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from digits import TEST_X, Adam, Arithmetic, Array, Labels, Network, accuracy, batches, new_network
from matplotlib.figure import Figure

from quantloom import CheckFailed, MacConfig
from quantloom_sim import gemm

ARRAY = MacConfig(("fp16",), addend=True, activations=("relu",), outputs=("fp16",))
EPOCHS = 10
FIRST_SCALE = 2.0**20
STEPS_BEFORE_DOUBLING = 8


class Fp16Array(Arithmetic):
    """FP16 operands, exact sums, and results in FP16 unless they are `wide`."""

    def __init__(self) -> None:
        self.underflows: list[float] = []

    def product(
        self, a: Array, b: Array, add: Array | float = 0, relu: bool = False, wide: bool = False
    ) -> Array:
        activation, output = "relu" if relu else "none", "wide" if wide else "fp16"
        # Rounded here, or `gemm` would scale what FP16 cannot hold, and do this example's work.
        a, b = np.float16(a), np.float16(b)
        result = gemm(a, b, "fp16", add=add, activation=activation, output=output, config=ARRAY)
        if result.first_mismatch:
            raise CheckFailed(str(result.first_mismatch))
        self.overflowed |= "overflow" in result.flags
        return result.values

    def narrow(self, values: Array) -> Array:
        rows, columns = values.shape
        halves = self.product(np.zeros((rows, 1)), np.zeros((1, columns)), add=values)
        self.underflows.append(float(np.mean((halves == 0) & (values != 0))))
        return halves


@dataclass
class Run:
    arithmetic: Arithmetic
    scale: float = 1
    dynamic: bool = False
    network: Network = field(default_factory=new_network)
    accuracies: list[float] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)
    back_offs: int = 0
    steps_at_scale: int = 0

    def train(self) -> None:
        optimizer = Adam(self.network)
        for epoch in range(EPOCHS):
            for x, y in batches(epoch):
                optimizer.step(self.gradients(x, y), rate=0.02 * (1 - epoch / EPOCHS))
            self.accuracies.append(accuracy(self.arithmetic.forward(self.network, TEST_X)[-1]))

    def gradients(self, x: Array, y: Labels) -> Network:
        """Halve the scale and try again after an overflow; double it after a calm stretch."""
        if self.dynamic and self.steps_at_scale == STEPS_BEFORE_DOUBLING:
            self.scale, self.steps_at_scale = self.scale * 2, 0
        while True:
            self.arithmetic.overflowed = False
            self.scales.append(self.scale)
            scaled = self.arithmetic.gradients(self.network, x, y, self.scale)
            if not self.arithmetic.overflowed:
                self.steps_at_scale += 1
                return [gradient / self.scale for gradient in scaled]
            if self.scale <= 1:
                raise CheckFailed("FP16 overflows even without loss scaling")
            self.scale, self.steps_at_scale = self.scale / 2, 0
            self.back_offs += 1


def plot(runs: dict[str, Run], path: Path) -> None:
    drawing = Figure(figsize=(12, 3.6), layout="constrained")
    left, middle, right = drawing.subplots(1, 3)
    for (name, run), style in zip(runs.items(), ("k-", "C0--", "C1:"), strict=True):
        left.plot(range(1, EPOCHS + 1), run.accuracies, style, label=name)
        if isinstance(run.arithmetic, Fp16Array):
            middle.plot(np.log2(run.scales), style)
            right.plot(100 * np.array(run.arithmetic.underflows), style)
    left.set(xlabel="epoch", ylabel="test accuracy, %")
    middle.set(xlabel="batch, retries included", ylabel="log2 of the loss scale")
    right.set(xlabel="half batch", ylabel="logit gradients lost to underflow, %")
    left.legend()
    drawing.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for training.png and network.npz")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    scaled = Run(Fp16Array(), FIRST_SCALE, dynamic=True)
    runs = {
        "FP32 in numpy": Run(Arithmetic()),
        "FP16, scaled": scaled,
        "FP16, unscaled": Run(Fp16Array()),
    }
    for name, run in runs.items():
        run.train()
        print(f"{name}: {run.accuracies[-1]:.1f}% right, {run.back_offs} back-offs", flush=True)
    np.savez(folder / "network.npz", *scaled.network)
    plot(runs, folder / "training.png")


if __name__ == "__main__":
    main()
