"""Verilog, and all that ships with it."""

import lazy_loader

# `__init__.pyi` lists the names. A simulation needs few of them, so each is imported at first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
