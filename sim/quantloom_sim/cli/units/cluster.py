"""The unit `cluster`: coherent caches with line locks, and PicoRV32 cores unless `--cpu none`."""

from collections.abc import Mapping
from typing import Any

from quantloom.cluster import CPUS, Cluster, ClusterConfig, CpuCluster
from quantloom.errors import choose
from quantloom.lib.unit import Unit
from quantloom_sim.cli.options import Option
from quantloom_sim.cli.units import lock

OPTIONS = (
    *lock.CONFIG_OPTIONS,
    Option("--sets", "sets in each cache", type=int, metavar="N"),
    Option("--ways", "lines in each set", type=int, metavar="N"),
    Option("--reservations", "add load-reserved and store-conditional", action="store_true"),
    Option("--cpu", "picorv32 (default), or none for bare ports", metavar="CPU"),
)


def build(given: Mapping[str, Any]) -> Unit:
    settings = dict(given)
    cpu = choose("cpu", settings.pop("cpu", "picorv32"), CPUS)
    config = ClusterConfig(**settings)
    return Cluster(config) if cpu == "none" else CpuCluster(config)
