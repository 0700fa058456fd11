"""The public Python names, with their signatures, and the page that lists them."""

import dataclasses
import enum
import importlib
import inspect
import re
import types
import typing
from pathlib import Path

import numpy.typing as npt
import pytest

from tests.interface.record import REQUIRED

MODULES = ("quantloom", "quantloom.formats.language", "quantloom_sim", "quantloom_sim.golden")
PUBLIC = {
    name: (module.__name__, getattr(module, name))
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}
PAGE = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")
MEMBERS = sorted(set(re.findall(r"`([A-Z]\w+)\.(\w+)`", PAGE)))
# Users never build these, and see only the members that the page names.
OPAQUE = {*re.findall(r"`(\w+)` \(opaque\)", PAGE), "Unit"}
# `write_vectors` passes this one, and the page says that it is private.
PRIVATE_PARAMETERS = {"write_bundle": "bench"}
# What `Engine.registers` holds, on its way to `EngineDriver`.
PASSED_ALONG = {"Register"}
# The other dataclasses are results. Users only read those, so a field may be added anywhere.
BUILT_BY_USERS = (
    r"\w+(Config|Job|Board)|Field|PackedMatrix|Platform|Sampling|Scale|Simulation|Style|Weight"
    "|WordMemory"
)


def spelled(annotation):
    """Spell a type the same on every Python and numpy, and without the module it lives in."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        array_like = set(typing.get_args(npt.ArrayLike) or [npt.ArrayLike])
        if array_like <= set(arguments):
            others = [spelled(each) for each in arguments if each not in array_like]
            return " | ".join(["ArrayLike", *others])
        return " | ".join(map(spelled, arguments))
    if isinstance(annotation, list):
        return f"[{', '.join(map(spelled, annotation))}]"
    if getattr(origin, "__name__", "") in ("ndarray", "NDArray"):
        return "NDArray"
    if origin is not None:
        return f"{spelled(origin)}[{', '.join(map(spelled, arguments))}]"
    names = {types.NoneType: "None", ...: "..."}
    return names.get(annotation) or getattr(annotation, "__name__", repr(annotation))


def default(value):
    if callable(value) or dataclasses.is_dataclass(value) or len(repr(value)) > 80:
        return "..."
    return repr(value)


def parameters(name, function):
    hidden = ("self", "cls", PRIVATE_PARAMETERS.get(name))
    return [
        each for each in inspect.signature(function).parameters.values() if each.name not in hidden
    ]


def arguments(name, function):
    """Their types are left out: one that takes more than before breaks nobody."""
    for position, each in enumerate(parameters(name, function), 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"    {each.name}: {each.kind.description}"
        else:
            place = "keyword" if each.kind is each.KEYWORD_ONLY else f"argument {position}"
            note = REQUIRED if each.default is each.empty else f", default {default(each.default)}"
            yield f"    {each.name}: {place}{note}"


def signature(name, function):
    waits = "awaitable " if inspect.iscoroutinefunction(function) else ""
    yield f"{name} -> {waits}{spelled(typing.get_type_hints(function)['return'])}"
    yield from arguments(name, function)


def class_definition(name, cls):
    yield f"{name}: class"
    for base in cls.__mro__[1:]:
        if base.__name__ in PUBLIC or base is ValueError:
            yield f"    {base.__name__}: base"
    if name in OPAQUE or issubclass(cls, Exception):
        return
    if issubclass(cls, enum.Enum):
        yield from (f"    {member.name} = {member.value}" for member in cls)
    elif dataclasses.is_dataclass(cls) and not re.fullmatch(BUILT_BY_USERS, name):
        hints = typing.get_type_hints(cls)
        for field in dataclasses.fields(cls):
            if not field.name.startswith("_"):
                yield f"    {field.name}: {spelled(hints[field.name])}"
    else:
        yield from arguments(name, cls.__init__)


def definition(name, value):
    if inspect.isfunction(value):
        yield from signature(name, value)
    elif inspect.isclass(value):
        yield from class_definition(name, value)
    elif isinstance(value, Path):
        yield f"{name}: path"
    else:
        yield f"{name}: one of"
        for each in typing.get_args(value) or value:
            yield f"    {getattr(each, '__name__', each)}"


def member(owner, name):
    cls, title = PUBLIC[owner][1], f"{owner}.{name}"
    value = getattr(cls, name, None)
    if isinstance(value, property):
        yield f"{title}: {spelled(typing.get_type_hints(value.fget)['return'])}"
    elif inspect.isroutine(value):
        yield from signature(title, value)
    elif name in cls.__annotations__:
        yield f"{title}: {spelled(typing.get_type_hints(cls)[name])}"
    else:
        assert name in cls.__init__.__code__.co_names, f"there is no {title}"
        yield title


def argument_types():
    """Of every public call, and of the classes that users build."""
    members = [(f"{o}.{n}", getattr(PUBLIC[o][1], n, None)) for o, n in MEMBERS if o in PUBLIC]
    for name, value in [*((name, value) for name, (_, value) in PUBLIC.items()), *members]:
        if inspect.isclass(value) and name not in OPAQUE and not issubclass(value, enum.Enum):
            value = value.__init__
        if inspect.isfunction(value) or inspect.ismethod(value):
            hints = typing.get_type_hints(value)
            yield from (spelled(hints[each.name]) for each in parameters(name, value))


def record_of(module):
    for name, (home, value) in sorted(PUBLIC.items()):
        if home == module:
            yield from definition(name, value)
            for owner, attribute in MEMBERS:
                yield from member(owner, attribute) if owner == name else ()


@pytest.mark.parametrize("module", MODULES)
def test_names_and_signatures(module, compare_with_record):
    compare_with_record(module, record_of(module))


def test_the_page_lists_every_name():
    assert [name for name in PUBLIC if f"`{name}`" not in PAGE] == []


def test_every_name_says_what_it_is():
    described = [value for _, value in PUBLIC.values() if hasattr(value, "__name__")]
    # A dataclass without a docstring gets its signature for one.
    bare = [
        each for each in described if (each.__doc__ or "(").removeprefix(each.__name__)[0] == "("
    ]
    assert bare == []


def test_no_signature_needs_a_private_class():
    ours = {
        name
        for _, value in PUBLIC.values()
        for name, each in vars(inspect.getmodule(value) or types).items()
        if inspect.isclass(each) and each.__module__.startswith("quantloom")
    }
    lines = [line for module in MODULES for line in record_of(module)]
    named = set(re.findall(r"\w+", " ".join([*lines, *argument_types()])))
    assert (named & ours) - set(PUBLIC) - PASSED_ALONG == set()
