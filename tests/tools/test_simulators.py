import pytest

from quantloom.errors import InputError
from quantloom.tools import conda, programs, simulators
from quantloom.tools.install import find_tool


def fake_verilator(prefix, version, compiler):
    """Like the real one, it is a script for a `perl` that may lie only beside it."""
    answers = f'[ "$2" = -V ] && echo Verilator {version} 2023-01-22 || echo {prefix}'
    texts = {
        "bin/verilator": "#!/usr/bin/env fake-perl\n",
        "bin/fake-perl": f"#!/bin/sh\necho 'perl 5.36: warning: no locale'\n{answers}\n",
        "bin/make": "",
        "bin/fake-c++": "",
        "include/verilated.mk": f"CXX = {compiler}\n",
    }
    for name, text in texts.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(text)
        (prefix / name).chmod(0o755)
    return prefix / "bin" / "verilator"


@pytest.mark.parametrize(
    ("version", "compiler", "taken"),
    [
        ("5.036", "fake-c++", "5.036"),
        ("5.006", "fake-c++", "5.052"),
        ("5.036", "absent-c++", "5.052"),
    ],
)
def test_verilator_on_path_is_taken_only_if_new_enough_and_complete(
    version, compiler, taken, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(fake_verilator(tmp_path / "system", version, compiler).parent))
    fake_verilator(tmp_path / "conda", "5.052", "fake-c++")
    monkeypatch.setattr(conda, "installed", lambda package: tmp_path / "conda")
    assert simulators.VERILATOR.get().version.release == tuple(map(int, taken.split(".")))


def test_icarus_on_path_is_passed_over_if_it_cannot_start_its_parts(tmp_path, monkeypatch):
    for name in ("iverilog", "vvp"):
        (tmp_path / name).write_text("#!/bin/sh\necho 'Icarus Verilog version 13.0 (stable)'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(conda, "installed", lambda package: None)
    assert simulators.ICARUS.find() is None


def test_programs_are_found_by_name():
    assert "Icarus Verilog runtime" in programs.run([find_tool("vvp"), "-V"]).stdout
    with pytest.raises(InputError, match="choose from iverilog"):
        find_tool("modelsim")
