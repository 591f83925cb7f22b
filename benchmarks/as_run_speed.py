"""Repeat fits of real trials with take-up, attrition, waves and factors, beside the nearest Bambi
model.

    python -m benchmarks.as_run_speed [--only bayesrct]

Each side fits each trial twice, with 4 x 1,000 draws, and the second fit is timed. Bambi, with
nutpie, has no instruments, so for take-up it fits the effect of assignment alone. Needs
../shared/data.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
from causaldata import social_insure

import bayesrct as rct

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def read(name):
    return pd.read_csv(DATA / f"{name}.csv")


def trials():
    """By name: the frame, our formula and keywords, and Bambi's formula."""
    counts = read("vitamin_a")
    months = {"bdi.pre": 0, "bdi.2m": 2, "bdi.4m": 4, "bdi.6m": 6, "bdi.8m": 8}
    patients = (
        read("btheb")
        .rename(columns=months)
        .reset_index(names="id")
        .assign(pre=lambda wide: wide[0])
    )
    vendors = (
        read("bogota_vendors")
        .assign(wave=lambda rows: 1 + rows.round2 + 2 * rows.round3)
        .query("wave > 1")
    )
    adults = "sex + age + married + hsorged + black + hispanic + wkless13"
    baseline = "b_dayscorab + miss_b_dayscorab"
    return {
        "vitamin_a": (
            counts.loc[counts.index.repeat(counts["n"])],
            "survived ~ assigned",
            {"treatment": "assigned", "takeup": "received"},
            "survived ~ assigned",
        ),
        "jtpa": (
            read("jtpa"),
            f"earnings ~ assignmt + {adults}",
            {"treatment": "assignmt", "takeup": "training", "strata": "site"},
            f"earnings ~ assignmt + {adults} + (1|site)",
        ),
        "job_corps": (
            read("job_corps"),
            "log_wage_208 ~ treat + FEMALE + AGE",
            {},
            "log_wage_208 ~ treat + FEMALE + AGE",
        ),
        "bogota_vendors": (
            vendors.dropna(subset="b_block"),
            f"dayscorab ~ b_treat + {baseline}",
            {"treatment": "b_treat", "cluster": "b_block", "strata": "b_pair", "time": "wave"},
            f"dayscorab ~ b_treat * C(wave) + {baseline} + (1|b_pair) + (1|b_block)",
        ),
        "btheb": (
            patients.melt(
                ["id", "drug", "length", "treatment", "pre"], var_name="month", value_name="bdi"
            ),
            "bdi ~ treatment + drug + length",
            {
                "treatment": "treatment",
                "control": "TAU",
                "unit": "id",
                "time": "month",
                "baseline": 0,
            },
            "bdi ~ treatment * C(month) + pre + drug + length + (1|id)",
        ),
        "npk": (
            read("npk").rename(columns={"yield": "crop"}),
            "crop ~ N * P * K",
            {"treatment": ["N", "P", "K"], "strata": "block"},
            "crop ~ N * P * K + (1|block)",
        ),
        "social_insure": (
            social_insure.load_pandas().data,
            "takeup_survey ~ intensive * default",
            {"treatment": ["intensive", "default"], "cluster": "address"},
            "takeup_survey ~ intensive * default + (1|address)",
        ),
    }


def fit_bambi(formula, data):
    import bambi

    if "month" in data:
        data = data.query("month != 0")
    model = bambi.Model(formula, data.reset_index(drop=True), dropna=True)
    return model.fit(
        draws=1000, chains=4, inference_method="nutpie", random_seed=1, progressbar=False
    )


def repeat_seconds(call):
    call()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["bayesrct"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name, (data, formula, design, bambi_formula) in trials().items():
        ours = repeat_seconds(partial(rct.fit, formula, data, seed=1, **design))
        line = f"{name}: {ours:.2f} s"
        if not arguments.only:
            theirs = repeat_seconds(partial(fit_bambi, bambi_formula, data))
            line += f"; Bambi {theirs:.1f} s; {theirs / ours:.0f} times"
        print(line, flush=True)


if __name__ == "__main__":
    main()
