"""`ql_lock.h` under other memory maps than the cluster's, compiled for this machine."""

from importlib.resources import files
from pathlib import Path

import pytest

from quantloom.errors import ToolError
from quantloom.tools import programs
from quantloom.tools.simulators import cxx_compiler, verilator

COMMITTED, OUTSIDE_WINDOW, SPANS_LINES = 0, 9, 10
DRAM = 0x8000_0000


@pytest.fixture
def build(tmp_path):
    def run(language="c", words=2, **macros):
        tool, source = verilator(), Path(__file__).with_name("window.c")
        options = ["-x", language, "-O2", "-Wall", "-Wextra", "-Werror", f"-DWORDS={words}"]
        options += [f"-DQL_{name}={value:#x}" for name, value in macros.items()]
        options += ["-I", Path(files("quantloom.lock") / "ql_lock.h").parent, "-pie", "-fPIE"]
        programs.run([cxx_compiler(tool), *options, source, "-o", "window"], tmp_path, env=tool.env)
        return section

    def section(address, *pages):
        words = [tmp_path / "window", *map(hex, (address, *pages))]
        return tuple(map(int, programs.run(words).stdout.split()))

    return run


@pytest.mark.parametrize("language", ["c", "c++"])
def test_an_object_outside_the_window_or_on_two_lines_touches_no_alias(language, build):
    section = build(language)
    for address in (0x1000_0000, 0x1000_1000, DRAM):
        assert section(address) == (OUTSIDE_WINDOW, 0)
    assert section(0x101C) == (SPANS_LINES, 0)
    assert section(0xFFF_FFF8, 0x1FFF_FFF8, 0x2FFF_FFF8, 0x3000_0000) == (COMMITTED, 0x1FFF_FFF8)


@pytest.mark.parametrize(("base", "aliases"), [(DRAM, None), (0x1000_0000, None), (DRAM, 0)])
def test_aliases_are_counted_from_the_base(base, aliases, build):
    section = build(MEMORY_BASE=base, **({} if aliases is None else {"ALIAS_BASE": aliases}))
    view, lock, unlock = ((base if aliases is None else aliases) + (n << 28) for n in (1, 2, 3))
    pages = view + 0x1000, lock + 0x1000, unlock
    assert section(base + 0x1000, *pages) == (COMMITTED, view + 0x1000)
    assert section(base - 8) == section(base + (1 << 28)) == (OUTSIDE_WINDOW, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"words": 9}, "larger than a line"),
        ({"words": 9, "language": "c++"}, "larger than a line"),
        ({"MEMORY_BASE": 2**64 - 2**29}, "pass the end of the address space"),
        ({"MEMORY_BASE": 0x1004}, "multiples of QL_LINE_BYTES"),
        ({"MEMORY_BASE": 0x2000_0000, "ALIAS_BASE": 0}, "overlaps its aliases"),
    ],
)
def test_what_cannot_work_does_not_compile(settings, message, build):
    with pytest.raises(ToolError, match=message):
        build(**settings)


@pytest.mark.parametrize("line_bytes", [4, 32])
def test_an_object_may_fill_its_line(line_bytes, build):
    section = build(words=line_bytes // 4, LINE_BYTES=line_bytes)
    assert section(0x1000, 0x1000_1000, 0x2000_1000, 0x3000_0000) == (COMMITTED, 0x1000_1000)
