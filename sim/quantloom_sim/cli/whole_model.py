"""The part of `inspect` that is about the npu: whether a model runs whole, and at what cost."""

import argparse
from contextlib import suppress

from quantloom.engine import DEFAULT_LATENCY
from quantloom.errors import CheckFailed, InputError, choose, require_range
from quantloom.soc.boards import find_soc_board
from quantloom.soc.design import dram_of
from quantloom.soc.size import fitting_size
from quantloom_sim.cli import npu_options
from quantloom_sim.cli.model_options import megabytes
from quantloom_sim.cli.report import printable, table
from quantloom_sim.compiler.compile import MAX_CONTEXT, Program
from quantloom_sim.compiler.network import KEY_TYPES, read_network
from quantloom_sim.compiler.timing import USUAL_POSITION, predict_token
from quantloom_sim.device.simulated_device import MAX_LATENCY
from quantloom_sim.gguf.model import Model
from quantloom_sim.llama_cpp.generation import Platform
from quantloom_sim.run.boot_time import boot_seconds
from quantloom_sim.run.chat_section import fullest_program
from quantloom_sim.run.fitting import dram_timing, model_bytes
from quantloom_sim.run.prompt_section import DEFAULT_PROMPT, with_prompt
from quantloom_sim.text.chat_settings import chat_defaults

_LARGEST_READ = 1 << 30
"""Of a larger model only the header and the vectors are read, so that the answer is quick."""


def whole_model(args: argparse.Namespace, model: Model) -> tuple[dict[str, object], str]:
    """Return the data and the text. A bad flag is refused, and a bad model only reported."""
    platform = Platform(Platform.clock_mhz if args.clock is None else args.clock, args.bandwidth)
    latency = DEFAULT_LATENCY if args.latency is None else args.latency
    require_range("latency", latency, 1, MAX_LATENCY)
    require_range("the context", 1 if args.context is None else args.context, 1, MAX_CONTEXT)
    keys = args.keys and choose("type of keys", args.keys, KEY_TYPES)
    board = None if args.board is None else find_soc_board(args.board)
    dram = board and dram_of(board)
    if board and (args.bandwidth is not None or args.latency is not None):
        raise InputError("a board has its own memory; leave out --bandwidth and --latency")

    def add_prompt(program: Program, has_chat: bool) -> Program:
        with suppress(InputError):  # A model with no tokenizer can have none.
            return program if has_chat or not board else with_prompt(program, DEFAULT_PROMPT)
        return program

    where = f" on the {board.name}" if board else ""
    try:
        config = npu_options.npu_for(args, model)
        size = board and fitting_size(config, board)
        network = read_network(model, config, keys, model_bytes(model) <= _LARGEST_READ)
        # As `compile` makes it, since the chat takes memory too.
        chat, room = chat_defaults(model), dram.bytes if dram else None
        program, no_chat = fullest_program(network, chat, args.context, room, add_prompt)
    except (InputError, CheckFailed) as error:
        reason = str(error).removeprefix(f"cannot run {str(model.paths[0])!r}: ")
        return {"runs": False, "reason": reason}, printable(
            f"The npu cannot run it whole{where}: {reason}"
        )

    if board:
        board = npu_options.board_for(args, config)
        dram = dram_of(board)  # whose latency follows the clock
        platform = Platform(board.clock_mhz, board.clock_mhz * dram.peak_bytes / 1000)
    header, bus_gb_s = program.header, platform.clock_mhz * config.core.bus_bytes / 1000
    bandwidth = min(platform.bandwidth_gb_s or bus_gb_s, bus_gb_s)
    memory = dram_timing(config, dram) if dram else (latency, bus_gb_s / bandwidth, 0)
    batch = min(header.vectors, header.context)
    start = min(USUAL_POSITION, header.context - batch)
    prompt = predict_token(program, config, start, *memory, batch=batch, with_logits=False)
    prompt_rate = 1e6 * platform.clock_mhz * batch / prompt.cycles
    speeds, rows = [], []
    for position in sorted({min(USUAL_POSITION, header.context - 1), header.context - 1}):
        token = predict_token(program, config, position, *memory)
        rate = 1e6 * platform.clock_mhz / token.cycles
        speeds.append({"position": position, **vars(token), "tokens_per_s": rate})
        shown = f"{token.bus_share:.1%}", f"{token.tokens_per_s_per_gb_s:,.2f}", f"{rate:,.2f}"
        rows.append((position, token.cycles, *shown))
    sizes = {"model": header.model_bytes, "program": len(program.image), "work": header.work_bytes}
    data = {
        **{"runs": True, "reason": None, "context": header.context, "keys": program.network.keys},
        **{f"{name}_bytes": count for name, count in sizes.items()},
        "memory_bytes": sum(sizes.values()),
        **{"clock_mhz": platform.clock_mhz, "bandwidth_gb_s": bandwidth, "speeds": speeds},
        **{"vectors": header.vectors, "prompt_tokens_per_s": prompt_rate},
    }
    build = [f"Smallest npu: {npu_options.smallest_npu(program)}"]
    if board and size:
        data["fpga"] = {"device": size.fpga.name, **vars(size.used), "estimate": True}
        data["load_s"] = load_s = boot_seconds(program, board, has_chat=not no_chat)
        build = [
            f"It is ready {load_s:,.1f} s after power-on, with a usual card.",
            f"Its bitstream: {npu_options.soc_command(args)}",
            f"Of the FPGA, estimated: {size.describe(*size.shares)}",
        ]
    parts = ", ".join(f"{name} {megabytes(count)}" for name, count in sizes.items())
    usual_rate = speeds[0]["tokens_per_s"]
    lines = [
        printable(f"The npu runs it whole{where}, at an estimated {usual_rate:,.2f} tokens/s."),
        f"It reads a prompt at {prompt_rate:,.2f} tokens/s, with --vectors {header.vectors}.",
        *build,
        f"Memory for a context of {header.context:,}: {megabytes(sum(sizes.values()))} ({parts})",
        f"Whole tokens, estimated for {platform.clock_mhz:g} MHz, a bus of {bus_gb_s:g} GB/s"
        f" and a memory of {platform.bandwidth_gb_s or bus_gb_s:g} GB/s:\n",
        table(rows, ["position", "cycles", "of the bus", "for each GB/s of bus", "tokens/s"]),
    ]
    return data, "\n".join(lines)
