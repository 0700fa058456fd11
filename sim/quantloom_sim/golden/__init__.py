"""numpy models of every unit. They share no code with the hardware."""

import lazy_loader

# `__init__.pyi` lists the names. Each is imported at its first use, since ml_dtypes is slow to.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
