"""The speed of binary, count and hurdle fits of real trials, beside Bambi with nutpie.

    python benchmarks/family_speed.py [FIT ...] [--bambi-draws 1000] [--only bayesrct]
        [--as-written] [--data FOLDER]

For each fit, each side runs in a new process with empty caches of compiled code, as on a new
machine, and fits twice. The *first* time runs from before the imports to the result; the *repeat*
is the second call alone. For bayesrct that is all of `rct.fit`, with its estimands and convergence
checks. For Bambi it is `Model` and `Model.fit`.

Both sides draw 4 x 1,000. Each side's ESS is the smallest bulk ESS of its coefficients, SDs and
(for bayesrct) effects, without those of single groups. Bambi has its default priors, and the same
terms in each part of a hurdle. `--bambi-draws` shortens its long runs: its warm-up is cut in
proportion, and its ESS per second is from those fewer draws, which the output says. Compiling is
then a larger share of its time, which flatters the ratio.

The data are not part of the package. Their sources are in docs/reference/datasets.md.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

FULL_RUN = 1000


class Fit(NamedTuple):
    """A trial's file, and a model of the outcome `y`.

    `groups` is for Bambi, and `design` says the same to bayesrct.
    """

    file: str
    family: str
    outcome: str
    treatment: str
    covariates: list[str] | slice
    groups: str = ""
    design: dict | None = None


FITS = {
    "ghana": Fit(
        "ghana",
        "hurdle_lognormal",
        "profit_final",
        "treat",
        ["lag"],
        "(1|strata)",
        {"strata": "strata"},
    ),
    "morocco": Fit(
        "morocco",
        "bernoulli",
        "loans > 0",
        "treat",
        slice(4, None),
        "(1|pair) + (1|village)",
        {"strata": "pair", "cluster": "village"},
    ),
    "brazil": Fit(
        "brazil_schools",
        "bernoulli",
        "outcome_test_score > outcome_test_score.median()",
        "treatment",
        slice(3, None),
        "(1|school)",
        {"cluster": "school"},
    ),
    "jtpa": Fit(
        "jtpa",
        "hurdle_lognormal",
        "earnings",
        "assignmt",
        ["sex", "age", "married", "hsorged", "black", "hispanic", "wkless13"],
        "(1|site)",
        {"strata": "site"},
    ),
    "bogota": Fit(
        "bogota_vendors",
        "negativebinomial",
        "dayscorab",
        "b_treat",
        ["b_dayscorab", "miss_b_dayscorab", "round2", "round3"],
        "(1|b_pair) + (1|b_block)",
        {"strata": "b_pair", "cluster": "b_block"},
    ),
}


def read(fit, folder):
    """The rows with an outcome, and the formula's right side.

    Both sides get the same filled, scaled covariates.
    """
    import numpy as np
    import pandas as pd

    data = pd.read_csv(Path(folder) / f"{fit.file}.csv").rename(
        columns=lambda name: name.replace(".", "_")
    )
    if "profit_lag" in data:
        data["lag"] = np.log1p(data["profit_lag"])
    names = (
        list(data.columns[fit.covariates]) if isinstance(fit.covariates, slice) else fit.covariates
    )
    data = data.dropna(subset=[fit.outcome.split()[0], fit.treatment])
    data = data.assign(y=data.eval(fit.outcome) * 1.0, treat=data[fit.treatment])
    covariates = data[names].fillna(data[names].mean())
    covariates = covariates.loc[:, covariates.std() > 0].T.drop_duplicates().T
    data[covariates.columns] = (covariates - covariates.mean()) / covariates.std()
    return data, " + ".join(["treat", *covariates.columns, fit.groups])


def fit_bayesrct(fit, data, terms, seed, options):
    import bayesrct as rct

    likelihood = "model" if options.as_written else "design"
    return rct.fit(
        f"y ~ {terms}", data, family=fit.family, seed=seed, likelihood=likelihood, **fit.design
    )


def fit_bambi(fit, data, terms, seed, options):
    import bambi as bmb

    # As in bayesrct, sigma differs by arm, and a hurdle's zeros have a regression of their own.
    more = {
        "negativebinomial": ["alpha ~ treat"],
        "hurdle_lognormal": ["sigma ~ treat", f"psi ~ {terms}"],
    }
    model = bmb.Model(
        bmb.Formula(f"y ~ {terms}", *more.get(fit.family, [])), data, family=fit.family
    )
    draws = options.bambi_draws
    return model.fit(
        draws=draws,
        tune=draws,
        chains=4,
        inference_method="nutpie",
        random_seed=seed,
        progressbar=False,
    )


def diagnostics(result):
    """The smallest bulk ESS, the largest R-hat and the divergences, by the same rule
    for both sides.
    """
    import arviz_stats
    import numpy as np

    ess = []
    r_hat = []
    for group in {"posterior", "site_model"} & set(result.children):
        for name, variable in result[group].to_dataset().reset_coords().data_vars.items():
            of_groups = any(
                "group_" in dim or dim.endswith("__factor_dim") for dim in (name, *variable.dims)
            )
            if not of_groups and variable.dims[:2] == ("chain", "draw"):
                elements = variable.to_numpy().reshape(*variable.shape[:2], -1).transpose(2, 0, 1)
                ess += [arviz_stats.ess(draws) for draws in elements if np.ptp(draws)]
                r_hat += [arviz_stats.rhat(draws) for draws in elements if np.ptp(draws)]
    divergences = result.attrs.get("divergences", result["sample_stats"]["diverging"].sum())
    return {
        "ess": float(np.min(ess)),
        "r_hat": float(np.max(r_hat)),
        "divergences": int(divergences),
    }


def measure(side, name, options):
    """Fit twice in this process."""
    start = time.perf_counter()
    fit = FITS[name]
    run = fit_bayesrct if side == "bayesrct" else fit_bambi
    data, terms = read(fit, options.data)
    run(fit, data, terms, seed=1, options=options)
    middle = time.perf_counter()
    result = run(fit, data, terms, seed=2, options=options)
    return {"first": middle - start, "repeat": time.perf_counter() - middle} | diagnostics(result)


def measure_afresh(side, name):
    """`measure` in a new process that finds no compiled code."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {
            "PYTENSOR_FLAGS": f"base_compiledir={cache}",
            "NUMBA_CACHE_DIR": f"{cache}/numba",
        }
        command = [sys.executable, "-W", "ignore", __file__, *sys.argv[1:], "--measure", side, name]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    return json.loads(finished.stdout.splitlines()[-1])


def report(name, options):
    rates = {}
    for side in options.only:
        found = measure_afresh(side, name)
        rates[side] = found["ess"] / found["repeat"]
        shortened = side == "bambi" and options.bambi_draws != FULL_RUN
        print(
            f"{name}, {side}{f' (only 4 x {options.bambi_draws} draws)' if shortened else ''}: "
            f"first {found['first']:.1f} s, repeat {found['repeat']:.2f} s, smallest ESS "
            f"{found['ess']:,.0f}, {rates[side]:,.1f} a second; R-hat {found['r_hat']:.3f}, "
            f"{found['divergences']} divergences",
            flush=True,
        )
    if len(rates) == 2:
        print(
            f"{name}: {rates['bayesrct'] / rates['bambi']:.1f} times Bambi's ESS per second",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "fits", nargs="*", metavar="FIT", help=f"any of {', '.join(FITS)}; by default, all"
    )
    parser.add_argument(
        "--only", nargs=1, choices=["bayesrct", "bambi"], default=["bayesrct", "bambi"]
    )
    parser.add_argument(
        "--bambi-draws", type=int, default=FULL_RUN, help="Bambi's draws and warm-up for each chain"
    )
    parser.add_argument("--as-written", action="store_true", help="fit with likelihood='model'")
    parser.add_argument("--data", default=Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.fits) - set(FITS):
        parser.error(f"no such fit: {', '.join(unknown)}")
    if options.measure:
        print(json.dumps(measure(*options.measure, options)))
    else:
        for name in options.fits or FITS:
            report(name, options)
