"""Getting the outside tools ready before their first use."""

from quantloom.tools import simulators, yowasp


def install_tools(*, synthesis: bool = True) -> dict[str, str]:
    """Install and prepare what is missing; return each tool's place or release, by name."""
    tools = {
        "iverilog": str(simulators.icarus().program),
        "verilator": str(simulators.verilator().program),
    }
    yowasp.prepare_small_yosys()
    for tool in ("yosys", "nextpnr-ecp5") if synthesis else ():
        yowasp.prepare(tool)
        tools[tool] = f"YoWASP {yowasp.version(tool)}"
    return tools
