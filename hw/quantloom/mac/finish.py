"""From a cell's exact sum to a result: saturation or rounding, then the output stage."""

from collections.abc import Callable

from amaranth import Cat, Mux, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import data

from quantloom.arith.addend import add_addend
from quantloom.arith.floats import FP32
from quantloom.arith.gate import look_up_gate
from quantloom.arith.multiply import ONE, multiply
from quantloom.arith.narrow import narrow
from quantloom.arith.rounder import round_sum
from quantloom.arith.term import EVENTS, RESULT, Flag, SumShape
from quantloom.lib.logic import Staged, Struct, gated, pack, resize
from quantloom.mac.cell import float_sum_shape, sums_layout
from quantloom.mac.config import MacConfig
from quantloom.mac.operands import Operands
from quantloom.mac.ports import selected, setting_fields

_INT32 = SumShape(low=0, high=FP32.bits)
_NAN_EVENTS = EVENTS.const({"positive_infinity": 1, "negative_infinity": 1}).as_value()


def settings_layout(config: MacConfig) -> data.StructLayout:
    """What a sum's last beat said about its result. `refused` makes that result invalid."""
    scales: dict[str, ShapeLike] = dict.fromkeys(config.scales, FP32.bits)
    return data.StructLayout({**setting_fields(config), **scales, "refused": 1})


class Finisher(Staged):
    """Takes a cell's `sums` and their `settings` every cycle, and gives a `RESULT`."""

    def __init__(self, config: MacConfig) -> None:
        takes = {"sums": sums_layout(config), "settings": settings_layout(config)}
        super().__init__(data.StructLayout(takes), RESULT)
        self._config = config
        self._settings: Struct = self.i.payload.settings
        self._sums: Struct = self.i.payload.sums
        p = self.p

        integer = self._saturate() if config.integer_modes else None
        real = None
        if config.float_modes or config.scales:
            rounded = self._round(integer)
            real = self._convert(self._activate(rounded))
            if config.float_modes and config.addend and (config.scales or config.tables):
                real = self._keep_subnormal(rounded, real)

        result = integer if real is None else real
        if integer is not None and (real is not None or "relu" in config.activations):
            p.stage("chosen")
            result = p.reg("result", self._choose(p.carry(integer), real))
        self.m.d.comb += [self.o.valid.eq(p.valid), self.o.payload.eq(result)]

    def _is(self, setting: str, *names: str) -> Value:
        """Whether the sum that feeds the newest stage has one of these for `setting`."""
        return selected(self._config, self.p.carry(self._settings), setting, *names)

    def _is_integer(self) -> Value:
        return self._is("mode", *self._config.integer_modes)

    def _saturate(self) -> Struct:
        """The integer sum as an INT32 result."""
        total = self._sums.integer
        value, negative = resize(total, FP32.bits), total[-1]
        self.p.stage("saturated")
        overflow = value[-1] != negative
        if len(total) > FP32.bits:
            value = Mux(overflow, Cat((~negative).replicate(FP32.bits - 1), negative), value)
        flags = _flags(overflow, self._settings.refused)
        return self.p.reg("result", pack(RESULT, value=value, flags=flags))

    def _round(self, integer: Struct | None) -> Struct:
        """The sum as an FP32 result. An integer one comes this way only for the output stage."""
        config, p = self._config, self.p
        floats = Operands(config).floats
        shapes = [float_sum_shape(config, floats)] if floats else []
        total = add_addend(self.m, p, shapes[0], self._sums) if floats and config.addend else None
        shapes = [total.shape] if total else shapes
        shapes += [_INT32] if integer is not None and config.scales else []
        shape = SumShape(min(each.low for each in shapes), max(each.high for each in shapes))

        p.stage("exact")
        value: ValueLike = 0
        events: ValueLike = 0
        if floats:
            real = total.exact if total else p.carry(self._sums).real
            value, events = real.value, real.events
        is_addend = total and p.reg("is_addend", total.is_addend & ~self._is_integer())
        if integer is None or not config.scales:
            result = round_sum(p, shape, self._exact(shape, value, events))
        else:
            is_integer, integer = self._is_integer(), p.carry(integer)
            value = Mux(is_integer, integer.value.as_signed().shift_left(-shape.low), value)
            saturated = p.reg("flags", gated(is_integer, integer.flags))
            rounded = round_sum(p, shape, self._exact(shape, value, gated(~is_integer, events)))
            p.stage("real")
            flags = rounded.flags | p.carry(saturated)
            result = p.reg("result", pack(RESULT, value=rounded.value, flags=flags))
        if is_addend is None:
            return result

        p.stage("passed")
        passes = p.carry(is_addend) & ~(result.flags & _flags(1, 1)).any()
        value = Mux(passes, p.carry(self._sums).addend, result.value)
        return p.reg("result", pack(RESULT, value=value, flags=result.flags))

    def _exact(self, shape: SumShape, value: ValueLike, events: ValueLike) -> Struct:
        events = gated(self.p.carry(self._settings).refused, _NAN_EVENTS) | Value.cast(events)
        return self.p.reg("sum", pack(shape.layout, value=value, events=events))

    def _scale(self, result: Struct, port: str, applies: Callable[[], Value]) -> Struct:
        self.p.stage(port)
        factor = self.p.reg("factor", Mux(applies(), self.p.carry(self._settings)[port], ONE))
        return self._times(port, self.p.reg("result", result), factor)

    def _times(self, name: str, result: Struct, factor: Value) -> Struct:
        """Multiply a result that feeds the next stage, and add the flags that the product earns."""
        p = self.p
        product = multiply(p, name, result.value, factor)
        p.stage(f"{name}_flagged")
        special, nan = _classify(product)
        flags = p.carry(result).flags | _flags(special & ~nan, nan)
        return p.reg("result", pack(RESULT, value=product, flags=flags))

    def _activate(self, result: Struct) -> Struct:
        config, p = self._config, self.p
        if "sum_scale" in config.scales:
            result = self._scale(result, "sum_scale", self._is_integer)
        if "relu" in config.activations:
            p.stage("relu")
            # NaN is positive here, so it passes.
            value = gated(~(self._is("activation", "relu") & result.value[-1]), result.value)
            result = p.reg("result", pack(RESULT, value=value, flags=result.flags))
        if config.tables:
            p.stage("table")
            selects = {name: p.reg(name, self._is("activation", name)) for name in config.tables}
            gate = look_up_gate(self.m, p, p.reg("x", result.value), selects)
            p.stage("gated")
            # A closed gate gives zero even for minus infinity.
            x = p.carry(result)
            value = gated(FP32.split(gate)[1].any(), x.value)
            result = p.reg("result", pack(RESULT, value=value, flags=x.flags))
            result = self._times("gated", result, p.reg("gate", gate))
        return result

    def _convert(self, result: Struct) -> Struct:
        config, p = self._config, self.p
        if not config.outputs:
            return result
        if "scale" in config.scales:
            result = self._scale(result, "scale", lambda: self._is("output", "int8"))
        p.stage("wide")
        to_int8 = p.reg("to_int8", self._is("output", "int8"))
        value, overflow = narrow(p, p.reg("value", result.value), to_int8)
        p.stage("converted")
        wide = p.carry(result)
        narrowed = pack(RESULT, value=value, flags=wide.flags | _flags(overflow, 0))
        return p.reg("result", _either(self._is("output", *config.outputs), narrowed, wide))

    def _keep_subnormal(self, rounded: Struct, result: Struct) -> Struct:
        """A sum that needs no multiplier passes them times one, which flushes a tiny addend."""
        config, p = self._config, self.p
        p.stage("kept")
        value = p.carry(rounded).value
        negative, exponent, _ = FP32.split(value)
        changed = self._is("activation", *config.tables) | self._is("output", *config.outputs)
        changed |= self._is("activation", "relu") & negative
        value = result.value | gated(~changed & ~exponent.any(), value)
        return p.reg("result", pack(RESULT, value=value, flags=result.flags))

    def _choose(self, integer: Struct, real: Struct | None) -> Struct:
        """An integer sum stays one unless a table or a conversion was asked for."""
        config = self._config
        value = gated(~(self._is("activation", "relu") & integer.value[-1]), integer.value)
        integer = pack(RESULT, value=value, flags=integer.flags)
        if real is None:
            return integer
        changed = self._is("activation", *config.tables) | self._is("output", *config.outputs)
        return _either(self._is_integer() & ~changed, integer, real)


def _either(condition: Value, if_true: Struct, if_false: Struct) -> Struct:
    return data.View(RESULT, Mux(condition, if_true, if_false))


def _flags(overflow: ValueLike, invalid: ValueLike) -> Value:
    return gated(overflow, Flag.OVERFLOW.value) | gated(invalid, Flag.INVALID.value)


def _classify(word: Value) -> tuple[Value, Value]:
    """Whether one of `multiply`'s results is not finite, and whether it is NaN."""
    _, exponent, fraction = FP32.split(word)
    return exponent.all(), exponent.all() & fraction[-1]
