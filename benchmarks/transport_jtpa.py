"""Leave each of JTPA's 16 sites out, and predict its own estimate from the other 15.

    python -m benchmarks.transport_jtpa

A prediction is the transported effect plus the left-out estimate's own error. Needs ../shared/data.
"""

import numpy as np
import pandas as pd

import bayesrct as rct
from benchmarks.as_run_speed import read

LEVELS = (0.5, 0.8, 0.95)


def main():
    women = read("jtpa_women")
    formula = f"earnings ~ treat + {' + '.join(women.columns.drop(['site', 'earnings', 'treat']))}"
    rng = np.random.default_rng(1)
    rows = []
    for site, own in women.groupby("site"):
        others = rct.fit(f"{formula} + (1 + treat | site)", women[women.site != site], seed=1).rct
        estimate, se = rct.fit(formula, own, seed=1).rct.summary().loc["effect", ["ols", "ols_se"]]
        for method, draws in {
            "transport": others.transport(own),
            "new_site": others.new_site(),
        }.items():
            rank = np.mean(rng.normal(draws, se) < estimate)
            covers = {level: abs(rank - 0.5) < level / 2 for level in LEVELS}
            miss = (draws.mean().item() - estimate) ** 2
            rows.append({"method": method, **covers, "rmse": miss, "sd": draws.std().item()})
    by_method = pd.DataFrame(rows).groupby("method")
    table = by_method.agg(dict.fromkeys(LEVELS, "sum") | {"rmse": "mean", "sd": "mean"})
    print("Sites of 16 inside each interval; the error and the SD of the predicted effect:")
    print(table.assign(rmse=np.sqrt(table["rmse"])).round().to_string())


if __name__ == "__main__":
    main()
