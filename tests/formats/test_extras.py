import astc_encoder as astc
import numpy as np
import pytest

from quantloom.errors import InputError
from quantloom.formats import EXTRAS, decode_blocks, encode_blocks, find_format
from quantloom_sim.gguf.sample import sample_model
from quantloom_sim.golden.weights import split_weights

ONE = [0x00, 0x3C]
# The mode of a 4 x 4 ASTC block with a weight for each texel, by the base of its weights.
BLOCK_MODES = {3: 0b0_0_00_10_1_00_01, 5: 0b0_0_00_10_1_00_10}
BLACK_TO_WHITE = 0xFF00 << 17

each_extra = pytest.mark.parametrize("format", EXTRAS, ids=lambda format: format.name)


def astc_digits(base, sequences):
    """The first 15 digits of each bit sequence, as Arm's decoder reads them from a grey texture."""
    blocks = [
        # Weights fill a block from its top bit down.
        BLOCK_MODES[base] | BLACK_TO_WHITE | int(f"{sequence:0128b}"[::-1], 2)
        for sequence in sequences
    ]
    context = astc.ASTCContext(astc.ASTCConfig(astc.ASTCProfile.LDR, 4, 4))
    image = astc.ASTCImage(astc.ASTCType.U8, 4, 4 * len(blocks))
    data = b"".join(block.to_bytes(16, "little") for block in blocks)
    context.decompress(data, image, astc.ASTCSwizzle.from_str("RGBA"))
    grey = np.frombuffer(image.data, np.uint8).reshape(len(blocks), 16, 4)[:, :15, 0]
    return np.rint(grey / 255 * (base - 1))


@pytest.mark.parametrize(
    ("name", "base", "pack_bits", "bits_of_15", "bits_of_64"),
    [("BISE3", 3, 8, 24, 103), ("BISE5", 5, 7, 35, 150)],
)
def test_bise_is_what_an_astc_decoder_reads(name, base, pack_bits, bits_of_15, bits_of_64):
    format = find_format(name)
    blocks = np.random.default_rng(0).integers(0, 256, (1 << pack_bits, format.bytes), np.uint8)
    blocks[:, :2] = ONE
    blocks[:, 2] = np.arange(1 << pack_bits)  # Every pack there is.
    streams = [int.from_bytes(block[2:], "little") % (1 << bits_of_64) for block in blocks]
    parts = [
        stream >> bits_of_15 * n & (1 << bits_of_15) - 1 for stream in streams for n in range(5)
    ]

    expected = astc_digits(base, parts).reshape(len(blocks), -1)[:, :64] - base // 2
    assert np.array_equal(decode_blocks(format, blocks), expected)
    assert np.array_equal(split_weights(name, blocks)[0], expected)


@pytest.mark.parametrize(("name", "top"), [("BISE3", 1), ("BISE5", 2)])
def test_weights_on_the_levels_are_kept_exactly(name, top):
    weights = np.random.default_rng(1).integers(-top, top + 1, (500, 128)) * 0.375
    assert np.array_equal(
        decode_blocks(find_format(name), encode_blocks(find_format(name), weights)), weights
    )


@pytest.mark.parametrize(("name", "error"), [("BISE3", 0.47), ("BISE5", 0.31), ("PALETTE", 0.09)])
def test_real_weights_come_back_close(name, error):
    weights = sample_model().matrix("F32").data.view(np.float32)
    back = decode_blocks(find_format(name), encode_blocks(find_format(name), weights))
    assert np.linalg.norm(back - weights) < error * np.linalg.norm(weights)


@each_extra
@pytest.mark.parametrize("value", [0, -3, 1e-30])
def test_flat_blocks(format, value):
    back = decode_blocks(format, encode_blocks(format, np.full(64, value)))
    np.testing.assert_allclose(back, value, rtol=1e-3, atol=1e-20)


@each_extra
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.full(64, np.nan), "not finite"),
        (np.full(64, 1e12), "beyond FP16"),
        (np.ones(65), "65 weights is no multiple"),
    ],
)
def test_what_cannot_be_encoded_is_refused(format, weights, message):
    with pytest.raises(InputError, match=message):
        encode_blocks(format, weights)


def test_a_format_without_an_encoder_says_so():
    with pytest.raises(InputError, match="Q4_K has no encoder"):
        encode_blocks(find_format("Q4_K"), np.ones(256))
