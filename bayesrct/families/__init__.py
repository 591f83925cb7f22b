"""The outcome's distribution: one `Family` in one file for each.

A new file here is found by its `name`.
"""

import functools
import importlib
import pkgutil

from bayesrct.core.errors import InputError, listing
from bayesrct.families.base import Family


@functools.cache
def all_families() -> dict[str, Family]:
    """Every family of this package, by name."""
    found = {}
    for entry in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{entry.name}")
        if hasattr(module, "FAMILY"):
            found[module.FAMILY.name] = module.FAMILY
    return found


def get_family(name: str) -> Family:
    """The family that `family=` names."""
    if not isinstance(name, str) or name not in all_families():
        raise InputError(f"family={name!r} is not one of {listing(all_families())}.")
    return all_families()[name]
