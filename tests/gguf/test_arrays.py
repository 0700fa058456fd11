import pickle
import random

import numpy as np
import pytest

from quantloom.errors import InputError
from quantloom_sim.gguf.arrays import load_array, save_array

VALUES = np.arange(-6, 6).reshape(3, 4)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", "<f8", ">f8", "i1", ">i4", "<i8"])
@pytest.mark.parametrize("order", "CF")
def test_any_layout_reads_the_same(tmp_path, dtype, order):
    np.save(tmp_path / "x.npy", np.asarray(VALUES, dtype, order=order))
    loaded = load_array(tmp_path / "x.npy")
    assert loaded.flags.c_contiguous
    assert loaded.tobytes() == VALUES.astype(np.dtype(dtype).newbyteorder("=")).tobytes()


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda file: np.save(file, np.array([{}], object)), "pickled Python objects"),
        (lambda file: pickle.dump(VALUES, file), "it is a pickle"),
        (lambda file: np.savez(file, x=VALUES), r"an \.npz file"),
        (lambda file: np.savetxt(file, VALUES), r"not an \.npy file"),
        (lambda file: np.save(file, VALUES * 1j), "type '<c16'"),
        (lambda file: np.save(file, np.array(["1"])), "type '<U1'"),
        (lambda file: None, "is empty"),
        (lambda file: (np.save(file, VALUES), file.truncate(200)), "needs 96 bytes, and it has 72"),
        (
            lambda file: np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
            ),
            "needs 4,000,000,000,000 bytes",
        ),
    ],
)
def test_other_files_are_refused(tmp_path, write, cause):
    with (tmp_path / "x.npy").open("wb") as file:
        write(file)
    with pytest.raises(InputError, match=cause):
        load_array(tmp_path / "x.npy")


@pytest.mark.filterwarnings("ignore")
def test_random_damage_gives_a_refusal_or_an_array(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, VALUES)
    original, rng, refused = path.read_bytes(), random.Random(1), 0
    for _ in range(1000):
        data = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(6, 72)] = rng.choice(b"\0\x01\xff\n(),'[]{}:-09OVUbf\\")
        path.write_bytes(data)
        try:
            assert load_array(path).nbytes <= VALUES.nbytes
        except InputError:
            refused += 1
    assert 500 < refused < 1000


def test_saving_keeps_the_name_and_a_failure_keeps_the_old_file(tmp_path):
    save_array(tmp_path / "result", VALUES)
    with pytest.raises(ValueError, match="pickle"):
        save_array(tmp_path / "result", np.array([{}], object))
    assert [path.name for path in tmp_path.iterdir()] == ["result"]
    assert np.array_equal(np.load(tmp_path / "result"), VALUES)
