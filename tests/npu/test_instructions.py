"""The interpreter against the RTL: the same events, next token and work area, bit for bit."""

import itertools
import random

import pytest

from quantloom.npu.instructions import Opcode, Setting
from quantloom.vector.operation import Function, Reduction, Source, Store
from quantloom_sim.compiler.decoding import Vector
from quantloom_sim.compiler.interpreter import Interpreter
from quantloom_sim.compiler.interpreter.core import RESULTS_AHEAD
from tests.fixtures.hand_programs import CONSTANTS
from tests.fixtures.hand_runs import ONE_BLOCK, SAVE, compare, outcome
from tests.fixtures.npus import FOUR, PLAIN
from tests.marks import release

INPUTS = f"count 64; load_program {CONSTANTS}; store 8192; vector memory * r1 + r0 -> store Q8_0"
JOB = "format 8; rows {}; columns 64; inputs_work 8192; multiply_model EMBEDDING"

SCALARS = f"""
    r4 = token; r5 = position; r6 = r4 - r5; r7 = r6 & 0x007FFF0F; r8 = r7 + r1; store 0
    {SAVE.format(8)}; r9 = r4 & r5; r9 = r9 - 0xC0000000; r10 = r9; {SAVE.format(10)}
    again:; r5 = r5 + 1; r8 = r8 + 3; if r5 < 7 goto again; {SAVE.format(8)}
    if r6 >= r4 goto wrapped; {SAVE.format(1)}; wrapped:
    if r4 < 100 goto known; refuse; known:
    if not prompt goto whole; end; whole:
    r11 = 64; store 4 + r11; {SAVE.format(1)}; end
"""
JOBS = f"""
    {INPUTS}; {JOB.format(70)}; count 64; store 0; vector core * r1 + r0 -> store F32
    count 128; load_program {CONSTANTS}; vector memory * r1 + r0 -> [0]
    r4 = 0x42000000; r5 = 0x4B400000; store 16384; vector [0] * r4 + r5 -> store LOW_BYTE
    store 16640; vector [0].swapped * r4 + r5 -> store LOW_BYTE
    format 24; rows 2; multiply_work 16400
    format 8; rows 1; columns 32; inputs_program {ONE_BLOCK}; multiply_work 8226
    count 9; store 512; vector core * r1 + r0 -> store F32
    load_work 512; vector memory * memory - memory -> store F32
    bank 1; load_model 8; vector r1 * r1 + memory -> store F32; end
"""
NEGATIVE_TIES = f"""
    count 70; load_program {CONSTANTS + 40}; vector memory * memory + r1 -> [0]
    r4 = 0xBF800000; r5 = 0xFF7FFFFF; r6 = r5; vector [0] * r4 + r0 -> max r5
    vector [0] * r4 + r0 -> argmax r6; vector [0] * r4 + r0 -> argmax r6
    store 0; {SAVE.format(5)}; {SAVE.format(6)}; end
"""
FULL_QUEUE = f"""
    {INPUTS}; count 8000; store 0; vector r1 * r1 + r0 -> store F32; format 8; columns 32
    inputs_program {ONE_BLOCK}; rows {RESULTS_AHEAD}; multiply_work 2
    rows 900; multiply_work 2; multiply_work 2
    count {RESULTS_AHEAD + 1800}; vector core * r1 + r0 -> absmax r1; store 0; {SAVE.format(1)}; end
"""
# Single words leave slowly, so each new place must wait for room in the writer's queue.
SLOW_STORES = """
    r4 = 0; again:; count 700; store 0 + r4; stride 40
    r5 = r4 + r1; vector r5 * r1 + r0 -> store F32
    r6 = 0; places:; store 0; r6 = r6 + 1; if r6 < 150 goto places
    r4 = r4 + 4; if r4 < 12 goto again; end
"""
LOAD = f"load_program {CONSTANTS}"
MODES = f"""
    count 200; {LOAD}; r4 = 0xBF800000; store 0; mode 1; vector memory * r4 + r0 -> [0], overlap
    mode 2; vector [0] * r1 - r1 -> [256], store F32, sum r5; vector [256] * r4 + r0 -> sum r6
    vector [256] * r1 + r0 -> accumulate r7; vector [256] * r4 + r0 -> sum r7
    mode 1; vector exp2([256] * r1 + r0) -> store F32
    mode 2; count 1; r8 = 0xAE800000; vector r8 * r1 + r0 -> sum r8
    vector r4 * r1 + r0 -> accumulate r9; mode 0; vector r4 * r1 - r1 -> sum r9
    {";".join(SAVE.format(n) for n in range(5, 10))}
    count 301; skip 2; {LOAD}; count 101; vector memory * r1 + r0 -> store F32
    count 257; skip 255; {LOAD}; count 2; vector memory * r1 + r0 -> store F32
    count 450; {LOAD}; count 3; vector memory * r1 + r0 -> store F32
    count 447; vector memory * r4 + r0 -> store F32; end
"""
# Each of the first three reads its operand in the first cycle in which it is there.
OVERLAPS = f"""
    count 64; {LOAD}; vector memory * r1 + r0 -> [0]; count 16; store 0; r4 = 0x3F000000
    vector [0] * r4 + r1 -> [100], overlap; vector [100] * [0] - r4 -> [200], overlap
    vector rsqrt([200] * [200] + r1) -> [300], store F32, sum r5
    count 1; vector [1] * r4 - r1 -> [301], overlap; vector [2] * r1 + r4 -> [302], overlap
    vector [3] * r4 + r0 -> overlap; vector [4] * r1 + r0 -> store F16, max r4
    count 16; store 128; vector [300] * r1 + r0 -> store F32; {SAVE.format(4)}; {SAVE.format(5)}
    end
"""
PASS = f"""
    r4 = batch; r5 = vectors; store 0; {SAVE.format(0)}; r6 = 0; r7 = 8192; r8 = {CONSTANTS}
    inputs:; vector r6; r47 = token; r32 = r47 + r4; r33 = r5 + r32; r33 = r33 + r1
    count 64; load_program 0 + r8; store 0 + r7; vector memory * r33 + r32 -> store Q8_0
    r6 = r6 + 1; r7 = r7 + 128; r8 = r8 + 100; if r6 < r4 goto inputs
    input_count r4; input_stride 128; {JOB.format(70)}; input_count 1; rows 1; multiply_work 8192
    store 16; results:; r6 = r6 - 1; vector r6; first_index 1000 + r47; count 70; r34 = r0
    vector core * r33 + r0 -> store F32, argmax r34; {SAVE.format(34)}; if r0 < r6 goto results
    vector core * r1 + r0 -> store F32; end
"""
FAILING = [
    ("bad_program", "count 1; vector r1 * r1 + r0 -> store F32"),
    ("bad_program", "count 2; store 32764; vector r1 * r1 + r0 -> store F32"),
    ("bad_program", f"{INPUTS}; {JOB.format(0)}; count 1; TAKE"),
    ("bad_program", f"{INPUTS}; {JOB.format(1)}; format 99; multiply_work 0; count 2; TAKE"),
    ("bad_program", f"{INPUTS}; {JOB.format(1)}; columns 48; multiply_work 0; count 2; TAKE"),
    ("bad_program", "forever:; if r0 < 1 goto forever"),
    ("not_finite", "r4 = 0x7FC00000; count 1; vector r0 * r0 + r4 ->"),
    ("not_finite", "r4 = 0x7F000000; count 1; vector r4 * r4 + r0 ->"),
    ("not_finite", "r4 = 0x7F000000; count 1; vector r4 * r1 + r4 ->"),
    ("not_finite", "r4 = 0x41800000; count 1; vector r4 * r1 + r0 -> accumulate r5"),
    ("not_finite", "r4 = 0x477FF000; count 1; store 0; vector r4 * r1 + r0 -> store F16"),
    ("not_finite", "r4 = 0x7F7FFFFF; count 1; store 0; vector r4 * r1 + r0 -> store BF16"),
    ("not_finite", "r4 = 0x4B000000; count 1; store 0; vector r4 * r1 + r0 -> store Q8_0"),
    (
        "not_finite",
        f"{INPUTS}; count 2; store 8192; r4 = 0x4B4000FF;"
        f"vector r4 * r1 + r0 -> store LOW_BYTE; {JOB.format(1)}; count 1; TAKE",
    ),
]
COMBINATIONS = list(itertools.product(Function, Store, set(Reduction) - {Reduction.OVERLAP}))
COMBINATIONS.sort(key=str)


def random_operation(rng, slot, function, store, reduction):
    """Return code for one operation, which leaves all that it gave in a slot of the work area."""
    count, place = rng.choice([1, 2, 31, 32, 33, 70]), 1024 * slot
    a = rng.choice(["r4", "[0]", "[7]", "[0].swapped", "[7].swapped", "memory", "core"])
    scratch = f"[{rng.randrange(100)}]"
    b, c = (rng.choice(["r5", scratch, "memory"]) for _ in "bc")
    value = f"{a} * {b} {rng.choice('+-')} {c}"
    value = value if function == Function.NONE else f"{function.name.lower()}({value})"
    job = JOB.format(count) if a == "core" else ""
    load = f"load_program {CONSTANTS + 4 * rng.randrange(400)}" if "memory" in (a, b, c) else ""
    keep = rng.choice(["", f" [{rng.randrange(256, 288)}],"])
    return f"""
        {job}; count {count}; {load}; r6 = {rng.choice([0, 0x3F000000, 0xC0400000, 0xFF7FFFFF])}
        store {place + 4 * rng.randrange(5)}; {rng.choice(["", "", "stride 12"])}
        vector {value} ->{keep} store {store.name}, {reduction.name.lower()} r6
        store {place + 16384}; count 128; vector [256] * r1 + r0 -> store F32; {SAVE.format(6)}
    """


def random_programs(build):
    """Yield programs that between them have each function with each store and each reduction."""
    rng, slots = random.Random(0), 8
    start = f"""{INPUTS}; r4 = 0xBF99999A; r5 = 0x3E99999A; count 512; load_program {CONSTANTS}
        vector memory * r1 + r0 -> [0]"""

    def finite_operation(slot, combination):
        for _ in range(100):  # Some draws overflow, such as a sum of large reciprocals.
            operation = random_operation(rng, slot, *combination)
            if isinstance(outcome(Interpreter(build(f"{start}; {operation}; end"))), tuple):
                return operation
        pytest.fail(f"{combination} always overflows")

    combinations = list(COMBINATIONS)
    rng.shuffle(combinations)
    for first in range(0, len(combinations), slots):
        some = itertools.starmap(finite_operation, enumerate(combinations[first : first + slots]))
        yield build(";".join([start, *some, "end"]))


@pytest.mark.parametrize("config", [PLAIN, release(FOUR)], ids=["one", "four"])
def test_every_instruction_does_what_the_rtl_does(build, config):
    ran = set()

    def note(instruction):
        if isinstance(instruction, Vector):
            ran.add((instruction.function, instruction.store, instruction.reduction))
            ran.update(zip("abc", instruction.sources, strict=True))
            ran.update(flag for flag in ("swap", "subtract", "keep") if getattr(instruction, flag))
        else:
            ran.add(instruction.opcode)
            ran.update([Setting(instruction.to)] if instruction.opcode == Opcode.SET else [])

    passes = [([5], 2, False), ([100], 0, True), ([2], 5, True), ([7], 7, True), ()]
    assert compare(build(SCALARS), passes, note, config)[0] == (0,)
    assert compare(build(PASS), [([9],)], note, config)[0][0] >= 1009
    next_tokens, texts = set(), [JOBS, NEGATIVE_TIES, FULL_QUEUE, SLOW_STORES, MODES, OVERLAPS]
    for program in [*map(build, texts), *random_programs(build)]:
        next_token, work = compare(program, on_instruction=note, config=config)
        next_tokens.add(next_token)
        assert work.any()
    assert len(next_tokens) > 5

    operands = set(itertools.product("abc", Source)) - {("b", Source.CORE), ("c", Source.CORE)}
    operations = [*COMBINATIONS, (Function.NONE, Store.NONE, Reduction.OVERLAP)]
    assert ran == {*Opcode, *Setting, *operands, *operations, "swap", "subtract", "keep"}


def test_each_vector_of_a_pass_has_its_own_registers_inputs_and_results(build):
    passes = [([9],), ([4, 900],), ([1, 2, 3, 4],), ([7, 0, 500],)]
    assert len(set(compare(build(PASS, more_tokens=3), passes, config=FOUR)[0])) == 3


@pytest.mark.parametrize("config", [PLAIN, release(FOUR)], ids=["one", "four"])
@pytest.mark.parametrize(("event", "text"), FAILING)
def test_a_token_fails_as_it_does_on_the_rtl(build, event, text, config):
    assert compare(build(f"{text}; end", cycle_limit=20), config=config) == event
