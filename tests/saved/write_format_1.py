"""Write the files named in `RESULTS`, and their answers, with bayesrct 0.1.0 (commit 80957a2). All
data is simulated.

From a checkout of that commit: `PYTHONPATH=. python path/to/write_format_1.py`. The files are
frozen, so this is a record of how they were made. The tests ask today's package the same
`questions`.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import bayesrct as rct

FOLDER = Path(__file__).parent
SAMPLING = {"seed": 1, "chains": 2, "draws": 50}


def unequal_shares():
    rng = np.random.default_rng(1)
    strata = np.repeat(["north", "south", "east", "west"], 20)
    treated_per_stratum = np.repeat([4, 4, 14, 14], 20)
    frame = pd.DataFrame(
        {"strata": strata, "treat": (np.arange(80) % 20 < treated_per_stratum).astype(int)}
    )
    frame["female"] = rng.integers(2, size=80)
    frame["y"] = treated_per_stratum / 4 + frame.treat * (1 + frame.female) + rng.normal(size=80)
    prior = rct.ElicitedPrior(w=[0.6, 0.4], mu=[0, 2], sigma=[1, 0.5])
    return rct.fit("y ~ treat * female + (1|strata)", frame, priors={"treat": prior}, **SAMPLING)


def unequal_clusters():
    rng = np.random.default_rng(2)
    village = np.repeat(np.arange(18), np.tile([2, 3, 5, 9, 4, 12], 3))
    frame = pd.DataFrame(
        {"village": village, "arm": np.repeat(["none", "cash", "kind"], 6)[village]}
    )
    frame["age"] = rng.normal(40, 10, len(frame))
    frame["y"] = (
        (frame.arm == "cash")
        + frame.age / 10
        + rng.normal(size=18)[village]
        + rng.normal(size=len(frame))
    )
    frame.loc[::9, "age"] = np.nan
    frame.loc[[5, 50], "y"] = np.nan
    return rct.fit(
        "y ~ arm + age", frame, treatment="arm", control="none", cluster="village", **SAMPLING
    )


def joint_meta():
    rng = np.random.default_rng(3)
    reported = pd.DataFrame(
        {"study": list("ABCDE"), "estimate": rng.normal(2, 2, 5), "se": rng.uniform(1, 2, 5)}
    )
    reported["control_mean"] = rng.normal(10, 3, 5)
    reported["control_se"] = 0.6 * reported.se
    reported["covariance"] = -(reported.control_se**2)
    joint = {name: name for name in ("control_mean", "control_se", "covariance")}
    return rct.meta("estimate ~ 1 + (1|study)", reported, se="se", **joint, **SAMPLING)


def cells():
    rng = np.random.default_rng(4)
    frame = pd.DataFrame({"site": np.repeat(list("ABCD"), 2), "treat": np.tile([0, 1], 4)})
    frame["y"] = rng.normal(size=8) + frame.treat
    frame["n"] = rng.integers(30, 90, 8)
    frame["sd"] = rng.uniform(2, 4, 8)
    return rct.fit("y ~ treat + (treat|site)", frame, n="n", sd="sd", **SAMPLING)


def bernoulli():
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"treat": np.arange(100) % 2, "x": rng.normal(size=100)})
    frame["y"] = (frame.treat + frame.x + rng.logistic(size=100) > 0.5).astype(int)
    return rct.fit("y ~ treat + x", frame, family="bernoulli", **SAMPLING)


def dataset():
    return joint_meta().rct.pooling()


RESULTS = {
    make.__name__: make
    for make in (unequal_shares, unequal_clusters, joint_meta, cells, bernoulli, dataset)
}


def released_summary(fit):
    """The summary, without the rows for each level of a moderator, the sample or a hurdle's size,
    which 0.1.0 did not have.
    """
    summary = fit.rct.summary()
    return summary[~summary.index.str.match(r"effect\[.*=|sample effect|change in mean")]


def questions(result):
    """Answers that follow from what a file holds, with no further sampling, by name."""
    if isinstance(result, xr.Dataset):
        return dict(result.variables)
    summary = released_summary(result)
    effects = summary[summary.index.str.contains("effect")]
    found = {
        f"summary {name}": effects[name]
        for name in ("mean", "sd", "lower", "upper", "ols", "ols_se")
        if name in effects
    }
    found["effect"] = result.rct.effect()
    found["prob_exceeds"] = result.rct.prob_exceeds([0, 1])
    if "site" in result["posterior"].dims:
        found["site_effects"] = result.rct.site_effects().mean(["chain", "draw"])
        found["site_sd"] = result.rct.site_sd().mean(["chain", "draw"])
        found |= {
            f"pooling {name}": values for name, values in result.rct.pooling().variables.items()
        }
    if "female" in result.attrs["formula"]:
        subgroups = result.rct.subgroups("female").mean(["chain", "draw"])
        found |= {f"subgroups {name}": values for name, values in subgroups.variables.items()}
    return found


if __name__ == "__main__":
    assert rct.__version__ == "0.1.0"
    warnings.simplefilter("ignore", rct.ConvergenceWarning)
    for name, make in RESULTS.items():
        path = FOLDER / f"format_1_{name}.nc"
        rct.save(make(), path)
        answers = {
            key: np.ravel(answer).tolist() for key, answer in questions(rct.load(path)).items()
        }
        path.with_suffix(".json").write_text(json.dumps(answers) + "\n")
