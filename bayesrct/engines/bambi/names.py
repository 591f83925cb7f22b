"""Names for variables and columns that Bambi, PyMC, nutpie and xarray all keep as they are."""

# Bambi leaves a variable whose name ends so out of its draws and plots. It marks the sampler's own
# coordinates.
HIDDEN = "_offset"
# Bambi's dimension of the rows.
ROWS = "__obs__"
_PARAMETERS = (
    "mu",
    "p",
    "sigma",
    "alpha",
    "psi",
    "phi",
    "lossmu",
    "losssigma",
    "threshold",
    "hazard",
)
_RESERVED = ("Intercept", "chain", "draw", "common", "group_specific", ROWS, *_PARAMETERS)


def column_name(name: str) -> str:
    """Without the slash, which xarray reads as a path, and the bar, by which Bambi
    knows a group term.
    """
    return name.replace("/", "%2F").replace("|", "%7C")


def variable_name(name: str) -> str:
    """Without the slash, the double colon of PyMC's nested models, and the comma, at
    which nutpie splits dimensions.
    """
    return name.replace("/", "%2F").replace("::", "%3A:").replace(",", ";")


def term_name(name: str) -> str:
    """A variable's name that is safe on either side of a group term's bar."""
    return variable_name(column_name(name))


def is_ordinary(name: str) -> bool:
    """Whether a column can be a term under its own name."""
    return TermNames().add(name) == name


class TermNames:
    """Hands out names of terms that no other variable has."""

    def __init__(self) -> None:
        self._taken = set(_RESERVED)

    def add(self, name: str, prefix: str = "") -> str:
        """The name after its prefix, in backticks if need be."""
        name = term_name(name)
        while prefix + name in self._taken or name.endswith((HIDDEN, "_dim", "__")):
            name = f"`{name}`"
        self._taken.add(prefix + name)
        return prefix + name
