"""A benchmark of patch sampling strategies. These names are all that a plugin or a script needs."""

import lazy_loader

# `__init__.pyi` lists the names. Each is imported on first use, so that `--help` need not wait for NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
