"""Generates text on the simulated npu, and checks every logit against the golden model."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import psutil
from numpy.typing import NDArray

from quantloom.errors import CheckFailed, InputError, require_range
from quantloom.npu import NpuConfig
from quantloom.tools.progress import progress
from quantloom_sim.compiler.compile import MAX_CONTEXT, Program, compile_model
from quantloom_sim.compiler.network import Network, read_network
from quantloom_sim.compiler.timing import predict_token
from quantloom_sim.device.npu import SimulatedNpu, TokenRun
from quantloom_sim.gguf.model import Model
from quantloom_sim.golden.npu import GoldenNpu
from quantloom_sim.golden.vector import NotFinite
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.llm.sampling import Sampling
from quantloom_sim.llm.tokenizer import Tokenizer, end_tokens

log = logging.getLogger(__name__)

GOLDEN = "golden"
_SHARES = ("matrix", "attention", "read_wait", "vector")


@dataclass(frozen=True)
class ModelRun:
    """What `run_model` gives. Figures of the hardware are None for the golden model."""

    text: str | None
    """None if the model has no tokenizer."""
    tokens: list[int]
    prompt_tokens: list[int]
    simulator: str
    logits: NDArray[np.float32] | None
    """A row for each position, if they were asked for."""
    mismatches: int | None = None
    cycles: list[int] | None = None
    """For each position."""
    tokens_per_s_per_gb_s: float | None = None
    profile: dict[str, int] | None = None
    """Where the cycles of a position with logits went, on average."""


@dataclass(frozen=True)
class TokenBench:
    """One token with logits. `bytes_read` crossed the bus, and `bytes_needed` had to."""

    position: int
    cycles: int
    bytes_read: int
    bytes_needed: int
    bus_share: float
    tokens_per_s_per_gb_s: float
    mismatches: int
    profile: dict[str, int]


def golden_model(network: Network, keeps_weights: bool = False) -> GoldenNpu:
    """Return the network's golden model, which may use half of the free memory to be fast."""
    memory = psutil.virtual_memory().available // 2 * keeps_weights
    return GoldenNpu(network.output, network.keys, memory)


@contextmanager
def golden_progress(goldens: Sequence[GoldenNpu], what: str | None, tokens: int) -> Iterator[None]:
    """Show the golden model's progress, and turn its overflow into the user's error."""
    with progress(what or "", 100, "%", show=what is not None) as bar:
        done = 0.0

        def advance(more: float) -> None:
            nonlocal done
            done += more
            bar.update(int(100 * done / tokens / len(goldens)) - bar.n)

        for golden in goldens:
            golden.on_progress = advance
        try:
            yield
        except NotFinite:
            raise CheckFailed("in the golden model, a number was NaN or overflowed") from None


def run_model(
    model: Model,
    prompt: str | Sequence[int],
    tokens: int,
    config: NpuConfig | None = None,
    simulation: Simulation | str | None = None,
    *,
    chat: bool = False,
    sampling: Sampling | None = None,
    context: int | None = None,
    keys: str | None = None,
    latency: int | None = None,
    all_logits: bool = False,
    on_text: Callable[[str], object] = lambda text: None,
    on_end: Callable[[], object] = lambda: None,
) -> ModelRun:
    """Continue a text or a list of ids for `tokens` tokens, or until the model or its context ends.

    `simulation` may be "golden", for numpy alone. `on_text` gets the text as it comes, and `on_end`
    is called after it, before the check.
    """
    config, sampling = config or NpuConfig(), sampling or Sampling()
    network = read_network(model, config, keys)
    require_range("the number of tokens", tokens, 0, MAX_CONTEXT)
    prompt_tokens, tokenizer = _read_prompt(network, prompt, chat)
    if context is not None:
        require_range("the context", context, 1, MAX_CONTEXT)
    limit = context or network.sizes.context
    if len(prompt_tokens) > limit:
        raise InputError(
            f"a prompt of {len(prompt_tokens):,} tokens exceeds the context of {limit:,}"
        )
    # The last token that is generated is never fed back.
    positions = min(limit, len(prompt_tokens) + max(tokens - 1, 0))
    program = compile_model(model, config, context=positions, keys=keys)

    runner: _Golden | _Hardware
    if isinstance(simulation, str):
        if simulation != GOLDEN or latency is not None:
            raise InputError("only the golden model goes by its name, and it has no latency")
        runner = _Golden(network, tokens > 1)
    else:
        runner = _Hardware(program, config, simulation or Simulation(), latency)
    generated: list[int] = []
    spell, pieces = tokenizer.stream() if tokenizer else None, []
    ends, generator = end_tokens(model), np.random.default_rng(sampling.seed)
    with runner:
        with_logits = len(prompt_tokens) if all_logits else 1
        likeliest = runner.feed(prompt_tokens, with_logits, "Reading the prompt")
        while len(generated) < tokens:
            draws = sampling.temperature > 0
            generated.append(sampling.draw(runner.logits[-1], generator) if draws else likeliest)
            is_full = len(prompt_tokens) + len(generated) > limit
            is_last = generated[-1] in ends or is_full or len(generated) == tokens
            if spell:
                pieces.append("" if generated[-1] in ends else spell(generated[-1]))
                pieces[-1] += spell(None) if is_last else ""
                on_text(pieces[-1])
            if is_last:
                break
            likeliest = runner.feed(generated[-1:], 1, None)
    on_end()
    if len(generated) < tokens and generated[-1] not in ends:
        log.warning(f"the context of {limit:,} tokens is full")
    logits = np.array(runner.logits) if all_logits else None
    text = "".join(pieces) if tokenizer else None
    return ModelRun(text, generated, prompt_tokens, runner.name, logits, *runner.figures())


def _read_prompt(
    network: Network, prompt: str | Sequence[int], chat: bool
) -> tuple[list[int], Tokenizer | None]:
    tokenizer = None
    if isinstance(prompt, str):
        tokenizer = Tokenizer(network.model)
        prompt = tokenizer.encode(tokenizer.chat(prompt) if chat else prompt)
    elif chat:
        raise InputError("a chat needs its message as text, not as ids")
    else:
        try:
            tokenizer = Tokenizer(network.model)
        except InputError:
            log.info("The model has no tokenizer that is implemented, so there will be no text")
    if not len(prompt):
        raise InputError("the prompt is empty, and this model needs at least one token")
    for token in prompt:
        require_range("a token's id", token, 0, network.vocabulary - 1)
    return list(map(int, prompt)), tokenizer


class _Golden(ExitStack):
    name = GOLDEN

    def __init__(self, network: Network, generates: bool) -> None:
        super().__init__()
        self._golden = golden_model(network, generates)
        self.logits: list[NDArray[np.float32]] = []

    def feed(self, tokens: Sequence[int], with_logits: int, what: str | None) -> int:
        with golden_progress([self._golden], what, len(tokens)):
            self.logits += list(self._golden.logits(tokens, with_logits).astype(np.float32))
        return int(self.logits[-1].argmax())

    def figures(self) -> tuple[()]:
        return ()


class _Hardware(ExitStack):
    def __init__(
        self, program: Program, config: NpuConfig, simulation: Simulation, latency: int | None
    ) -> None:
        super().__init__()
        self._program, self._config, self.name = program, config, simulation.simulator
        self._npu = self.enter_context(SimulatedNpu(program, config, simulation, latency))
        self._fed: list[int] = []
        self._runs: list[TokenRun] = []
        self.logits: list[NDArray[np.float32]] = []

    def feed(self, tokens: Sequence[int], with_logits: int, what: str | None) -> int:
        """Run tokens, the last `with_logits` of them whole. `what` is None while text streams."""
        wanted = [n >= len(tokens) - with_logits for n in range(len(tokens))]
        start, bus = len(self._fed), self._config.core.bus_bytes
        shown = what or f"Token {start + 1:,}"
        total = sum(self._program.bytes_read(start, each) for each in wanted) // bus
        with progress(shown, total, "cycles", in_line=what is None) as bar:
            self._npu.device.on_progress = lambda more: bar.update(min(more, total - bar.n))
            for position, (token, is_whole) in enumerate(zip(tokens, wanted, strict=True), start):
                self._runs.append(run := self._npu.run(token, position, is_whole))
                self.logits += [] if run.logits is None else [run.logits]
        self._fed += tokens
        return self._runs[-1].next_token

    def figures(self) -> tuple[int, list[int], float, dict[str, int]]:
        golden = golden_model(self._program.network)
        whole = self._runs[-len(self.logits) :]
        with golden_progress([golden], "Checking", len(self._fed)):
            expected = golden.logits(self._fed, len(whole))
        mismatches = sum(map(_mismatches, whole, expected))
        speed = _speed(np.mean([run.cycles for run in whole]).item(), self._config)
        return mismatches, [run.cycles for run in self._runs], speed, _profile(whole)


def _mismatches(run: TokenRun, expected: NDArray[np.floating]) -> int:
    """Count the logits that differ in any bit, and a wrong choice of the largest."""
    assert run.logits is not None
    differing = run.logits.view(np.uint32) != expected.view(np.uint32)
    return int(differing.sum()) + (run.next_token != int(expected.argmax()))


def _speed(cycles: float, config: NpuConfig) -> float:
    return 1e9 / (cycles * config.core.bus_bytes)


def _profile(runs: Sequence[TokenRun]) -> dict[str, int]:
    totals = sum((Counter(run.counters) for run in runs), Counter())
    return {name: round(totals[name] / len(runs)) for name in _SHARES}


def measure_token(
    model: Model,
    position: int,
    config: NpuConfig | None = None,
    simulation: Simulation | None = None,
    *,
    keys: str | None = None,
    latency: int | None = None,
) -> TokenBench:
    """Run one token on the simulated npu, after the golden model has filled the cache."""
    config = config or NpuConfig()
    network = read_network(model, config, keys)
    require_range("the position", position, 0, min(network.sizes.context, MAX_CONTEXT) - 1)
    program = compile_model(model, config, context=position + 1, keys=keys)
    # No cycle depends on a token's value.
    *earlier, token = (
        np.random.default_rng(0).integers(0, network.vocabulary, position + 1).tolist()
    )
    golden = golden_model(network)
    with SimulatedNpu(program, config, simulation, latency) as npu:
        with golden_progress([golden], "Filling the cache", position + 1):
            if earlier:
                golden.take(earlier)
                npu.fill_cache(golden.caches.values())
            [expected] = golden.logits([token])
        with progress(
            "Simulating", predict_token(program, config, position).cycles, "cycles"
        ) as bar:
            npu.device.on_progress = bar.update
            run = npu.run(token, position)
    bus, needed = config.core.bus_bytes, program.bytes_read(position)
    return TokenBench(
        position=position,
        cycles=run.cycles,
        bytes_read=run.counters["words_read"] * bus,
        bytes_needed=needed,
        bus_share=needed / (run.cycles * bus),
        tokens_per_s_per_gb_s=_speed(run.cycles, config),
        mismatches=_mismatches(run, expected),
        profile=_profile([run]),
    )
