"""Nonlinear models of repeated measurements, on PyMC.

The public names are listed in ``__init__.pyi`` and imported on first use, because importing PyMC
takes seconds.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
