"""The fields that each unit's page gives an Amaranth user are the real ones, indexed as it says."""

import re
from dataclasses import replace

import pytest
from amaranth.lib import data

from quantloom import (
    BlockDecoder,
    Cluster,
    ClusterConfig,
    Core,
    CoreConfig,
    DecoderConfig,
    LineLock,
    LockConfig,
    MacArray,
    MacConfig,
    WishboneLock,
    find_block_formats,
)

Q4 = find_block_formats("Q4_0")
DENSE = MacConfig(
    ("fp16", "int8"),
    rows=3,
    cols=2,
    lanes=4,
    addend=True,
    activations=("gelu",),
    outputs=("int8",),
)
# A page's unit, configurations that have every field between them, and each index's length. A field
# is taken from the first configuration that has it. The lengths differ, so a swap of two shows.
UNITS = {
    "mac": (
        MacArray,
        [DENSE, replace(DENSE, sparse=True)],
        {"row": 3, "column": 2, "lane": 4, "rounder": 1},
    ),
    "decoder": (BlockDecoder, [DecoderConfig(Q4, lanes=32)], {"byte": 8, "group": 2, "weight": 16}),
    "engine": (Core, [CoreConfig(Q4, vectors=2)], {"byte": 8, "vector": 2}),
    "lock": (LineLock, [LockConfig()], {}),
    "wishbone-lock": (WishboneLock, [LockConfig(cores=3)], {"core": 3}),
    "cluster": (Cluster, [ClusterConfig(cores=3)], {"core": 3}),
}


def fields_of_shape(path, shape):
    if isinstance(shape, data.ArrayLayout):
        yield from fields_of_shape(f"{path}[{shape.length}]", shape.elem_shape)
    elif isinstance(shape, data.StructLayout):
        for name, field in shape:
            yield from fields_of_shape(f"{path}.{name}", field.shape)
    else:
        yield path


def fields_of(signature, prefix=""):
    """Yield paths with lengths for indices, as `i.payload.a[3][4]`, but no stream handshake."""
    members = signature.members
    for name in ["payload"] if "payload" in members else members:
        member = members[name]
        path = prefix + name + "".join(f"[{length}]" for length in member.dimensions)
        if member.is_port:
            yield from fields_of_shape(path, member.shape)
        else:
            yield from fields_of(member.signature, f"{path}.")


def spans(cell):
    return re.findall(r"`(.+?)`", cell)


@pytest.mark.parametrize("name", UNITS)
def test_documented_fields_are_the_units(name, manual):
    unit, configs, lengths = UNITS[name]
    real = {}
    for config in configs:
        for path in fields_of(unit(config).signature):
            real.setdefault(re.sub(r"\[\d+\]", "", path), path)

    heading = f"`{unit.__name__}`"
    documented = {
        re.sub(r"(?<=\[)\w+", lambda index: str(lengths[index[0]]), prefix + field)
        for row in manual[name].table(heading)
        for prefix in [f"{member}." for member in spans(row[heading])] or [""]
        for field in spans(row["Fields"])
    }
    assert documented == set(real.values())
