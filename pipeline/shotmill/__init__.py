"""Belief-propagation decoding experiments for quantum error correction.

The public names are listed in `__init__.pyi`, and each is imported on first use.
"""

import lazy_loader

from shotmill.caches import redirect_unwritable_caches

redirect_unwritable_caches()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
