"""`endpoint=` and `dropout=`: beside rbmi on the antidepressant trial, and beside a mixed model on
simulated trials.

Run as `python -m benchmarks.dropout_study PATH/antidepressant.csv`.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import special, stats

import bayesrct as rct

# From CAMIS's page on rbmi, with 5,000 imputations.
RBMI = {
    "at_random": (-2.830, 1.123),
    "copy_increments": (-2.479, 1.112),
    "copy_reference": (-2.394, 1.112),
    "jump_to_reference": (-2.148, 1.135),
}
# People in each arm, visits, and how much faster the treated arm's outcomes forget their past.
DESIGNS = [(20, 4, 0.0), (30, 4, 0.0), (30, 8, 0.0), (50, 4, 0.0), (50, 4, 0.4), (400, 4, 0.4)]


def beside_rbmi(path):
    data = pd.read_csv(path)
    options = {
        "treatment": "therapy",
        "control": "PLACEBO",
        "unit": "patient",
        "time": "visit",
        "endpoint": 7,
    }
    rows = {}
    for dropout, (estimate, se) in RBMI.items():
        seconds = []
        for _ in range(6):
            start = time.process_time()
            effect = rct.fit(
                "change ~ therapy + basval + gender", data, dropout=dropout, seed=1, **options
            ).rct.effect()
            seconds.append(time.process_time() - start)
        rows[dropout] = {
            "mean": effect.mean().item(),
            "sd": effect.std().item(),
            "rbmi": estimate,
            "rbmi se": se,
        }
        rows[dropout] |= {"first seconds": seconds[0], "seconds": np.median(seconds[1:])}
    return pd.DataFrame(rows).T


def simulate(people, visits, forgets, rng):
    """Outcomes as (person, visit), whose effect grows to 0.5.

    About 30% leave, mostly after a poor outcome.
    """
    treat = np.resize([0, 1], 2 * people)
    base = rng.normal(size=len(treat))
    memory = 0.8 - forgets * treat
    noise = rng.normal(size=len(treat))
    stays = np.ones(len(treat), dtype=bool)
    y = np.empty((len(treat), visits))
    for visit in range(visits):
        y[:, visit] = np.where(
            stays, 0.6 * base + 0.5 * treat * (visit + 1) / visits + noise, np.nan
        )
        stays &= rng.random(len(treat)) > special.expit(special.logit(0.26 / (visits - 1)) - noise)
        noise = memory * noise + np.sqrt(1 - memory**2) * rng.normal(size=len(treat))
    return treat, base, y


def mixed_model(treat, base, y):
    """The last visit's effect and interval, with each visit's own coefficients and an unstructured
    covariance.

    Dropout is monotone, so the likelihood is that of each visit's regression on the earlier ones.
    """
    x = np.column_stack([np.ones(len(treat)), treat, base])
    visits = y.shape[1]
    seen = ~np.isnan(y)
    innovations = np.eye(visits)
    variances = np.empty(visits)
    for visit in range(visits):
        columns = np.hstack([x, y[:, :visit]])[seen[:, visit]]
        slopes, squares, *_ = np.linalg.lstsq(columns, y[seen[:, visit], visit])
        innovations[visit, :visit] = -slopes[3:]
        variances[visit] = squares[0] / (len(columns) - columns.shape[1])
    whiten = innovations / np.sqrt(variances)[:, None]
    columns = np.einsum("vw,ik->ivwk", whiten, x).reshape(*y.shape, -1)[seen]
    covariance = np.linalg.inv(columns.T @ columns)
    estimate = (covariance @ columns.T @ (np.nan_to_num(y) @ whiten.T)[seen])[-2]
    return estimate, stats.t.ppf(0.975, seen[:, -1].sum() - 3) * np.sqrt(covariance[-2, -2])


def by_design(treat, base, y):
    """The centre and half-width of the posterior's interval under the default prior."""
    person, visit = np.indices(y.shape).reshape(2, -1)
    data = pd.DataFrame(
        {
            "person": person,
            "visit": visit,
            "treat": treat[person],
            "base": base[person],
            "y": y.ravel(),
        }
    )
    design = rct.Model(
        "y ~ treat + base", data, unit="person", time="visit", endpoint=visit[-1]
    )._model.spec.design
    return design.value[0], stats.t.ppf(0.975, design.df[0]) * design.se[0]


def beside_mixed_model(trials, seed):
    rows = {}
    for design in DESIGNS:
        rng = np.random.default_rng([seed, *design[:2]])
        simulated = [simulate(*design, rng) for _ in range(trials)]
        rows[design] = {}
        for name, method in {"": by_design, "mixed ": mixed_model}.items():
            estimate, margin = np.transpose([method(*one) for one in simulated])
            error = estimate - 0.5
            figures = {
                "bias": error.mean(),
                "rmse": np.sqrt(np.mean(error**2)),
                "width": 2 * margin.mean(),
            }
            figures["covers"] = np.mean(np.abs(error) <= margin)
            rows[design] |= {name + key: value for key, value in figures.items()}
    return pd.DataFrame(rows).T.rename_axis(["people", "visits", "forgets"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print(beside_rbmi(arguments.path).round(3).to_string(), flush=True)
    print(beside_mixed_model(arguments.trials, arguments.seed).round(3).to_string())
