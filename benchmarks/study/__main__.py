"""Judge every reported effect on composed designs, or on placebo reassignments of the real trials.

An estimand that misses its bar is judged again on further trials, since with hundreds of them some
miss by chance.
"""

import argparse

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.study import judging, over_time, reviews
from benchmarks.study.as_run import AsRun
from benchmarks.study.beyond_mean import BeyondMean
from benchmarks.study.composed import Composed
from benchmarks.study.judging import LEAST_COVERAGE, judge, replicate
from benchmarks.study.observational import Observational
from benchmarks.study.outcomes import TwoOutcomes
from benchmarks.study.placebo import PLACEBOS
from benchmarks.study.sites import SITES
from benchmarks.study.transport import Transported
from benchmarks.study.who_gains import WhoGains

# Each has `draw(seed, number)`.
DRAWN = {
    "as_run": AsRun,
    "beyond_mean": BeyondMean,
    "reviews": reviews.Review,
    "over_time": over_time.OverTime,
    "outcomes": TwoOutcomes,
    "transport": Transported,
    "who_gains": WhoGains,
    "observational": Observational,
}
KINDS = [
    "composed",
    "sites",
    "families",
    *DRAWN,
    "placebo",
]


def run(design, trials, further, as_written):
    judging.AS_WRITTEN.set(as_written)
    bars = (design.skewed, getattr(design, "least_coverage", LEAST_COVERAGE))
    records_of = reviews.replicate if isinstance(design, reviews.Review) else replicate
    if isinstance(design, over_time.OverTime):
        records_of = over_time.replicate
    records_of = getattr(type(design), "replicate", records_of)
    records = records_of(design, range(trials))
    table = judge(records, *bars)
    if further and not table["passes"].all():
        table = judge(
            pd.concat([records, records_of(design, range(trials, trials + further))]), *bars
        )
    print(f"{design.name}: {design}\n{table.round(3).to_string()}\n", flush=True)
    return table


def overview(table):
    kinds = table.index.get_level_values("estimand").str.replace(r" \d$", "", regex=True)
    columns = {
        "estimands": ("passes", "size"),
        "pass": ("passes", "sum"),
        "mean coverage": ("coverage", "mean"),
        "least coverage": ("coverage", "min"),
        "design's mean": ("design coverage", "mean"),
        "design's least": ("design coverage", "min"),
        "mean |bias|": ("bias", lambda bias: bias.abs().mean()),
        "most |bias|": ("bias", lambda bias: bias.abs().max()),
        "median error": ("error ratio", "median"),
        "most error": ("error ratio", "max"),
        "median width": ("width ratio", "median"),
        "most width": ("width ratio", "max"),
    }
    return pd.concat(
        [table.groupby(kinds).agg(**columns), table.groupby(["all"] * len(table)).agg(**columns)]
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument(
        "--sites", choices=["with", "without"], help="take only the composed designs of this kind"
    )
    parser.add_argument(
        "--as-written", action="store_true", help="fit each single trial's model as written too"
    )
    parser.add_argument("--seed", type=int, default=1, help="composes the designs")
    parser.add_argument("--designs", type=int, default=60)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the designs to run")
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--further", type=int, default=900)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()

    designs = PLACEBOS
    if arguments.kind in DRAWN:
        draw = DRAWN[arguments.kind].draw
        designs = [draw(arguments.seed, number) for number in range(arguments.designs)]
    elif arguments.kind == "sites":
        designs = SITES
    elif arguments.kind != "placebo":
        with_link = arguments.kind == "families"
        designs = [
            Composed.draw(arguments.seed, number, with_link=with_link)
            for number in range(arguments.designs)
        ]
    designs = [designs[number] for number in arguments.only or range(len(designs))]
    if arguments.sites:
        designs = [
            design
            for design in designs
            if (design.traits["sites"] > 1) == (arguments.sites == "with")
        ]
    sizes = (arguments.trials, arguments.further)
    tables = Parallel(arguments.jobs)(
        delayed(run)(design, *sizes, arguments.as_written) for design in designs
    )
    table = pd.concat(
        dict(zip((design.name for design in designs), tables, strict=True)), names=["design"]
    )
    print(overview(table).round(3).to_string())
    print(table[~table["passes"]].round(3).to_string())


if __name__ == "__main__":
    main()
