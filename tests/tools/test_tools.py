import os

import pytest

from quantloom.errors import InputError, ToolError
from quantloom.tools import conda, programs, simulators
from quantloom.tools.cache import cached_folder
from quantloom.tools.files import replacing


def test_an_unfinished_build_is_started_anew_and_a_finished_one_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTLOOM_CACHE", str(tmp_path))

    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder("kind", ["a", "b"], interrupted)
    folder = cached_folder("kind", ["a", "b"], lambda folder: (folder / "whole").touch())
    assert (folder / "whole").exists() and not (folder / "half").exists()
    assert cached_folder("kind", ["a", "b"], interrupted) == folder
    assert cached_folder("kind", ["ab"], lambda folder: None) != folder


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.npy"
    path.write_text("old")
    with pytest.raises(RuntimeError), replacing(path) as draft:
        draft.write_text("half")
        raise RuntimeError
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out.npy", "old")]
    with pytest.raises(InputError, match="it is a folder"), replacing(tmp_path):
        pass


@pytest.mark.parametrize(("version", "is_taken"), [("5.006", False), ("5.036", True)])
def test_a_simulator_on_path_is_taken_only_if_new_enough(version, is_taken, tmp_path, monkeypatch):
    def fake(folder, version):
        program = folder / "bin" / "verilator"
        program.parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\necho Verilator {version} 2023-01-22\n")
        program.chmod(0o755)
        return program

    on_path, installed = fake(tmp_path / "system", version), fake(tmp_path / "conda", "5.052")
    monkeypatch.setenv("PATH", str(on_path.parent), prepend=os.pathsep)
    monkeypatch.setattr(conda, "install", lambda name, specs: tmp_path / "conda")
    assert simulators.verilator.__wrapped__().program == (on_path if is_taken else installed)


def test_a_failing_program_is_quoted():
    with pytest.raises(ToolError, match="sh failed with status 3:\nthe cause"):
        programs.run(["sh", "-c", "echo the cause >&2; exit 3"])
