"""Formats that GGUF lacks. Each file here is written as a user's own format file is."""

from quantloom.formats.description import formats_in
from quantloom.formats.extras import bise, palette

EXTRAS = (*formats_in(vars(bise)), *formats_in(vars(palette)))
"""Usable by name, but built in only when asked for."""
