import pytest

from quantloom.npu.instructions import BANK_SHIFT
from quantloom_sim import compile_model, open_model
from tests.fixtures.hand_programs import hand_program
from tests.fixtures.hand_runs import BLOCK, NUMBERS
from tests.fixtures.random_models import Shape, write_model


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """The model's file has numbers in its second bank, behind a hole that takes no room."""
    path = write_model(tmp_path_factory.mktemp("model") / "m.gguf", Shape(layers=1))
    with path.open("r+b") as file:
        file.seek(1 << BANK_SHIFT)
        file.write(NUMBERS.tobytes())
    model = open_model(path)
    compiled, embedding = compile_model(model), model.tensor("token_embd.weight").record.offset

    def build(text, more_constants=b"", **header):
        text = text.replace("EMBEDDING", str(embedding)).replace("TAKE", "vector core * r1 + r0 ->")
        return hand_program(
            compiled, text, NUMBERS.tobytes() + BLOCK + bytes(14) + more_constants, **header
        )

    return build
