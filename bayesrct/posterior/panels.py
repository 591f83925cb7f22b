"""Keep a posterior small enough for ArviZ's plots, which draw a panel for every element
of every variable.
"""

import xarray as xr

# ArviZ's own limit, its "plot.max_subplots".
MOST_PANELS = 40
_REPORTED = ("site_effect", "site_control_mean")


def within_panels(tree: xr.DataTree) -> xr.DataTree:
    """Make the largest variables coordinates until the rest fit.

    They are read by name as ever; ArviZ skips them.
    """
    posterior = tree["posterior"].to_dataset()
    draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    panels = {str(name): posterior.variables[name].size // draws for name in posterior.data_vars}
    total = sum(panels.values())
    hidden = []

    def place(name: str) -> tuple[bool, bool, bool, int]:
        """One that can't fit goes first, then groups' effects, and what the fit reports
        of its sites last.
        """
        return panels[name] < MOST_PANELS, "group_" not in name, name in _REPORTED, -panels[name]

    for name in sorted(panels, key=place):
        if total > MOST_PANELS and panels[name] > 1 and name != "effect":
            hidden.append(name)
            total -= panels[name]
    if hidden:
        tree["posterior"] = posterior.set_coords(hidden)
    return tree
