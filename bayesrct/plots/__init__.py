"""Plots: results in, matplotlib axes out.

Each takes `ax=` and `labels=`. `__init__.pyi` lists them, to load lazily.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
