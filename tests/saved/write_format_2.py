"""Write the files named in `RESULTS`, and their answers, with bayesrct 0.2.0 (commit ecd03f6). All
data is simulated.

From a checkout of that commit: `PYTHONPATH=. python path/to/write_format_2.py`. The files are
frozen, so this is a record of how they were made. The tests ask today's package the same
`questions`.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesrct as rct

FOLDER = Path(__file__).parent
SAMPLING = {"seed": 1, "chains": 2, "draws": 30}


def people():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"site": np.repeat(list("ABC"), 40), "treat": np.arange(120) % 2, "x": rng.normal(size=120)}
    )
    frame["block"] = np.arange(120) // 4
    frame["female"] = rng.integers(2, size=120)
    frame["took"] = frame.treat * (rng.random(120) < 0.7)
    frame["y"] = (
        frame.took * (1 + frame.female) + frame.x + rng.normal(size=120) + (frame.site == "B")
    )
    return frame


def write_forest():
    forest = rct.causal_forest(
        "y ~ x + female", people(), strata="site", n_trees=50, n_splits=4, seed=1
    )
    rct.save(forest, FOLDER / "format_2_forest.nc")
    asked = ("ate", "blp", "gates", "clan", "rate", "projection", "pooled_gates", "predict")
    answers = {name: getattr(forest.hte, name)().to_dataarray().values.tolist() for name in asked}
    (FOLDER / "format_2_forest.json").write_text(json.dumps(answers))


def trial():
    prior = rct.ElicitedPrior(w=[0.6, 0.4], mu=[0, 2], sigma=[1, 0.5])
    return rct.fit(
        "y ~ treat * female + x + (1|block)", people(), priors={"treat": prior}, **SAMPLING
    )


def sites():
    return rct.fit(
        "y ~ treat * female + ridge(x) + (1 + treat | site)", people(), takeup="took", **SAMPLING
    )


def bernoulli_sites():
    return rct.fit(
        "I(y > 1) ~ treat * female + x + (1 + treat | site)",
        people(),
        family="bernoulli",
        **SAMPLING,
    )


def hurdle():
    frame = people()
    return rct.fit(
        "y ~ treat + x", frame.assign(y=frame.y.clip(0)), family="hurdle_lognormal", **SAMPLING
    )


def ordinal():
    frame = people()
    return rct.fit(
        "y ~ treat + x", frame.assign(y=frame.y.clip(0, 3).round()), family="ordinal", **SAMPLING
    )


def wards():
    frame = people().assign(n=200, k=np.random.default_rng(2).integers(200, size=120))
    return rct.fit("p(k, n) ~ treat", frame, family="binomial", **SAMPLING)


def review():
    return rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), **SAMPLING)


RESULTS = {
    make.__name__: make for make in (trial, sites, bernoulli_sites, hurdle, ordinal, wards, review)
}


def questions(fit):
    """Answers that follow from the stored draws alone, by name."""
    posterior = fit["posterior"].to_dataset()
    found = {
        f"mean {name}": values.mean(["chain", "draw"])
        for name, values in posterior.data_vars.items()
    }
    found["effect"] = fit.rct.effect()
    found["summary"] = fit.rct.summary().loc[
        "effect", ["mean", "sd", "lower", "upper", "ols", "ols_se"]
    ]
    if "female" in fit.attrs["formula"]:
        found["subgroups"] = fit.rct.subgroups("female")["effect"].mean(["chain", "draw"])
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", rct.ConvergenceWarning)
    write_forest()
    for name, make in RESULTS.items():
        path = FOLDER / f"format_2_{name}.nc"
        rct.save(make(), path)
        answers = {
            key: np.ravel(answer).tolist() for key, answer in questions(rct.load(path)).items()
        }
        path.with_suffix(".json").write_text(json.dumps(answers) + "\n")
