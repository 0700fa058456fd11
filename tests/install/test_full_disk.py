import errno
import resource
import shlex
from contextlib import contextmanager

import numpy as np
import pytest

from quantloom.tools import yowasp
from quantloom.tools.cache import cached_folder
from quantloom_sim.gguf.arrays import save_array
from quantloom_sim.gguf.sample import SAMPLE_MODEL

DECODE = ("decode", SAMPLE_MODEL, "--tensor", "Q8_0", "--formats", "Q8_0", "--sim", "icarus")


@contextmanager
def files_of_at_most(size):
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


def small_disk(folder, kilobytes, afterwards="true"):
    """Return words that run a command with a disk of its own at `folder`."""
    at = shlex.quote(str(folder))
    mount = f"mount -t tmpfs -o size={kilobytes}k none {at}"
    script = f'{mount} || exit; "$@"; status=$?; {afterwards}; ls -A {at}; exit $status'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


@pytest.mark.parametrize("values", [300, 300_000])  # numpy loses the first in silence
def test_an_array_that_does_not_fit_leaves_the_old_one(values, tmp_path):
    path = tmp_path / "y.npy"
    path.write_text("old")
    with pytest.raises(OSError) as caught, files_of_at_most(1000):
        save_array(path, np.zeros(values))
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_what_yosys_cut_short_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTLOOM_CACHE", str(tmp_path))

    def build(folder):
        rtlil = "module \\m\n wire width 200000 output 1 \\o\n connect \\o 200000'x\nend\n"
        (folder / "in.il").write_text(rtlil)
        yowasp.run_small_yosys("read_rtlil in.il; write_verilog -nohex out.v", folder)

    yowasp.run_small_yosys("help", tmp_path)
    with pytest.raises(OSError) as caught, files_of_at_most(100_000):
        cached_folder("kind", ["key"], build)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(tmp_path))
    assert (cached_folder("kind", ["key"], build) / "out.v").read_text().endswith("endmodule\n")


def test_a_report_that_does_not_fit_gives_one_line(machine):
    onto_a_full_disk = "import os; os.dup2(os.open('/dev/full', os.O_WRONLY), 1)"
    message = "quantloom: no room to write in 'standard output': No space left on device\n"
    assert machine.run("--version", before=onto_a_full_disk) == (2, message)


@pytest.mark.slow
@pytest.mark.parametrize("words", [("generate", "lock", "-o", "disk"), (*DECODE, "-o", "disk/w")])
def test_a_full_output_disk_is_left_empty(words, machine):
    (machine.work / "disk").mkdir()
    command = machine.start(*words, under=small_disk(machine.work / "disk", 16))
    status, err = command.finish()
    assert status == 2 and f"no room to write in '{words[-1]}" in err.splitlines()[-1]
    assert command.out == ""


@pytest.mark.slow
def test_a_full_temporary_disk_is_left_empty(machine):
    command = machine.start(*DECODE, "-o", "w.npy", under=small_disk(machine.temporary, 80))
    status, err = command.finish()
    assert (status, command.out, machine.files()) == (2, "", {})
    assert err.endswith(
        f"'{machine.temporary}': No space left on device; TMPDIR moves that folder\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["yosys", "nextpnr"])
def test_a_cache_that_was_full_works_once_it_has_room(kind, machine):
    machine.use_own_cache()
    disk, words = machine.cache / kind, ("synth", "lock", "--no-route")
    disk.mkdir()
    # The same command runs again on the same disk, grown.
    grow = f'mount -o remount,size=100m {shlex.quote(str(disk))} && "$@" && echo recovered'
    command = machine.start(*words, under=small_disk(disk, 200, grow))
    status, err = command.finish()
    assert status == 2 and "\nrecovered\n" in command.out
    assert [line for line in err.splitlines() if line.startswith("quantloom:")] == [
        f"quantloom: no room to write in '{machine.cache}': No space left on device; "
        "QUANTLOOM_CACHE moves the cache"
    ]
