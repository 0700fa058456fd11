import numpy as np
import pytest

from quantloom.core import CoreConfig
from quantloom.engine import predict_cycles
from quantloom.formats import find_format
from quantloom_sim.gguf.inspection import inspect_model
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.model import open_model
from quantloom_sim.gguf.sample import SAMPLE_MODEL
from quantloom_sim.gguf.writer import write_matrices


def zeros(*shape):
    """Q4_0 weights of this shape."""
    return "Q4_0", np.zeros((*shape[:-1], shape[-1] // 32 * 18), np.uint8)


def reasons(outcome):
    assert outcome.status == 0, outcome.err
    tensors = outcome.json["tensors"]
    assert all(tensor["runs"] == (tensor["reason"] is None) for tensor in tensors)
    return {tensor["name"]: tensor["reason"] for tensor in tensors if not tensor["runs"]}


def test_all_of_the_sample_runs_but_f32(cli):
    outcome = cli("inspect", SAMPLE_MODEL, "--json")
    assert list(reasons(outcome)) == ["F32"]
    assert {tuple(tensor["shape"]) for tensor in outcome.json["tensors"]} == {(8, 1536)}
    assert len(outcome.json["formats"]) == 27


def test_each_reason_and_the_smallest_list(cli, make_gguf):
    tensors = {
        "runs": zeros(4, 64),
        "half": np.zeros((4, 64), np.float16),
        "norm": np.zeros(64, np.float32),
        "long": zeros(1, 16384 + 32),
        "old": (4, np.zeros((4, 64), np.uint8)),
        "new": (43, np.zeros((4, 64), np.uint8)),
        "empty": zeros(0, 64),
    }
    model = make_gguf(tensors)
    outcome = cli("inspect", model, "--formats", "q4_0,q8_0", "--buffer-bytes", 16384, "--json")
    causes = ["F16 is not built in", "on the host", "16,384", "removed", "43 is unknown", "empty"]
    assert list(reasons(outcome)) == list(tensors)[1:]
    for cause, reason in zip(causes, reasons(outcome).values(), strict=True):
        assert cause in reason
    assert outcome.json["formats"] == ["Q4_0", "F16"]
    assert "--formats Q4_0,F16" in cli("inspect", model).out
    assert "long" not in reasons(cli("inspect", model, "--buffer-bytes", 32768, "--json"))


@pytest.mark.parametrize(
    ("tensor", "size"),
    [(zeros(1, 32), 256), (zeros(1, 18944), 32768), (np.zeros((1, 1024), np.float16), 2048)],
)
def test_the_smallest_engine_runs_the_model(cli, make_gguf, tensor, size):
    model = make_gguf({"w": tensor, "on_host": np.zeros((1, 4096), np.float32)})
    assert cli("inspect", model, "--json").json["buffer_bytes"] == size
    flags = cli("inspect", model).out.partition("Smallest engine: ")[2].splitlines()[0].split()
    assert flags[-1] == str(size)
    assert list(reasons(cli("inspect", model, *flags, "--json"))) == ["on_host"]


def test_no_buffer_is_advised_for_rows_that_none_holds(cli, make_gguf):
    model = make_gguf({"w": zeros(1, 131072 + 32)})
    assert cli("inspect", model, "--json").json["buffer_bytes"] is None


@pytest.mark.parametrize(
    ("kind", "columns", "row_bytes", "size"),
    [("Q4_K", 18944, 10656, 32768), ("BF16", 14336, 28672, 32768), ("BF16", 53248, 106496, 131072)],
)
def test_long_rows_run_unless_the_buffer_is_chosen(cli, make_gguf, kind, columns, row_bytes, size):
    model = make_gguf({"w": (kind, np.zeros((1, row_bytes), np.uint8))})
    outcome = cli("inspect", model, "--preset", "full", "--json")
    assert (reasons(outcome), outcome.json["buffer_bytes"]) == ({}, size)
    assert inspect_model(open_model(model)).tensors[0].runs
    assert f"{columns:,}" in inspect_model(open_model(model), CoreConfig()).tensors[0].reason


def test_what_stays_on_the_host_is_not_free(cli, make_gguf):
    tensors = {
        "blk.0.attn_q.weight": zeros(64, 64),
        "blk.0.ffn_up_exps.weight": np.zeros((8, 64, 64), np.float32),
        "output.weight": ("Q8_0", np.zeros((512, 68), np.uint8)),
    }
    model = make_gguf(tensors, prepare=lambda writer: writer.add_expert_used_count(2))
    report = cli("inspect", model, "--formats", "Q4_0", "--json").json
    on_host = 2 * 64 * 64 * 4 + 512 * 68
    assert report["cycles_per_token"] == report["tensors"][0]["cycles"]
    speed = report["tokens_per_s_per_gb_s"]
    assert speed == pytest.approx(1e9 / (8 * report["cycles_per_token"] + on_host))
    assert speed < 1e9 / (64 * 36 + on_host)


def test_a_token_takes_no_convolution_and_no_layer_that_drafts_further_tokens(make_gguf):
    def three_layers(writer):
        writer.add_block_count(3)
        writer.add_nextn_predict_layers(1)

    shapes_and_products = {
        "v.patch_embd.weight": ((1152, 3, 14, 14), 0),
        "a.conv1d.1.weight": ((16, 8, 3), 0),
        "v.position_embd.weight": ((4, 32), 0),
        "blk.0.shortconv.in_proj.weight": ((4, 32), 1),
        "blk.1.attn_k_b.weight": ((5, 4, 32), 5),
        "blk.2.attn_k_b.weight": ((5, 4, 32), 0),
        "blk.2.nextn.eh_proj.weight": ((4, 32), 0),
    }
    tensors = {name: np.zeros(each[0], np.float16) for name, each in shapes_and_products.items()}
    found = inspect_model(open_model(make_gguf(tensors, prepare=three_layers))).tensors
    assert {t.name: (t.shape, t.products_per_token) for t in found} == shapes_and_products


@pytest.mark.parametrize("weights", [("NVFP4", np.zeros((1, 36), np.uint8)), zeros(1, 32)])
def test_an_unusable_scale_stops_its_tensor(cli, make_gguf, weights):
    tensors = {"w": weights, "w.scale": np.float32([np.inf])}
    assert "is inf, not finite" in reasons(cli("inspect", make_gguf(tensors), "--json"))["w"]


def test_users_formats(cli, tmp_path, format_file):
    mine = PackedMatrix("mine", "MINE", 1, 64, np.zeros((1, 68), np.uint8))
    palette = PackedMatrix("palette", "PALETTE", 1, 64, np.zeros((1, 36), np.uint8))
    write_matrices(tmp_path / "own.gguf", [mine, palette])
    outcome = cli("inspect", "own.gguf", "--json")
    assert list(reasons(outcome)) == ["mine"]
    assert outcome.json["formats"] == ["PALETTE", "MINE"]
    assert [tensor["shape"] for tensor in outcome.json["tensors"]] == [[1, 64], [1, 64]]
    assert not reasons(cli("inspect", "own.gguf", "--format-file", format_file(), "--json"))
    newer = reasons(cli("inspect", "own.gguf", "--format-file", format_file(2), "--json"))
    assert "written by version 1" in newer["mine"]


@pytest.mark.parametrize(("preset", "tied"), [("small", True), ("full", False)])
def test_a_token_takes_the_output_matrix_once_and_only_the_experts_used(
    cli, make_gguf, preset, tied
):
    tensors = {"token_embd.weight": zeros(100, 64), "blk.0.ffn_up_exps.weight": zeros(8, 32, 64)}
    if not tied:
        tensors["output.weight"] = zeros(100, 64)
    model = make_gguf(tensors, prepare=lambda writer: writer.add_expert_used_count(2))
    report = cli("inspect", model, "--preset", preset, "--json").json
    config = CoreConfig.preset(preset)
    output, expert = (predict_cycles(config, find_format("Q4_0"), rows, 64) for rows in (100, 32))
    assert report["cycles_per_token"] == output + 2 * expert
    bus_bytes = (output + 2 * expert) * config.bus_bytes
    assert report["tokens_per_s_per_gb_s"] == pytest.approx(1e9 / bus_bytes)


def test_names_stay_text(cli, make_gguf):
    name = "重み \x1b[2J\n\u202e"
    model = make_gguf({name: zeros(1, 32)}, prepare=lambda writer: writer.add_name("\x1b]0;x\a"))
    text = cli("inspect", model).out
    assert "重み \\x1b[2J\\n\\u202e" in text
    assert all(line.isprintable() for line in text.split("\n"))
    assert cli("inspect", model, "--json").json["tensors"][0]["name"] == name


def test_a_file_with_no_tensors(cli, make_gguf):
    outcome = cli("inspect", make_gguf({}))
    assert outcome.status == 0
    assert "0 tensors" in outcome.out


@pytest.mark.parametrize(
    "command",
    ["inspect", "analyze", "convert --to Q4_0 -o out.gguf", "llm -p hello"],
)
def test_every_command_refuses_a_truncated_file(cli, tmp_path, command):
    (tmp_path / "cut.gguf").write_bytes(SAMPLE_MODEL.read_bytes()[:100_000])
    outcome = cli(*command.split(), "cut.gguf")
    assert (outcome.status, outcome.out) == (2, "")
    assert "'cut.gguf' is truncated" in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["cut.gguf"]


def test_the_bus_share_counts_stored_bytes_and_not_the_lanes_limit(cli):
    report = cli("inspect", SAMPLE_MODEL, "--json").json
    running = [each for each in report["tensors"] if each["runs"]]
    for each in running:
        assert each["bus_share"] == pytest.approx(each["bytes"] / (8 * each["cycles"]))
    assert [each["bus_share"] for each in report["tensors"] if not each["runs"]] == [None]
    size = sum(each["bytes"] * each["products_per_token"] for each in running)
    assert report["bus_share"] == pytest.approx(size / (8 * report["cycles_per_token"]))
