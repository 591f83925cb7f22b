"""Freeze the answers of seeded calls across the public API, to show that a refactoring changes
none.

    python -m benchmarks.frozen_answers write answers.json    # before
    python -m benchmarks.frozen_answers check answers.json    # after

A sampler's draws differ between processors, so the file is for one machine, and is not committed.
Numbers must agree to seven digits. Changes of wording are listed, and do not fail. The trials are
simulated, but for the bundled ones.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import bayesrct as rct
from tests.trials import firms, households, linked_trial

SAMPLING = {"seed": 1, "chains": 2, "draws": 100}
SKEWED = rct.ElicitedPrior(1, 0.5, 1, 2)
PRIORS = {"default": None, "skewed": SKEWED, "far": rct.Prior("Normal", mu=3, sigma=0.3)}
NEW_ROWS = pd.DataFrame({"x": [0.0, 1.0], "arm": "cash", "old": True, "price": [0.5, -1.0]})
NEW_SITES = NEW_ROWS[["price"]]

OF_ANY_FIT = {
    "summary": [],
    "effect": [],
    "prob_exceeds": [[0, 1]],
    "cost_benefit": [1, 2],
    "predictive_check": [],
}
OF_PRIORS = {"compare_priors": [PRIORS], "with_prior": [SKEWED]}
OF_UNITS = {
    "individual_effects": [0.5],
    "share_who_gain": [0.5],
    "with_log_likelihood": [],
    "with_predictive": [],
}
OF_SITES = {
    name: []
    for name in (
        *(
            "site_effects",
            "site_sd",
            "new_site",
            "own_estimates",
            "pooling",
            "compare_pooling",
            "pooled_ols",
        ),
        *("heterogeneity", "site_weights", "leave_one_site_out", "new_site_prior"),
    )
}
OF_SUBGROUPS = {"subgroups": ["old"], "subgroup_summary": ["old"]}
OF_RIDGES = {"ridge_coefficients": [], "ridge_path": [[0.1, 1.0]]}
OF_HETEROGENEITY = {
    name: [] for name in ("summary", "cate", "ate", "blp", "gates", "pooled_gates", "clan")
}


def ask(accessor, questions):
    return {name: getattr(accessor, name)(*arguments) for name, arguments in questions.items()}


def of_fit(formula, data, questions, *, call=rct.fit, **options):
    fit = call(formula, data, **SAMPLING, **options)
    return {"posterior": fit["posterior"].to_dataset(), **ask(fit.rct, OF_ANY_FIT | questions)}


def homes():
    frame = households(4, 40)
    return frame.assign(old=frame.wave == 0, y=frame.y.where(frame.index % 11 > 0))


def one_trial():
    two_camps = rct.ElicitedPrior([0.5, 0.5], [-1, 2], [0.3, 0.3], [0, 0])
    villages = homes().assign(village=lambda frame: frame.index // 5)
    return {
        "strata": of_fit("y ~ treat + x + (1|strata)", firms(), OF_PRIORS | OF_UNITS),
        "arms": of_fit("y ~ arm * x", firms(), OF_PRIORS, treatment="arm", control="none"),
        "clusters": of_fit(
            "y ~ treat * old + x", villages, OF_SUBGROUPS | OF_UNITS, cluster="village"
        ),
        "as written": of_fit(
            "y ~ treat + x", firms(), OF_PRIORS, strata="strata", likelihood="model"
        ),
        "two camps": of_fit("y ~ treat + x", firms(), {}, priors={"treat": two_camps}),
        "priors": rct.Model("y ~ treat + poly(x, 2) + arm", firms()).priors,
    }


def sites():
    cells = rct.datasets.microcredit_cells("profit")
    by_site = "mean ~ treat + (1 + treat | site)"
    ridge = "y ~ treat + treat:ridge(price) + (1 + treat | site)"
    return {
        "subgroups": of_fit(
            "y ~ treat * old + x + (treat | site)",
            homes(),
            OF_SITES | OF_SUBGROUPS,
            cluster="village",
        ),
        "ridge": of_fit(ridge, homes(), OF_RIDGES | {"new_sites": [NEW_SITES]}),
        "cells": of_fit(by_site, cells, OF_SITES | OF_PRIORS, n="n", sd="sd", likelihood="model"),
        "estimates": rct.site_estimates("y ~ treat + x", homes(), cluster="village"),
    }


def reviews():
    table = rct.site_estimates("y ~ treat", households(8, 40)).assign(
        price=np.linspace(0, 1, 8), old=[0, 1] * 4
    )
    joint = {"control_mean": "control_mean", "control_se": "control_se", "covariance": "covariance"}
    schools = rct.datasets.eight_schools()
    moderated = OF_SUBGROUPS | {"new_sites": [NEW_ROWS[["price", "old"]]]}
    return {
        "schools": of_fit(
            "estimate ~ 1 + (1|school)", schools, OF_SITES | OF_PRIORS, call=rct.meta
        ),
        "joint": of_fit("estimate ~ 1 + (1|site)", table, OF_SITES, call=rct.meta, **joint),
        "moderated": of_fit("estimate ~ price + old + (1|site)", table, moderated, call=rct.meta),
        "priors": rct.MetaModel("estimate ~ price + (1|site)", table, **joint).priors,
    }


def families():
    questions = {
        "bernoulli": {"risk_ratio": [], "odds_ratio": []} | OF_UNITS,
        "poisson": {"rate_ratio": []},
        "negativebinomial": {"rate_ratio": []},
        "hurdle_lognormal": {"margins": [], "quantile_effects": []},
    }
    answers = {
        family: of_fit("y ~ treat + x + (1|block)", linked_trial(family), asked, family=family)
        for family, asked in questions.items()
    }
    by_site = "y ~ treat + (1 + treat | site)"
    answers["sites"] = of_fit(
        by_site, linked_trial("poisson"), {"pooling": []}, family="poisson", likelihood="model"
    )
    return answers


def priors():
    trial, stones, _ = rct.datasets.simulate_colombia()
    elicited = rct.elicit(stones.query("outcome == 'products'"))
    quantiles = rct.ElicitedPrior.from_quantiles({0.05: 0, 0.5: 20, 0.95: 60})
    return {
        "trial": trial,
        "stones": {name: prior.quantiles() for name, prior in elicited.items()},
        "quantiles": quantiles.quantiles(),
        "robust": rct.robust(quantiles).quantiles(),
        "literature": rct.ElicitedPrior.from_literature(
            0.1, 0.03, slope=13, slope_se=4
        ).quantiles(),
        "realised": rct.check_realised(elicited, 1.0),
        "plan": rct.plan(quantiles, [100, 1000], outcome_sd=200, threshold=10),
        "index": rct.z_index(firms(), ["x", "y"]),
        "outcomes": rct.compare_outcomes(["y ~ treat", "x ~ treat"], firms(), PRIORS, **SAMPLING),
    }


def heterogeneity():
    forest = rct.causal_forest("y ~ x + arm", firms(400), n_trees=100, seed=1)
    generic = rct.generic_ml(
        "y ~ x + arm", firms(400), learners="elastic_net", n_splits=3, seed=1, n_jobs=1
    )
    return {
        "forest": ask(forest.hte, OF_HETEROGENEITY | {"importance": [], "predict": [NEW_ROWS]}),
        "generic": ask(generic.hte, OF_HETEROGENEITY),
    }


GROUPS = {
    group.__name__: group for group in (one_trial, sites, reviews, families, priors, heterogeneity)
}


def digests(name, answer):
    """Each array's shape with a few sums that any changed element moves, and each text."""
    if isinstance(answer, xr.DataTree):
        answer = {node.path: node.to_dataset() for node in answer.subtree if "draw" in node.dims}
    elif isinstance(answer, rct.ElicitedPrior):
        answer = answer.quantiles()
    if isinstance(answer, pd.DataFrame):
        yield f"{name}/labels", str([*answer.index, *answer.attrs.get("notes", [])])
    if isinstance(answer, xr.Dataset):
        answer = answer.variables
    if isinstance(answer, pd.Series | xr.DataArray | xr.Variable):
        yield name, digest(np.asarray(answer))
    elif hasattr(answer, "items"):
        for key, value in answer.items():
            yield from digests(f"{name}/{key}", value)
    else:
        yield name, str(answer)


def digest(values):
    if values.dtype.kind not in "biuf":
        return str(values.tolist())
    finite = np.nan_to_num(values.ravel().astype(float), posinf=1e9, neginf=-1e9)
    weights = np.random.default_rng(0).uniform(1, 2, finite.size)
    return [
        *values.shape,
        int(np.isnan(values * 1.0).sum()),
        weights @ finite,
        weights @ np.abs(finite),
    ]


def differences(frozen, found):
    """Print what changed, and count the numbers that did."""
    changed = 0
    for name, before in frozen.items():
        after = found.get(name)
        if isinstance(before, str):
            if after != before:
                print(f"reworded: {name}\n  {before}\n  {after}")
        elif (
            not isinstance(after, list)
            or len(after) != len(before)
            or not np.allclose(after, before, 1e-7, 1e-10)
        ):
            print(f"CHANGED: {name}: {before} to {after}")
            changed += 1
    return changed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["write", "check"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    arguments = parser.parse_args()

    warnings.simplefilter("ignore")
    found = {group: dict(digests(group, GROUPS[group]())) for group in arguments.only}
    if arguments.action == "write":
        arguments.file.write_text(json.dumps(found))
        return
    frozen = json.loads(arguments.file.read_text())
    changed = sum(differences(frozen[group], found[group]) for group in found)
    print(f"{changed} of {sum(len(frozen[group]) for group in found)} answers changed.")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
