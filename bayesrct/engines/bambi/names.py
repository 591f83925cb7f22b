"""Names for variables, dimensions and columns that Bambi, PyMC, nutpie and xarray all keep as they are."""

from collections.abc import Iterable

# Bambi leaves a variable whose name ends so out of its draws and plots. It marks the sampler's own coordinates.
HIDDEN = "_offset"
# Bambi's dimension of the rows.
ROWS = "__obs__"
_RESERVED = ("Intercept", "chain", "draw", "common", "group_specific", ROWS)


def column_name(name: str) -> str:
    """Without the slash, which xarray reads as a path in a tree."""
    return name.replace("/", "%2F")


def variable_name(name: str) -> str:
    """Also without the double colon, which PyMC reads as a model inside another."""
    return column_name(name).replace("::", "%3A:")


def term_name(name: str) -> str:
    """Also without the bar, by which Bambi knows a group term."""
    return variable_name(name).replace("|", "%7C")


def dimension_name(name: str) -> str:
    """Without the comma: nutpie joins a variable's dimensions with commas, and splits them again."""
    return name.replace(",", ";")


class TermNames:
    """Hands out names of terms that no other variable has."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {*taken, *_RESERVED}

    def add(self, name: str, prefix: str = "") -> str:
        """The name, in backticks if need be. Bambi will put `prefix` before it."""
        name = term_name(name)
        while prefix + name in self._taken or name.endswith((HIDDEN, "_dim", "__")):
            name = f"`{name}`"
        self._taken.add(prefix + name)
        return name
