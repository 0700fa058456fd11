"""`quantloom synth`."""

import argparse
import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path

from quantloom.engine import Engine
from quantloom.errors import InputError
from quantloom.export import Style
from quantloom.flow import (
    DEFAULT_DEVICE,
    DEVICES,
    SubmoduleArea,
    SynthReport,
    estimate_gates,
    synthesize,
)
from quantloom.flow.cells import map_unit
from quantloom.flow.liberty import Library
from quantloom.lib.unit import Unit
from quantloom.soc import vivado
from quantloom.soc.bitstream import build_bitstream, build_soc
from quantloom.soc.boards import SOC_BOARDS, SocBoard, find_soc_board
from quantloom.soc.openxc7 import ROUTER
from quantloom.soc.protocol import Uart
from quantloom.tools.files import check_output_path
from quantloom_sim.cli.npu_options import npu_on
from quantloom_sim.cli.options import add_style_options, given_flags, style_from
from quantloom_sim.cli.report import Report, printable, table
from quantloom_sim.cli.units import add_unit_arguments, npu, unit_from, unit_options
from quantloom_sim.testvectors.real_jobs import mapped_energy

_RESOURCES = ["LUTs", "flip-flops", "DSPs", "block RAMs"]
_LEAST_SHARE = 0.02
"""Of the LUTs or flip-flops. A smaller submodule with no DSP or RAM is listed in JSON only."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_unit_arguments(parser)
    parser.add_argument("--device", help=f"{', '.join(DEVICES)} (default {DEFAULT_DEVICE})")
    parser.add_argument("--seed", type=int, help="of the placer, or a board's first (default 1)")
    parser.add_argument(
        "--clock", type=float, metavar="MHZ", help="fail if it routes slower; lower a board's clock"
    )
    parser.add_argument(
        "--no-route", action="store_true", default=None, help="give the area alone, sooner"
    )
    parser.add_argument(
        "--board",
        help="build this board's SoC, around the engine or, for UNIT soc, the npu: "
        f"{', '.join(SOC_BOARDS)}, or your own FILE.py",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT.bit", help="with --board (default BOARD.bit)"
    )
    add_style_options(parser)
    parser.add_argument(
        "--liberty",
        type=Path,
        action="append",
        metavar="FILE",
        help="with --target asic: map to these cells. It may be gzipped, and repeated",
    )
    parser.add_argument(
        "--dont-use",
        action="append",
        metavar="PATTERN",
        help="with --liberty: leave out the cells with such names, as in '*_1'. It may be repeated",
    )


def run(args: argparse.Namespace) -> Report:
    seed = 1 if args.seed is None else args.seed
    if args.liberty is not None and style_from(args).target != "asic":
        raise InputError("an FPGA has its own cells; leave out --liberty, or give --target asic")
    if style_from(args).dsp != Style.dsp:
        raise InputError("a device or a board has its own DSPs; leave out --dsp")
    if args.liberty is None:
        _refuse(args, ["dont_use"], "only --liberty has cells to choose from")
    if args.unit.strip().lower() == "soc":
        return _soc(args, seed)
    unit, style = unit_from(args), style_from(args)
    if style.target == "asic":
        flags = ("device", "seed", "clock", "no_route", "board", "output")
        _refuse(args, flags, "--target asic places and routes nothing")
        if args.liberty is None:
            return _gates(unit, style)
        return _cells(unit, Library(args.liberty, args.dont_use or ()), style)
    if args.board is not None:
        return _board(args, unit, style, seed)
    _refuse(args, ["output"], "only --board makes a bitstream")
    device = DEFAULT_DEVICE if args.device is None else args.device
    result = synthesize(
        unit,
        device=device,
        route=not args.no_route,
        seed=seed,
        reset=style.reset,
        clock_mhz=args.clock,
    )
    return Report(dataclasses.asdict(result), _text(result))


def _refuse(args: argparse.Namespace, names: Sequence[str], reason: str) -> None:
    if given := given_flags(args, names):
        raise InputError(f"{reason}; leave out {' and '.join(given)}")


def _gates(unit: Unit, style: Style) -> Report:
    estimate = estimate_gates(unit, style.reset, style.clock_gating)
    text = table([dataclasses.astuple(estimate)], ["gates", "flip-flops", "RAM bits", "ROM bits"])
    note = "An estimate in Yosys's generic gates, with no cell library and no timing."
    if style.clock_gating:
        note += "\nIt counts enables as multiplexers; --liberty makes gates of them."
    return Report({**dataclasses.asdict(estimate), "estimate": True}, f"{text}\n\n{note}")


def _cells(unit: Unit, library: Library, style: Style) -> Report:
    result = map_unit(unit, style, library)
    energy = mapped_energy(unit, style, library, result)
    area = result.area_um2
    figures = [result.library, round(area), result.gates, result.ffs, f"{result.fmax_mhz:.1f}"]
    large = [(name, round(x)) for name, x in result.submodules.items() if x >= _LEAST_SHARE * area]
    tables: dict[tuple[str, ...], Sequence[Sequence[object]]] = {
        ("library", "um2", "gates", "flip-flops", "MHz"): [figures],
        ("submodule", "um2"): large,
        ("memory, left out", "bits"): list(result.memories.items()),
        ("ns", "critical path"): [(f"{time:.2f}", name) for time, name in result.critical_path],
    }
    if style.clock_gating:
        gating = [result.clock_gates, result.ungated_ffs]
        tables["clock gates", "flip-flops clocked while idle"] = [gating]
    if energy:
        tables["simulated job", "cycles", "pJ a cycle", "pJ a weight"] = [
            [energy.job, energy.cycles, energy.pj_per_cycle, energy.pj_per_weight]
        ]
        tables["memory, in that job", "reads", "writes"] = [
            (name, each.reads, each.writes) for name, each in energy.memories.items()
        ]
        if energy.dram_bytes_read is not None:
            traffic = [energy.dram_bytes_read, energy.dram_bytes_written]
            tables["DRAM bytes read", "written"] = [traffic]
    parts = [table(rows, headers) for headers, rows in tables.items() if rows]
    note = "An estimate of the logic alone: no wires, clock tree, memories or glitches."
    note += "" if energy else "\nIt has no energy: the library has no tables, or this unit no job."
    text = "\n\n".join([*parts, f"{note}\nNetlist: {result.netlist}"])
    data = {**dataclasses.asdict(result), "energy": energy and dataclasses.asdict(energy)}
    return Report({**data, "estimate": True}, text)


def _board(args: argparse.Namespace, unit: Unit, style: Style, seed: int) -> Report:
    board = find_soc_board(args.board)
    if not isinstance(unit, Engine):
        raise InputError(
            f"--board builds an SoC around the engine, not around {unit.name}; "
            "for an npu, give the unit soc"
        )
    path = _bitstream_path(args, style, board.name)
    result = build_bitstream(unit.config, board, path, seed=seed, clock_mhz=args.clock)
    return _built(result, board)


def _soc(args: argparse.Namespace, seed: int) -> Report:
    if args.board is None:
        raise InputError(f"the soc needs --board: {', '.join(SOC_BOARDS)}, or your own FILE.py")
    board = find_soc_board(args.board)
    config = npu_on(board, unit_options(args, "soc", npu.OPTIONS))
    path = _bitstream_path(args, style_from(args), board.name)
    result = build_soc(config, board, path, seed=seed, clock_mhz=args.clock)
    return _built(result, board)


def _bitstream_path(args: argparse.Namespace, style: Style, board: str) -> Path:
    _refuse(args, ("device", "no_route"), "a board has its own FPGA")
    if style != Style():
        raise InputError("a board has its own reset; leave out --reset and --target")
    path: Path = args.output or Path(f"{board}.bit")
    check_output_path(path, *args.model or (), *args.format_file or ())
    return path


def _built(result: SynthReport, board: SocBoard) -> Report:
    flash = shlex.join([*board.flash_command, str(result.bitstream or _vivados_bitstream(result))])
    with_seed = f", with seed {result.seed}" if result.seed else ""
    met = f"It meets the board's {result.clock_mhz:g} MHz{with_seed}."
    steps = [
        f"LiteX's project: {result.project}" if result.project else "",
        *([met] if result.bitstream else _how_to_route(result)),
        f"To load it: {flash}",
        board.flash_note,
        f"A terminal takes {Uart.baud:,} baud, 8N1. If it stays empty, press a key.",
    ]
    lines = [_text(result), *map(printable, filter(None, steps))]
    return Report(dataclasses.asdict(result), "\n".join(lines))


def _how_to_route(result: SynthReport) -> list[str]:
    return [
        "That area is Yosys's. Nothing was routed, and there is no bitstream yet, since neither "
        f"Vivado nor openXC7 ({ROUTER}) is on PATH.",
        "Put one there and run this again, or run this in the project's folder, and see that "
        f"Vivado meets all timing constraints: {shlex.join([vivado.PROGRAM, *vivado.ARGUMENTS])}",
    ]


def _vivados_bitstream(result: SynthReport) -> Path:
    assert result.project
    return result.project / vivado.BITSTREAM


def _text(result: SynthReport) -> str:
    clock = None if result.fmax_mhz is None else f"{result.fmax_mhz:.1f}"
    figures = [result.device, result.luts, result.ffs, result.dsps, result.brams, clock]
    parts = [table([figures], ["device", *_RESOURCES, "routed MHz"])]
    areas = result.submodules  # the whole first; Vivado gives none
    if large := [dataclasses.astuple(each) for each in areas[1:] if _is_large(each, areas[0])]:
        parts.append(table(large, ["submodule, before packing", *_RESOURCES]))
    if result.critical_path:
        steps = [(f"{time:.2f}", name) for time, name in result.critical_path]
        parts.append(table(steps, ["ns", "critical path"]))
    return "\n\n".join([*parts, f"Log: {result.log}"])


def _is_large(part: SubmoduleArea, whole: SubmoduleArea) -> bool:
    share = max(part.luts / max(whole.luts, 1), part.ffs / whole.ffs)
    return share >= _LEAST_SHARE or part.dsps + part.brams > 0
