"""One small result of each kind, from simulated data or the eight schools, and all that
a result can be asked.
"""

import numpy as np
import pandas as pd
import xarray as xr

import bayesrct as rct
from tests.trials import firms, households


def results():
    """By name, a call that makes the result."""
    sampling = {"seed": 1, "chains": 2, "draws": 50}
    sites = households(3, 40).assign(old=lambda d: d.wave == 0)
    units = firms(80).drop(columns="strata")
    return {
        "sites": lambda: rct.fit(
            "y ~ treat * old + ridge(x) + (treat | site)", sites, cluster="village", **sampling
        ),
        "trial": lambda: rct.fit("y ~ treat + np.exp(x) + arm + (1|strata)", firms(40), **sampling),
        "meta": lambda: rct.meta(
            "estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), **sampling
        ),
        "hurdle": lambda: rct.fit(
            "y ~ treat", units.assign(y=units.y.clip(0)), family="hurdle_lognormal", **sampling
        ),
        "forest": lambda: rct.causal_forest("y ~ np.exp(x) + arm", units, n_trees=50, seed=1),
        "generic": lambda: rct.generic_ml(
            "y ~ x + arm", units, learners="elastic_net", n_splits=2, seed=1, n_jobs=1
        ),
    }


def answers(result, skip=()):
    """Each accessor's answer as text, or its reason for not applying.

    Plots and the report are tested apart.
    """
    prior, rows = (
        rct.ElicitedPrior(1, 0.5, 1, 2),
        pd.DataFrame({"x": [0.0, 1.0], "arm": "cash", "old": True}),
    )
    arguments = {
        "with_prior": [prior],
        "compare_priors": [{"default": None, "skewed": prior}],
        "cost_benefit": [1, 2],
        "cost_effectiveness": ["x", "y"],
        "contrast": [1, 0],
        "outcome": ["y"],
        "individual_effects": [0.5],
        "share_who_gain": [0.5],
        "new_sites": [rows],
        "ridge_path": [[1.0]],
        "effect_curve": ["x"],
        "effect_curve_summary": ["x"],
        "subgroups": ["old"],
        "subgroup_summary": ["old"],
        "transport": [{"x": 0.1, "old": 0.5, "arm": "cash"}],
        "transport_summary": [{"x": 0.1, "old": 0.5, "arm": "cash"}],
        "predict": [rows],
        "trade_off": [result],
        "compare_gains": [result],
        "predictive_probability": [10_000],
    }
    accessor, found = (
        result.rct if "posterior" in (*result.children, result.name) else result.hte,
        {},
    )
    for name in dir(accessor):
        if not name.startswith(("_", "plot_", "report", *skip)):
            try:
                seed = {"seed": 1} if name == "posterior" else {}
                found[name] = _text(getattr(accessor, name)(*arguments.get(name, []), **seed))
            except rct.BayesRCTError as reason:
                found[name] = f"refused: {reason}"
    return found


def _text(answer):
    if isinstance(answer, xr.DataTree):
        return [_text(node.to_dataset()) for node in answer.subtree]
    if isinstance(answer, xr.Dataset):
        return {name: _text(values) for name, values in answer.data_vars.items()}
    if isinstance(answer, xr.DataArray):
        return np.array2string(answer.to_numpy().ravel(), precision=7, threshold=20)
    return repr(answer)
