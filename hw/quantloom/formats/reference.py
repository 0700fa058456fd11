"""The reference page of block formats, made from their descriptions."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from types import CodeType, FunctionType

import numpy as np
from numpy.typing import NDArray

from quantloom.formats.description import GROUP, BlockFormat
from quantloom.formats.expressions import Table
from quantloom.formats.formulas import SMALL_TABLE_ROWS, levels
from quantloom.formats.needs import needed_bytes
from quantloom.formats.scales import ONE
from quantloom.formats.software import decode_groups

_BYTES_A_LINE = 24
_TRIES = 256

_INTRODUCTION = """\
# Block formats

`quantloom reference` writes this page from the descriptions that the decoder is generated from.

Every format stores blocks of weights, and each weight is `2^k * d * sc * q - dmin * m`. `q` is an
integer for each weight. The integers `sc` and `m` and the floats `d` and `dmin` hold for at least a
group of 16 weights, and `k` for the whole format.

Each format's description gives weight `i` of block `b`. A field is a string of bits, little-endian:
`x[n]` is its bit n, `x[a:z]` its bits from a up to but without z, and `x.part(w, n)` its part n of
w bits. `cat` joins strings, the first lowest. A string is unsigned unless `signed()`."""


def reference_page(formats: Sequence[BlockFormat]) -> str:
    """The page as Markdown: for each format its bytes, its formula and one worked block."""
    overview = _table(
        ["Format", "Code", "Weights", "Bytes", "Bits a weight", "`q`", "Weight"],
        [
            [
                f"[{format.name}](#{format.name.lower()})",
                format.code,
                format.weights,
                format.bytes,
                f"{format.bits_per_weight:.5g}",
                _span(format.ranges.q),
                f"`{_formula(format)}`",
            ]
            for format in formats
        ],
    )
    sections = (part for format in formats for part in _section(format))
    return "\n\n".join([_INTRODUCTION, overview, *sections]) + "\n"


def _formula(format: BlockFormat) -> str:
    """The common form, without the factors that are 1 in this format."""
    ranges, one = format.ranges, range(1, 2)
    factors = {
        f"2^{format.k}": format.k != 0,
        "d": any(group.d != ONE for group in format.groups),
        "sc": ranges.sc != one,
        "q": True,
    }
    scaled = " * ".join(name for name, is_used in factors.items() if is_used)
    if not format.has_minimum:
        return scaled
    return f"{scaled} - dmin" + ("" if ranges.m == one else " * m")


def _section(format: BlockFormat) -> Iterator[str]:
    ranges = format.ranges
    spans = {"q": ranges.q, "sc": ranges.sc, "m": ranges.m}
    varying = [f"`{name}` from {_span(span)}" for name, span in spans.items() if len(span) > 1]
    yield f"## {format.name}"
    if format.summary:
        yield format.summary
    yield (
        f"{format.weights} weights in {format.bytes} bytes: {format.bits_per_weight:.5g} bits a "
        f"weight. Code {format.code}, version {format.version}.\n"
        f"A weight is `{_formula(format)}`" + (f", with {', '.join(varying)}." if varying else ".")
    )
    yield _fenced("text", _picture(format))
    yield _needs(format)
    if source := "\n\n".join(dict.fromkeys(_definitions(format.describe))):
        yield _fenced("python", source)
    yield from _worked_block(format)


def _picture(format: BlockFormat) -> str:
    """The fields as boxes, each wider the more bytes it has, under their offsets."""
    starts = {run.at: name for name, run in format.fields.items()}
    edges = sorted({0, format.bytes, *starts, *(r.at + r.bytes for r in format.fields.values())})
    offsets, border, names, sizes = "", "+", "|", "|"
    for start, stop in pairwise(edges):
        name, size = starts.get(start, "unused"), f"{stop - start} B"
        width = max(len(name), len(size)) + 2 + 40 * (stop - start) // format.bytes
        offsets += f"{start:<{width + 1}}"
        border += "-" * width + "+"
        names += f"{name:^{width}}|"
        sizes += f"{size:^{width}}|"
    return "\n".join([f"{offsets}{format.bytes}", border, names, sizes, border])


def _needs(format: BlockFormat) -> str:
    """How many bytes of each field a weight needs, and which ones the first and the last need."""
    needs, shares = needed_bytes(format), []
    for name, run in format.fields.items():
        counts = [sum(0 <= at - run.at < run.bytes for at in need) for need in needs]
        if max(counts):
            ends = dict.fromkeys((min(counts), max(counts)))
            shares.append(f"{' to '.join(map(str, ends))} of `{name}`")
    first, last = (" ".join(map(str, needs[n])) for n in (0, -1))
    return (
        f"Bytes that a weight needs: {', '.join(shares)}.\n"
        f"Weight 0 has them at `{first}`, and weight {len(needs) - 1} at `{last}`."
    )


def _definitions(function: Callable[..., object], seen: frozenset[str] = frozenset()) -> list[str]:
    """The tables and helpers that a description names, followed by its own source."""
    if not isinstance(function, FunctionType):
        return []
    definitions = []
    for name in _names(function.__code__):
        value = function.__globals__.get(name)
        if isinstance(value, Table):
            definitions.append(_table_summary(name, value))
        elif isinstance(value, FunctionType) and name not in seen and not _is_word(value):
            definitions += _definitions(value, seen | {name})
    try:
        return [*definitions, _source(function, is_description=not seen)]
    except (OSError, SyntaxError):  # Typed at a prompt, or not whole without its surroundings.
        return definitions


def _source(function: FunctionType, is_description: bool) -> str:
    """A description loses its decorator and docstring, which the page has already shown."""
    source = textwrap.dedent(inspect.getsource(function))
    lines = dict(enumerate(source.splitlines(), 1))
    if is_description and isinstance(definition := ast.parse(source).body[0], ast.FunctionDef):
        hidden = [*range(1, definition.lineno)]
        if ast.get_docstring(definition) is not None:
            docstring = definition.body[0]
            hidden += range(docstring.lineno, (docstring.end_lineno or docstring.lineno) + 1)
        lines = {number: line for number, line in lines.items() if number not in hidden}
    return "\n".join(line.rstrip() for line in lines.values())


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_word(function: FunctionType) -> bool:
    return function.__module__.rpartition(".")[0] == __package__


def _table_summary(name: str, table: Table) -> str:
    rows, columns = table.rows.shape
    if rows <= SMALL_TABLE_ROWS and columns == 1:
        return f"{name} = Table({table.rows[:, 0].tolist()})"
    values = levels(table).tolist()
    among = ", ".join(map(str, values)) if len(values) <= GROUP else f"{values[0]} to {values[-1]}"
    return f"# {name} has {rows} rows of {columns}, with the values {among}."


def _worked_block(format: BlockFormat) -> Iterator[str]:
    block = _example_block(format)
    groups = decode_groups(format, block)
    scaled, offset = groups.split()
    lines = [
        f"{start:3}: {block[start : start + _BYTES_A_LINE].tobytes().hex(' ')}"
        for start in range(0, format.bytes, _BYTES_A_LINE)
    ]
    yield "A block, and what it holds:"
    yield _fenced("text", "\n".join(lines))
    columns = {"d": groups.d, "sc": groups.sc}
    if format.has_minimum:
        columns |= {"dmin": groups.dmin, "m": groups.m}
    yield _table(
        ["Weights", *(f"`{name}`" for name in columns), "`q`", "First weight"],
        [
            [
                f"{GROUP * n} to {GROUP * (n + 1) - 1}",
                *(f"{column[n]:.7g}" for column in columns.values()),
                " ".join(map(str, groups.q[n])),
                f"{scaled[n, 0] - offset[n, 0] + 0:.7g}",
            ]
            for n in range(len(format.groups))
        ],
    )


def _example_block(format: BlockFormat) -> NDArray[np.uint8]:
    """Arbitrary bytes that never change, chosen so that the scales are near 1."""
    count = _TRIES * format.bytes
    stream = hashlib.shake_128(format.name.encode()).digest(count)
    blocks = np.frombuffer(stream, np.uint8).reshape(_TRIES, format.bytes)
    groups = decode_groups(format, blocks)
    oddness = np.abs(np.frexp(groups.d)[1]) + np.abs(np.frexp(groups.dmin)[1])
    oddness = np.where(groups.finite & (groups.d != 0), oddness, _TRIES)
    return np.array(blocks[oddness.reshape(_TRIES, -1).sum(axis=1).argmin()])


def _span(values: range) -> str:
    return f"{values[0]} to {values[-1]}"


def _fenced(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)
