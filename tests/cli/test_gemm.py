import shlex
from pathlib import Path

import numpy as np
import pytest

from quantloom.errors import InputError
from quantloom_sim.ops import gemm_problem

SMALL = ("--rows", 1, "--cols", 1, "--lanes", 2, "--sim", "icarus")
A = np.arange(-6, 6).reshape(3, 4)
B = np.array([[1, 0], [0, -1], [0, 1], [-1, 0]])


@pytest.fixture
def gemm(cli):
    """Save the arrays among the words, and run the command with D.npy as its output."""

    def run(*words):
        words = list(words)
        for index, word in enumerate(words):
            if isinstance(word, np.ndarray):
                np.save(f"{index}.npy", word)
                words[index] = f"{index}.npy"
        return cli("gemm", *words, "-o", "D.npy", *SMALL)

    return run


@pytest.mark.parametrize(("mode", "dtype"), [("FP16", np.float32), ("ternary", np.int32)])
def test_saves_the_product_and_reports_it(gemm, mode, dtype):
    outcome = gemm(A, B, "--mode", mode, "--add", np.array([10, 20]), "--json")
    np.testing.assert_array_equal(np.load("D.npy"), (A @ B + [10, 20]).astype(dtype), strict=True)
    cycles = outcome.json["cycles"]
    assert (outcome.status, outcome.json) == (
        0,
        {
            "mismatches": 0,
            "cycles": cycles,
            "utilization": 3 * 4 * 2 / (2 * cycles),
            "flags": [],
            "simulator": "icarus",
        },
    )


@pytest.mark.parametrize(("a", "b"), [(A[0], B), (A, B[:, 0]), (A[0], B[:, 0]), (A > 0, B * 1.0)])
def test_takes_the_shapes_and_types_that_numpy_takes(gemm, a, b):
    assert gemm(a, b, "--mode", "int8").status == 0
    np.testing.assert_array_equal(np.load("D.npy"), (a @ b).astype(np.int32), strict=True)


def test_runs_a_sparse_layer_into_int8(gemm):
    stage = "--activation", "relu", "--to", "int8", "--scale", np.array([1, 200])
    outcome = gemm(A, B, "--mode", "int8", "--sparse", *stage)
    np.testing.assert_array_equal(np.load("D.npy"), np.int8([[0, 127]] * 3), strict=True)
    assert "overflow" in outcome.out


def changed(array, place, value):
    array = array.astype(float)
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("missing.npy", B, "--mode", "int8"), "missing.npy"),
        ((A, B, "--mode", "fp64"), "'fp64'; choose from fp16, int8, ternary, bf16, e4m3, e5m2"),
        ((A, B, "--mode", "bf16", "--modes", "fp16,int8"), "bf16 was not generated: the array has"),
        ((A, B, "--mode", "int8", "--to", "int8", "--outputs", "fp16"), "int8 was not generated"),
        ((A, B, "--mode", "int8", "--rounders", 2), "must be one of 1, not 2"),
        ((A, A, "--mode", "int8"), "A has shape (3, 4) and B (3, 4)"),
        ((A[None], B, "--mode", "int8"), "A has shape (1, 3, 4); it must be (M, K)"),
        ((A, B[:, :0], "--mode", "int8"), "B has shape (4, 0)"),
        (
            (np.ones(65537), np.ones(65537), "--mode", "fp16"),
            "65,537, and a sum has at most 65,536",
        ),
        ((changed(A, (1, 2), 128), B, "--mode", "int8"), "A[1, 2] is 128.0, but int8 mode takes"),
        ((changed(A, (0, 1), 0.5), B, "--mode", "int8"), "A[0, 1] is 0.5"),
        ((A, changed(B, (3, 1), np.nan), "--mode", "int8"), "B[3, 1] is nan"),
        ((A, B * 2, "--mode", "ternary"), "B[0, 0] is 2 (the first of 4), but ternary mode takes"),
        ((changed(A, (2, 0), np.inf), B, "--mode", "e4m3"), "e4m3 has no infinity"),
        ((A, changed(B, (0, 0), 1e39), "--mode", "bf16"), "[0, 0] is too large for FP32"),
        ((A, B, "--mode", "fp16", "--add", np.ones(3)), "C has shape (3,), which does not"),
        ((A, B, "--mode", "fp16", "--add", np.array([0, 1e39])), "C[1] is 1e+39, too large"),
        ((A, B, "--mode", "int8", "--add", np.array(2**31)), "C is 2147483648, but INT32"),
        ((A, changed(B, (0, 1), 1), "--mode", "int8", "--sparse"), "B[0:4, 1] has 3 non-zeros"),
        ((A, B, "--mode", "int8", "--scale", np.ones(2)), "scale would have no effect"),
        ((A, B, "--mode", "int8", "--to", "int8", "--scale", np.ones(3)), "scale has shape (3,)"),
        ((A, B, "--mode", "int8", "--to", "int8", "--scale", np.array(np.inf)), "must be finite"),
        ((A, B, "--mode", "int8", "--to", "int8", "--scale", np.array(1e-40)), "count as zero"),
    ],
)
def test_bad_input_gets_one_message_and_no_file(gemm, words, message):
    outcome = gemm(*words)
    assert (outcome.status, outcome.out, len(outcome.err.splitlines())) == (2, "", 1)
    assert message in outcome.err
    assert not Path("D.npy").exists()


def test_the_output_never_replaces_an_input(gemm):
    np.save("D.npy", A)
    assert gemm("D.npy", B, "--mode", "int8").status == 2
    np.testing.assert_array_equal(np.load("D.npy"), A)


def test_a_mismatch_is_shown_in_hex_and_can_be_replayed(gemm, cli, monkeypatch):
    honest = gemm_problem.integer_gemm

    def wrong_where_a_holds_five(a, b, c):
        values, flags = honest(a, b, c)
        values[(a == 5).any(axis=1), 1] += 1
        return values, flags

    monkeypatch.setattr(gemm_problem, "integer_gemm", wrong_where_a_holds_five)
    stage = "--to", "int8", "--scale", np.array(2)
    outcome = gemm(A, B, "--mode", "int8", "--sparse", "--add", A[:, :1], *stage, "--json")
    assert (outcome.status, outcome.json["mismatches"]) == (1, 1)
    assert "at [2, 1] the RTL gave 0x06 (flags 000) and the golden model 0x08" in outcome.err
    assert np.load("D.npy")[2, 1] == 6

    replay = cli(*shlex.split(outcome.json["first_mismatch"]["replay"])[1:])
    assert replay.status == 1
    assert "at [0, 1] the RTL gave 0x06" in replay.err


@pytest.mark.filterwarnings("error")
def test_a_signalling_nan_gives_no_warning_wherever_it_is():
    nan, one = np.uint32([[0x7F800001]]).view(np.float32), np.ones((1, 1))
    gemm_problem.state_problem(nan, nan, "fp16", add=nan)
    with pytest.raises(InputError, match="must be finite"):
        gemm_problem.state_problem(one, one, "fp16", output="int8", scale=nan)
    with pytest.raises(InputError, match="whole numbers"):
        gemm_problem.state_problem(nan, one, "int8")
