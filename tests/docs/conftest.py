"""Gives tests the manual's pages and blocks. A command or program that is not listed here runs."""

import re
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]

CANNOT_RUN = {
    r"^make\b|\.ci/run|pytest": "it is what runs these tests",
    r"\bpip\b|\bvenv\b|^git ": "it changes the installation; tests/install does that apart",
    r"openFPGALoader|fujprog": "flashing needs a board",
    r"/dev/tty": "it needs a board on a serial port; tests/board has a simulated one",
}
LONG = {
    r"quantloom synth (?!lock)|synthesize\(|build_bitstream\(|measure_area\(": "place and route",
    r"quantloom (bench|prove)\b": "benchmarks and proofs",
    r"get_small_model|quantloom llm|setup .*--llm": "it downloads a model or llama.cpp",
    r"_digits\.py": "training",
    r"quantloom (gemm|gather|decode nf3)|numpy_operations": "a Verilator build of its own",
}


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def commands(self):
        return self.text.replace("\\\n", " ").splitlines()


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.relative_to(ROOT).as_posix()

    @cached_property
    def tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text(encoding="utf-8"))

    def inline(self, kind):
        return [each for token in self.tokens for each in token.children or () if each.type == kind]

    @property
    def text(self):
        """On one line, so that a phrase is found wherever it wraps."""
        return " ".join(self.path.read_text(encoding="utf-8").split())

    @cached_property
    def tables(self):
        """Each table as its rows, and each row as its cells by heading."""
        tables, inside = [], False
        for token in self.tokens:
            if token.type in ("table_open", "table_close"):
                inside = token.type == "table_open"
                tables += [[]] if inside else []
            elif token.type == "tr_open":
                tables[-1].append([])
            elif inside and token.type == "inline":
                tables[-1][-1].append(token.content)
        return [[dict(zip(head, row, strict=True)) for row in rows] for head, *rows in tables]

    def table(self, heading):
        """The only table that has this column."""
        (table,) = (table for table in self.tables if heading in table[0])
        return table

    @property
    def blocks(self):
        fences = (token for token in self.tokens if token.type == "fence")
        return [Block(str(self), each.map[0] + 1, each.info, each.content) for each in fences]


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
# The generated page quotes each description without its decorator, so those blocks are no programs.
BLOCKS = [block for page in PAGES if page.path.name != "formats.md" for block in page.blocks]


def is_listed(text, reasons):
    return any(re.search(pattern, text) for pattern in reasons)


def programs_of(block):
    """The block without its long commands for a release, and with them among the slow tests."""
    if block.language == "sh":
        start, parts = ["bash", "-eo", "pipefail", "-c"], block.commands
    else:
        start, parts = [sys.executable, "-c"], [block.text]
    whole = [part for part in parts if not is_listed(part, CANNOT_RUN)]
    short = [part for part in whole if not is_listed(part, LONG)]
    if short:
        yield pytest.param([*start, "\n".join(short)], id=str(block), marks=pytest.mark.release)
    if short != whole:
        yield pytest.param([*start, "\n".join(whole)], id=f"{block}-whole", marks=pytest.mark.slow)


def pytest_generate_tests(metafunc):
    if "program" in metafunc.fixturenames:
        code = [block for block in BLOCKS if block.language in ("sh", "python")]
        metafunc.parametrize("program", [each for block in code for each in programs_of(block)])
    if "page" in metafunc.fixturenames:
        metafunc.parametrize("page", PAGES, ids=str)
    for language in ("sh", "python", "c"):
        if (name := f"{language}_block") in metafunc.fixturenames:
            metafunc.parametrize(name, [b for b in BLOCKS if b.language == language], ids=str)


@pytest.fixture
def pages():
    return {page.path: page for page in PAGES}


@pytest.fixture
def manual():
    """The pages by name, as `README` or `lock`."""
    return {page.path.stem: page for page in PAGES}


@pytest.fixture
def blocks():
    return BLOCKS
