"""Compute the microcredit summaries in bayesrct/datasets/data from the seven trials' microdata.

    python scripts/microcredit_summaries.py microcredit.csv meager_quantile_effects.csv

The microdata are Rachael Meager's cleaned file (github.com/rmeager/aggregating-dist-TEs), in USD
PPP per fortnight, with the columns site, treat, cluster, takeup, prior_business and the six
outcomes. They are not in this repository.
The second file has her own quantile effects, from the same place, by outcome, pooling, site and
quantile.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesrct as rct
from bayesrct.datasets.published import MICROCREDIT_OUTCOMES


def cells(households: pd.DataFrame, outcome: str, by: str = "prior_business") -> pd.DataFrame:
    """Size, mean and SD by site, arm and one more column, which is blank where a
    household did not say.
    """
    rows = households.dropna(subset=["treat", outcome]).astype({"treat": int, by: "Int64"})
    groups = rows.groupby(["site", "treat", by], dropna=False)[outcome]
    return groups.agg(n="size", mean="mean", sd="std").reset_index()


def estimates(households: pd.DataFrame, outcome: str) -> pd.DataFrame:
    """Each site's difference in means, with errors that respect its clusters and errors
    that ignore them.
    """
    clustered = rct.site_estimates(
        f"{outcome} ~ treat", households, cluster="cluster", likelihood="model"
    )
    robust = rct.site_estimates(f"{outcome} ~ treat", households, likelihood="model")
    return clustered.assign(
        se_unclustered=robust["se"], control_se_unclustered=robust["control_se"]
    )


def takeup(households: pd.DataFrame, outcome: str) -> pd.DataFrame:
    """The cells by take-up, but for one that would show a single household's figure."""
    return cells(households, outcome, by="takeup").query("n > 1")


def bosnia(households: pd.DataFrame) -> pd.DataFrame:
    """Counts of Bosnia's applicants.

    The file gives a revenue of zero to those who answered nothing at the endline.
    """
    rows = households.query("site == 'Bosnia'").dropna(subset="treat")
    answered = rows[["consumption", "temptation"]].notna().any(axis=1)
    columns = {
        "treat": rows["treat"],
        "loan": rows["takeup"],
        "business": (rows["revenues"] > 0).where(answered),
    }
    return (
        pd.DataFrame(columns)
        .astype("Int64")
        .value_counts(dropna=False)
        .sort_index()
        .reset_index(name="n")
    )


def quantiles(households: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    """Nineteen quantile effects, with clusters and without, then Meager's own under
    partial pooling.
    """
    tables = []
    for outcome in ("profit", "consumption"):
        for source, cluster in {"clustered": "cluster", "unclustered": None}.items():
            fit = rct.fit(
                f"{outcome} ~ treat + (1 + treat | site)", households, cluster=cluster, seed=1
            )
            for of, label in {
                "effect": {"site": "Average"},
                "new_site": {"site": "New site"},
                "sites": {},
            }.items():
                table = fit.rct.quantile_summary(np.arange(1, 20) / 20, of=of).reset_index()
                tables.append(
                    table.rename(columns={"median": "estimate"}).assign(
                        outcome=outcome, source=source, **label
                    )
                )
    tables.append(published.query("pooling == 'partial'").assign(source="Meager"))
    columns = [
        "outcome",
        "source",
        "site",
        "quantile",
        "estimate",
        "lower",
        "upper",
        "band_lower",
        "band_upper",
    ]
    return pd.concat([pd.DataFrame(table).reindex(columns=columns) for table in tables]).round(2)


def main(source: str, published: str) -> None:
    households = pd.read_csv(source)
    folder = Path(__file__).resolve().parents[1] / "bayesrct" / "datasets" / "data"
    for summarise in (cells, estimates, takeup):
        tables = {outcome: summarise(households, outcome) for outcome in MICROCREDIT_OUTCOMES}
        table = pd.concat(tables, names=["outcome"]).reset_index("outcome")
        table.to_csv(
            folder / f"microcredit_{summarise.__name__}.csv", index=False, float_format="%.10g"
        )
    bosnia(households).to_csv(folder / "microcredit_bosnia.csv", index=False)
    quantiles(households, pd.read_csv(published)).to_csv(
        folder / "microcredit_quantiles.csv", index=False
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
