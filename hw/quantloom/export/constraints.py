"""The constraint files that come with the package."""

from importlib import resources


def shipped_constraints(name: str) -> str:
    """Return the text of a file in `quantloom_constraints`."""
    return (resources.files("quantloom_constraints") / name).read_text(encoding="utf-8")
