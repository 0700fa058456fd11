# amaranth: UnusedElaboratable=no
import pytest

from quantloom.errors import InputError
from quantloom.export import ports_of, to_verilog
from quantloom.mac import MacArray, MacConfig


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modes": ()}, "needs a mode; choose from fp16"),
        ({"modes": ("fp16", "fp4")}, "unknown mode 'fp4'"),
        ({"rows": 0}, "rows must be a whole number from 1 to 256, not 0"),
        ({"lanes": 2.5}, "not 2.5"),
        ({"rows": 64, "cols": 64}, "rows x cols x lanes .* not 16384"),
        ({"rounders": 3}, "one of 1, 2, 4, not 3"),
        ({"sparse": True, "lanes": 3}, "even number of lanes, not 3"),
        ({"activations": ("tanh",)}, "choose from none, relu, gelu, silu"),
        ({"outputs": ("bf16",)}, "choose from wide, fp16, int8"),
    ],
)
def test_an_impossible_array_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        MacConfig(**options)


def test_order_and_letter_case_make_no_difference():
    one, other = MacConfig(["Ternary", "INT8", "int8"], 1, 1), MacConfig(("int8", "ternary"), 1, 1)
    assert to_verilog(MacArray(one)) == to_verilog(MacArray(other))


def test_one_array_can_be_exported_twice():
    array = MacArray(MacConfig(("ternary",), 1, 2, 1, activations=("silu",)))
    assert to_verilog(array, "one_").replace("one_", "two_") == to_verilog(array, "two_")


def test_ternary_alone_has_no_multiplier():
    assert " * " not in to_verilog(MacArray(MacConfig(("ternary",))))
    assert " * " in to_verilog(MacArray(MacConfig(("int8",))))


def test_a_feature_left_out_has_no_port(full):
    def inputs(config):
        ports = ports_of(MacArray(config))
        assert all(port.note for port in ports)
        return {p.name: p.width for p in ports if p.name.startswith("i_") and p.width > 1}

    assert inputs(MacConfig(("ternary",), 3, 2, 5)) == {"i_a": 3 * 5 * 8, "i_b": 2 * 5 * 2}
    assert inputs(MacConfig(("e4m3",), 1, 1, 2, sparse=True)) == {
        "i_a": 32,
        "i_b": 16,
        "i_position": 4,
    }
    assert inputs(full) == {
        **{"i_a": 32, "i_b": 64, "i_c": 64, "i_sum_scale": 64, "i_scale": 64},
        **{"i_mode": 3, "i_activation": 2, "i_output": 2},
    }


def test_codes_do_not_depend_on_what_else_was_generated():
    constants = MacArray(MacConfig(("ternary", "e5m2"), 1, 1, 1, outputs=("int8",))).constants()
    codes = {name: code for name, code in constants.items() if name.startswith(("MODE", "OUTPUT"))}
    assert codes == {"MODE_TERNARY": 2, "MODE_E5M2": 5, "OUTPUT_WIDE": 0, "OUTPUT_INT8": 2}
