"""A machine with no outside program, no network, or no POSIX."""

import json
import shutil

import pytest

from quantloom.errors import ToolError
from quantloom.tools import conda, yowasp
from quantloom_sim.gguf.sample import SAMPLE_INPUTS, SAMPLE_MODEL

# The libraries that choose their code by the platform load first. Text without a named encoding
# is an error too, since Windows would not take it for UTF-8.
WITHOUT_POSIX = """
import asyncio, filelock, numpy, os, platformdirs, shutil, subprocess, sys, tempfile, warnings
for name in "fcntl grp pty pwd resource syslog termios tty".split():
    sys.modules[name] = None
for name in '''chown fork getegid geteuid getgid getpgid getuid killpg mkfifo nice openpty
        sched_getaffinity setpgid setsid statvfs symlink sysconf uname wait'''.split():
    delattr(os, name)
for name in "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP alarm pthread_sigmask".split():
    delattr(signal, name)
warnings.filterwarnings("error", category=EncodingWarning, module="quantloom")
"""
WITHOUT_UTF_8 = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
MATMUL = ("matmul", SAMPLE_MODEL, "--tensor", "Q4_K", "--input", SAMPLE_INPUTS, "-o", "y.npy")


@pytest.mark.parametrize(
    ("words", "key"),
    [
        (("inspect", SAMPLE_MODEL), "tensors"),
        (("generate", "lock", "-o", "out"), "verilog"),
        *(
            pytest.param(*each, marks=pytest.mark.release)
            for each in [
                (("generate", "engine", "--formats", "Q4_0", "-o", "out"), "verilog"),
                (("generate", "cluster", "--cores", 2, "--target", "asic", "-o", "out"), "verilog"),
                (("synth", "lock", "--cores", 2), "fmax_mhz"),
            ]
        ),
    ],
)
def test_some_commands_need_only_python(words, key, machine):
    if "synth" in words:
        yowasp.prepare("yosys"), yowasp.prepare("nextpnr-ecp5")
    machine.use_own_cache(shared=["machine-code"])
    machine.env |= {"PATH": "", "PYTHONWARNDEFAULTENCODING": "1", **WITHOUT_UTF_8}
    command = machine.start(*words, "--json", before=WITHOUT_POSIX)
    status, err = command.finish()
    assert status == 0, err
    assert json.loads(command.out)[key] and not (machine.cache / "tools").exists()


@pytest.fixture
def no_tools(machine):
    machine.use_own_cache(shared=[])
    machine.env["PATH"] = ""
    return machine


def test_setup_check_lists_what_is_missing_and_installs_nothing(no_tools):
    command = no_tools.start("setup", "--check", "--llm", "--json")
    assert command.finish() == (1, "quantloom: missing: iverilog, verilator, llama.cpp\n")
    report = json.loads(command.out)
    assert "5.036" in report["missing"]["verilator"] and "yosys" in report["tools"]
    assert not any(no_tools.cache.iterdir())


def test_a_failed_download_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTLOOM_CACHE", str(tmp_path))
    (tmp_path / "offline.py").write_text("raise SystemExit('dns error\\n  no such host')")
    monkeypatch.setattr(conda, "_FETCH", tmp_path / "offline.py")
    with pytest.raises(ToolError, match=r"`quantloom setup --llm`.*: dns error no such host$"):
        conda.install(conda.LLAMA_CPP)
    assert conda.installed(conda.LLAMA_CPP) is None


@pytest.mark.release
@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (("demo",), "put verilator 5.036 or newer, make and a C++ compiler on PATH"),
        (MATMUL, "put verilator 5.036 or newer"),
        ((*MATMUL, "--sim", "icarus"), "put iverilog 12 or newer on PATH"),
        (("setup",), "put iverilog 12 or newer on PATH"),
    ],
)
def test_without_a_network_a_command_says_what_to_install(words, advice, no_tools):
    offline = [shutil.which("unshare"), "--map-root-user", "--net"]
    status, err = no_tools.run(*words, under=offline)
    _, message = err.splitlines()
    assert status == 1 and advice in message
    # Nothing was exported first, so the message came at once.
    assert not (no_tools.cache / "units").exists() and no_tools.files() == {}
