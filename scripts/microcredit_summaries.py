"""Compute the microcredit summaries in bayesrct/datasets/data from the seven trials' microdata.

    python scripts/microcredit_summaries.py microcredit.csv

The microdata are Rachael Meager's cleaned file (github.com/rmeager/aggregating-dist-TEs), in USD PPP per fortnight,
with the columns site, treat, cluster, prior_business and the six outcomes. They are not part of this repository.
"""

import sys
from pathlib import Path

import pandas as pd

import bayesrct as rct
from bayesrct.datasets.published import MICROCREDIT_OUTCOMES


def cells(households: pd.DataFrame, outcome: str) -> pd.DataFrame:
    """Size, mean and SD by site, arm and prior business, which is blank where a household did not say."""
    rows = households.dropna(subset=["treat", outcome]).astype({"treat": int, "prior_business": "Int64"})
    groups = rows.groupby(["site", "treat", "prior_business"], dropna=False)[outcome]
    return groups.agg(n="size", mean="mean", sd="std").reset_index()


def estimates(households: pd.DataFrame, outcome: str) -> pd.DataFrame:
    """Each site's difference in means, with errors that respect its clusters and errors that ignore them."""
    clustered = rct.site_estimates(f"{outcome} ~ treat", households, cluster="cluster", adjust_shares=False)
    robust = rct.site_estimates(f"{outcome} ~ treat", households, adjust_shares=False)
    return clustered.assign(se_unclustered=robust["se"], control_se_unclustered=robust["control_se"])


def main(source: str) -> None:
    households = pd.read_csv(source)
    folder = Path(__file__).resolve().parents[1] / "bayesrct" / "datasets" / "data"
    for summarise in (cells, estimates):
        tables = {outcome: summarise(households, outcome) for outcome in MICROCREDIT_OUTCOMES}
        table = pd.concat(tables, names=["outcome"]).reset_index("outcome")
        table.to_csv(folder / f"microcredit_{summarise.__name__}.csv", index=False, float_format="%.10g")


if __name__ == "__main__":
    main(*sys.argv[1:])
