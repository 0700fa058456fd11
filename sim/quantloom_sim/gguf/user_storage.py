"""How a GGUF file holds tensors of users' formats: as I8 rows of bytes, listed in the metadata.

Files in the field depend on this layout. docs/model-files.md specifies it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from quantloom.errors import InputError
from quantloom_sim.gguf.fields import Field
from quantloom_sim.gguf.header import MAX_TENSORS

CARRIER_TYPE = "I8"
STORAGE_VERSION = 1

KEY_PREFIX = "quantloom.storage."
_VERSION = KEY_PREFIX + "version"
_TENSORS = KEY_PREFIX + "tensors"
_FORMATS = KEY_PREFIX + "formats"
_FORMAT_VERSIONS = KEY_PREFIX + "format_versions"
_COLUMNS = KEY_PREFIX + "columns"

_Item = TypeVar("_Item", int, str)


@dataclass(frozen=True)
class StoredAs:
    """What the bytes of an I8 tensor are: rows of `columns` weights in a version of a format."""

    format: str
    version: int
    columns: int


def storage_fields(stored: Mapping[str, StoredAs]) -> dict[str, Field]:
    """Return the metadata for the tensors named in `stored`; a file with none gets none."""
    if not stored:
        return {}
    return {
        _VERSION: Field.of(STORAGE_VERSION),
        _TENSORS: Field.of(list(stored)),
        _FORMATS: Field.of([each.format for each in stored.values()]),
        _FORMAT_VERSIONS: Field.of([each.version for each in stored.values()]),
        _COLUMNS: Field.of([each.columns for each in stored.values()]),
    }


def read_storage(metadata: Mapping[str, Field]) -> dict[str, StoredAs]:
    """Return, by tensor name, what the metadata says of tensors in users' formats."""
    if not any(key.startswith(KEY_PREFIX) for key in metadata):
        return {}
    version = metadata[_VERSION].whole_number() if _VERSION in metadata else None
    if version != STORAGE_VERSION:
        raise InputError(
            f"{_VERSION} is {'missing' if version is None else version},"
            f" and this quantloom reads version {STORAGE_VERSION}"
        )
    tensors = _items(metadata, _TENSORS, str)
    formats = _items(metadata, _FORMATS, str)
    versions = _items(metadata, _FORMAT_VERSIONS, int)
    columns = _items(metadata, _COLUMNS, int)
    if not len(set(tensors)) == len(tensors) == len(formats) == len(versions) == len(columns):
        raise InputError(f"the {KEY_PREFIX}* arrays must have one item for each tensor")
    return dict(zip(tensors, map(StoredAs, formats, versions, columns), strict=True))


def _items(metadata: Mapping[str, Field], key: str, kind: type[_Item]) -> list[_Item]:
    field = metadata.get(key)
    value = field.flat_array(MAX_TENSORS) if field else None
    if value is not None:
        items = [item for item in value if isinstance(item, kind)]
        if len(items) == len(value):
            return items
    raise InputError(f"{key} must be an array of {'strings' if kind is str else 'integers'}")
