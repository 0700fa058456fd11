"""The npu's vector unit and registers, on numbers that a model's own activations never are."""

import numpy as np
import pytest

from tests.fixtures.hand_runs import MORE_CONSTANTS, SAVE, compare
from tests.fixtures.npus import any_vectors


def numbers(rng, exponents):
    """Short significands make ties. Those that are all ones make a rounding carry."""
    cut = 2.0 ** rng.choice([0, 1, 8, 11, 23, 23, 23], exponents.shape)
    significands = np.where(rng.random(cut.shape) < 0.1, 1.9999999, rng.uniform(1, 2, cut.shape))
    signed = np.floor(significands * cut) / cut * rng.choice([-1, 1], cut.shape)
    return np.ldexp(signed, exponents).astype("<f4")


def run_on(build, config, values, text):
    """Compare a program that loads `values`, and return its work area."""
    start = f"count {values.size}; load_program {MORE_CONSTANTS}; store 0"
    constants = values.tobytes() + bytes(-values.nbytes % 16)
    _, work = compare(build(f"{start}; {text}; end", constants), config=config)
    return work


def for_each_row(values, text):
    rows, count = values.shape
    return f"r30 = 0; again:; count {count}; {text}; r30 = r30 + 1; if r30 < {rows} goto again"


@any_vectors
def test_products_and_addends_of_every_size(build, config):
    """Products lie all over FP32's range and under it, and addends near enough to cancel them."""
    rng, count = np.random.default_rng(0), 500
    text = f"""
        count {count}; vector memory * r1 + r0 -> [0]; vector memory * r1 + r0 -> [512]
        vector [0] * [512] + memory -> [0], store F32; vector [0] * r1 + r0 -> store BF16
    """
    for _ in range(12):
        product = rng.choice([*range(-160, 120), *[-128, -127, -126] * 9, *range(-9, 9)], count)
        a = product // 2 + rng.integers(-60, 60, count)
        c = product + rng.integers(-30, 30, count) // rng.choice([1, 30], count)
        exponents = np.array([a, product - a, c.clip(max=122)]).clip(-140, 125)
        work = run_on(build, config, numbers(rng, exponents), text)
        assert 0.02 < np.mean(work[: 4 * count].view("<f4") == 0) < 0.3


@any_vectors
@pytest.mark.parametrize(
    ("function", "store", "often", "highest"),
    [
        ("exp2", "F32", range(-22, 8), 127),
        ("reciprocal", "F32", range(124, 128), 127),
        ("rsqrt", "F32", range(-128, -124), 127),
        ("none", "F16", range(-16, 15), 14),
    ],
)
def test_each_function_on_numbers_of_every_size(build, config, function, store, often, highest):
    rng = np.random.default_rng(0)
    values = numbers(rng, rng.choice([*range(-128, highest + 1), *[*often] * 20], 6000))
    values[:1200] = np.arange(-150, 150, 0.25)
    values[1200:1300] = np.linspace(32_768, 65_519, 100)  # The largest that F16 takes.
    text = f"vector {function}(memory * r1 + r0) -> store {store}"
    assert len(set(run_on(build, config, values, text).view("<u2"))) > 1000


@any_vectors
def test_blocks_of_every_scale(build, config):
    rng = np.random.default_rng(0)
    exponents = rng.integers(-30, 22, (400, 1)) - rng.choice([0, 0, 1, 3, 7, 9, 40], (400, 32))
    work = run_on(build, config, numbers(rng, exponents), "vector memory * r1 + r0 -> store Q8_0")
    assert len(set(work[1 : 400 * 34 : 34] >> 2)) > 28


@any_vectors
@pytest.mark.parametrize("mode", [0, 2], ids=["magnitudes", "signed"])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_sums_of_terms_of_every_size(build, config, mode, count):
    """A sum cuts its terms at 2^-34, which shows only if all of them are small."""
    rng = np.random.default_rng(count)
    below = rng.choice([0, 0, 1, 8, 24, 70], (500, count))
    values = numbers(rng, rng.integers(-38, 4, (500, 1)) - below)
    sums = for_each_row(values, f"vector memory * r1 + r0 -> sum r4; {SAVE.format(4)}")
    work = run_on(build, config, values, f"mode {mode}; {sums}")
    assert len(set(np.frexp(work.view("<f4"))[1])) > 36


@any_vectors
@pytest.mark.parametrize("sign", [1, -1])
def test_the_longest_sum_of_the_largest_terms(build, config, sign):
    """It stores its terms too, since a simulated npu that is quiet for so long counts as hung."""
    count, term = 2**18 - 1, np.nextafter(np.float32([sign * 16]), 0)
    text = f"""
        r4 = {term.view("<u4")[0]}; mode 2; count {count}; store 0
        vector r4 * r1 + r0 -> store LOW_BYTE, sum r5; store 0; {SAVE.format(5)}; end
    """
    _, work = compare(build(text, work_bytes=1 << 18, cycle_limit=1 << 13), config=config)
    assert work.view("<f4")[0] == np.float32(count * float(term[0]))


@any_vectors
@pytest.mark.parametrize("reduction", ["max", "absmax"])
def test_the_larger_of_two_numbers_that_differ_in_one_bit(build, config, reduction):
    rng = np.random.default_rng(0)
    first = numbers(rng, rng.integers(-126, 127, 800))
    second = (first.view("<u4") ^ np.uint32(1) << rng.integers(0, 32, 800, np.uint32)).view("<f4")
    values = np.stack([first, np.where(np.isfinite(second), second, first)], axis=1)
    larger = f"r4 = 0xFF7FFFFF; vector memory * r1 + r0 -> {reduction} r4; {SAVE.format(4)}"
    assert run_on(build, config, values, for_each_row(values, larger)).view("<f4")[:800].any()


@any_vectors
def test_each_vector_finds_its_token_at_any_index(build, config):
    rng, vectors = np.random.default_rng(0), config.core.vectors
    argmax = f"count 9; load_program {MORE_CONSTANTS}; vector memory * r1 + r0 -> argmax r4"
    rising = np.arange(12, dtype="<f4").tobytes()
    for bit in range(4, 20):
        firsts = ((rng.integers(1 << 20, size=vectors) >> bit | 1) << bit) - 3
        lines = [f"vector {n}; first_index {x}; r4 = r0; {argmax}" for n, x in enumerate(firsts)]
        program = build(";".join([*lines, "end"]), rising, more_tokens=vectors - 1)
        assert compare(program, [([0] * vectors,)], config=config)[0] == tuple(firsts + 8)


@any_vectors
def test_every_register_computes_with_any_word(build, config):
    """A word leaves in two parts, since the vector unit passes on only finite numbers."""
    rng = np.random.default_rng(0)
    for bit in range(32):
        lines = [f"vector {bit % config.core.vectors}; store 0"]
        for n, (a, b, c) in enumerate(rng.permutation(np.arange(3, 48)).reshape(-1, 3)):
            word = int(rng.integers(2**32))
            lines += [
                f"r{a} = {word}; r{b} = {word ^ 1 << bit if n % 2 else rng.integers(2**32)}",
                f"r{c} = r{a} {'+-&'[(n + bit) % 3]} r{b}",
                f"if r{a} {rng.choice(['<', '>='])} r{b} goto kept{n}; r{c} = r{c} + 1; kept{n}:",
                f"r2 = r{c} & 0x7F000000; {SAVE.format(2)}",
                f"r2 = r{c} & 0x80FFFFFF; r2 = r2 + 0x3F000000; {SAVE.format(2)}",
            ]
        assert compare(build(";".join([*lines, "end"])), config=config)[1].any()
