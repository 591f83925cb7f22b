"""`design_table`: a diagnosis as one table for a pre-analysis plan."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.keywords import checks_keywords
from bayesrct.core.table import Table
from bayesrct.decisions.diagnosed import MCSE, check_diagnosis

_RATE, _COUNT, _AMOUNT = "{:.1%}".format, "{:,.0f}".format, "{:,.3g}".format
_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "required_n": ("People needed", _COUNT),
    "required_n_any": ("People needed, for at least one effect", _COUNT),
    "smallest_effect": ("Smallest detectable effect", _AMOUNT),
    "smallest_effect_any": ("Smallest detectable effect, for at least one", _AMOUNT),
    "power": ("Power", _RATE),
    "power_any": ("Power for at least one effect", _RATE),
    "power_without_prior": ("Power without the priors", _RATE),
    "false_positive_rate": ("False positives", _RATE),
    "false_positive_rate_any": ("False positives on any effect", _RATE),
    "false_positive_rate_without_prior": ("False positives without the priors", _RATE),
    "false_positive_rate_by_control_mean": ("False positives if the control mean moves", _RATE),
    "prior_worth": ("People that the prior is worth", _COUNT),
    "control_prior_worth": ("Controls that the prior is worth", _COUNT),
    "certainty": ("Certainty needed", "{:.3%}".format),
    "expected_n": ("Expected people", _COUNT),
    "expected_net_benefit": ("Expected net benefit", _COUNT),
}


@checks_keywords
def design_table(diagnosis: xr.Dataset) -> Table:
    """A design's figures, with all that they assume as its notes, for a pre-analysis plan.

    Parameters
    ----------
    diagnosis : Dataset
        From `rct.diagnose_design`, or a selection from it such as ``diagnosis.sel(n=800)``.

    Returns
    -------
    Table
        Each figure and its Monte Carlo error, as text. Export it with `to_latex`, `to_html`,
        `to_markdown` or `to_excel`.

    Examples
    --------
    >>> design = rct.diagnose_design("y ~ treat", n=128, effect=0.5, trials=400, seed=1)
    >>> rct.design_table(design).index.tolist()
    ['Power', 'False positives']
    """
    check_diagnosis(diagnosis)
    if "look" not in diagnosis.dims:
        diagnosis = diagnosis.drop_vars("expected_n", errors="ignore")
    rows = dict(row for name in _FIGURES if name in diagnosis for row in _rows(diagnosis, name))
    table = Table(list(rows.values()), list(rows), ["Value", "Monte Carlo error"])
    stated = {name: one.item() for name, one in diagnosis.coords.items() if not one.dims}
    table.attrs["notes"] = [_sentence(*pair) for pair in (stated | diagnosis.attrs).items()]
    return table


def _rows(diagnosis: xr.Dataset, name: str) -> Iterator[tuple[str, list[str]]]:
    title, text = _FIGURES[name]
    values = diagnosis[name]
    errors = diagnosis.get(name + MCSE, values * np.nan)
    for at in np.ndindex(values.shape):
        where = [_place(str(dim), values[at][dim].item()) for dim in values.dims]
        figures = [values[at].item(), errors[at].item()]
        yield ", ".join([title, *where]), ["" if np.isnan(one) else text(one) for one in figures]


def _place(dim: str, label: Any) -> str:
    if dim == "look":
        return f"at {100 * label:.3g}% of the people"
    if dim == "n":
        return f"{label:,} people"
    return f"{dim.replace('_', ' ')} {f'{label:g}' if isinstance(label, float) else label}"


def _sentence(key: Any, value: Any) -> str:
    if key == "notes":
        return str(value)
    title = {"n": "People", "trials": "Rehearsals", "target": "Power sought"}.get(key, key)
    return f"{title.capitalize()}: {value}."
