"""Error rates of the paper's tables, on placebo reassignments of real trials in ../shared/data.

    python -m benchmarks.tables_study {familywise,balance,lasso} [REPLICATES]

Each replicate assigns the arms again as the trial did, so every true effect is zero unless one is
added.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesrct as rct

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
LEVEL = 0.05
REDRAWS = 999


def read(name):
    return pd.read_csv(DATA / f"{name}.csv")


def placebo(frame, rng, *, treatment, cluster=None, strata=None):
    """Shuffle the arms among the clusters or rows of each stratum."""
    unit = frame.index.to_series() if cluster is None else frame[cluster]
    units = frame.groupby(unit).first()
    blocks = np.zeros(len(units)) if strata is None else units[strata]
    arms = units[treatment].groupby(blocks).transform(lambda arms: rng.permutation(arms.to_numpy()))
    return frame.assign(**{treatment: unit.map(arms)})


def show(name, rates):
    rates = pd.DataFrame(rates)
    print(
        f"{name} ({len(rates)} replicates): "
        + ", ".join(f"{key} {rate:.3f}" for key, rate in rates.mean().items())
    )


def any_rejected(table):
    columns = ["p_randomisation", "p_romano_wolf", "q_value"]
    return {f"any {column}": (table[column] <= LEVEL).any() for column in columns}


def familywise(replicates, rng):
    """The share of tables with any false rejection at 5%."""
    pakistan = read("pakistan_graduation")
    outcomes = [
        "ctotal_pcmonth",
        "cfood_pcmonth",
        "cnonfood_pcmonth",
        "asset_index",
        "asset_prod_index",
    ]
    # The file is nearly complete, so each outcome loses a tenth of its rows here.
    for outcome in outcomes:
        pakistan[f"{outcome}_end"] = pakistan[f"{outcome}_end"].mask(
            rng.random(len(pakistan)) < 0.1
        )
    rates = []
    for seed in range(replicates):
        frame = placebo(pakistan, rng, treatment="treatment")
        formula = "{outcome}_end ~ treatment + {outcome}_bsl"
        rates.append(
            any_rejected(
                rct.effects_table(outcomes, formula, frame, treatment="treatment", **quick(seed))
            )
        )
    show("Pakistan, 5 correlated outcomes", rates)

    ghana = read("ghana")
    outcomes = ["profit_round5", "profit_round6", "profit_final"]
    design = {"treatment": "arm", "strata": "strata"}
    rates = []
    for seed in range(replicates):
        frame = placebo(ghana, rng, **design)
        frame["profit_round5"] += 300 * (frame["arm"] == "in-kind")
        table = rct.effects_table(
            outcomes, "arm + profit_lag", frame, control="none", **design, **quick(seed)
        )
        rates.append(any_rejected(table.drop(("profit_round5", "in-kind"))))
    show("Ghana, 3 outcomes by 2 arms in strata, with one real effect", rates)


def quick(seed):
    return {"redraws": REDRAWS, "seed": seed, "chains": 2}


def balance(replicates, rng):
    """The share of joint tests, and of single rows, that reject at 5%."""
    morocco = read("morocco")
    brazil = read("brazil_schools")
    pairs = {"treatment": "treat", "cluster": "village", "strata": "pair"}
    schools = {"treatment": "treatment", "cluster": "school"}
    few_pairs = morocco[morocco["pair"].isin(morocco["pair"].unique()[:12])]
    few_schools = brazil[brazil["school"].isin(brazil["school"].unique()[:30])]
    cases = {
        "Morocco, 81 pairs of villages, 16 covariates": (morocco, morocco.columns[4:], pairs),
        "Morocco, 12 pairs of villages, 16 covariates": (few_pairs, morocco.columns[4:], pairs),
        "Brazil, 30 schools, 13 covariates with missing values": (
            few_schools,
            brazil.columns[3:],
            schools,
        ),
    }
    for name, (trial, covariates, design) in cases.items():
        rates = []
        for seed in range(replicates):
            frame = placebo(trial, rng, **design)
            table = rct.balance(
                f"~ {' + '.join(covariates)}", frame, draws=REDRAWS, seed=seed, **design
            )
            rows = (table["p_value"].dropna() <= LEVEL).mean()
            rates.append({"joint": table.attrs["joint_p_value"] <= LEVEL, "rows": rows})
        show(name, rates)


def lasso(replicates, rng):
    """How often the posterior's 95% interval covers zero, and its width over that
    without covariates.
    """
    pakistan = read("pakistan_graduation")
    baseline = [name for name in pakistan if name.endswith("_bsl")]
    candidates = [
        *baseline,
        *(f"asinh({name})" for name in baseline),
        *(f"I({name}**2)" for name in baseline),
    ]
    morocco = read("morocco")
    people = {"treatment": "treatment"}
    pairs = {"treatment": "treat", "cluster": "village", "strata": "pair"}
    cases = {
        "Pakistan, 854 households": (pakistan, "asset_index_end", candidates, people),
        "Pakistan, 80 households": (
            pakistan[:80],
            "asset_index_end",
            candidates,
            people,
        ),
        "Morocco, 81 pairs of villages": (morocco, "loans", morocco.columns[4:], pairs),
    }
    for name, (trial, outcome, offered, design) in cases.items():
        rates = []
        for seed in range(replicates):
            frame = placebo(trial, rng, **design)
            plain = f"{outcome} ~ {design['treatment']}"
            formulas = {"lasso": f"{plain} + lasso({', '.join(offered)})", "plain": plain}
            table = rct.effects_table(list(formulas), formulas, frame, **design, **quick(seed))
            width = table["upper[default]"] - table["lower[default]"]
            covers = table.loc["lasso", "lower[default]"] < 0 < table.loc["lasso", "upper[default]"]
            rejects = table.loc["lasso", "p_randomisation"] <= LEVEL
            rates.append(
                {
                    "coverage": covers,
                    "width": width["lasso"] / width["plain"],
                    "test rejects": rejects,
                }
            )
        show(f"{name}, {len(offered)} candidates", rates)


if __name__ == "__main__":
    study = {"familywise": familywise, "balance": balance, "lasso": lasso}[sys.argv[1]]
    study(int(sys.argv[2]) if len(sys.argv) > 2 else 500, np.random.default_rng(0))
