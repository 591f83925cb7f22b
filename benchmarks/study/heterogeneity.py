"""Size, coverage and bias of everything that `.hte` reports, on composed trials of one site and two
arms.

    python -m benchmarks.study.heterogeneity [--seed 1] [--designs 40] [--trials 40]

Designs take the forest and generic ML in turn. Every third has sampling weights, and in half or
more all units have one effect. To afford many trials, forests have 50 trees, and both methods 20
splits. A figure that depends on a learnt ranking is judged against the true effects of the units as
they were ranked.
"""

import argparse
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd

import bayesrct as rct
from bayesrct.core.process import ignore_warnings
from bayesrct.heterogeneity import result
from benchmarks.study.composed import Composed

METHODS = {"causal_forest": {"n_trees": 50}, "generic_ml": {}}
FORMULA = "y ~ x + group + noise + cluster_noise"
SHARE = 0.3
# The outcomes on which a constant latent effect is a constant effect.
ADDITIVE = ("normal", "heavy-tailed")


def draw_design(seed, number):
    design = Composed.draw(seed, number)
    traits = design.traits | {
        "sites": 1,
        "arms": 2,
        "units": min(max(design.traits["units"], 200), 600),
    }
    if number // 2 % 2:
        traits["effect"] = "constant" if traits["outcome"] in ADDITIVE else "none"
        traits["size goes with"] = traits["size goes with"].replace("effect", "outcome")
    return replace(design, traits=traits)


def has_one_effect(traits):
    if traits["size goes with"] == "effect" and traits["clusters"]:
        return False
    return traits["effect"] == "none" or (
        traits["effect"] == "constant" and traits["outcome"] in ADDITIVE
    )


def with_true_effects(tree, effects):
    """The result with the same rankings, in which every score is the unit's true
    effect, to a thousandth.
    """
    known = tree.copy(deep=True)
    units = known["units"].to_dataset()
    w = result.design_of(tree).centred_treatment()
    units["outcome"] = (
        "unit",
        w * effects + 1e-3 * (units["outcome"] - units["expected"]).to_numpy(),
    )
    units["expected"] = ("unit", np.zeros(len(w)))
    units["moderation"] = ("unit", effects - effects.mean())
    known["units"] = units
    return known


def figures(hte):
    """Each figure's estimate, error and interval."""
    parts = ["estimate", "se", "lower", "upper"]
    gates = hte.gates()[parts].to_pandas()
    curve = hte.targeting(shares=SHARE).squeeze()
    return pd.DataFrame(
        {
            "average": hte.ate()[parts].to_dataarray().values,
            "slope": hte.blp()[parts].to_pandas().loc["het"].to_numpy(),
            "top fifth": gates.loc["5"].to_numpy(),
            "top less bottom": gates.loc["top-bottom"].to_numpy(),
            "rate": hte.rate()[parts].to_dataarray().values,
            "targeting": curve[["gain", "se", "lower", "upper"]].to_dataarray().values,
            "projection": hte.projection("group")[parts].to_pandas().iloc[-1].to_numpy(),
        },
        index=parts,
    ).T


def one_trial(design, method, is_weighted, replication):
    rng = np.random.default_rng([zlib.crc32(design.name.encode()), replication])
    trial = design.trial(rng)
    data = trial.data.reset_index(drop=True)
    data["noise"] = rng.normal(size=len(data))
    data["cluster_noise"] = rng.normal(size=len(data))[data["cluster"]]
    data["w"] = rng.lognormal(0.7 * data["group"], 0.4) if is_weighted else 1.0
    options = {name: trial.options[name] for name in ("cluster", "strata") if name in trial.options}
    with ignore_warnings(UserWarning):
        tree = getattr(rct, method)(
            FORMULA,
            data,
            weights="w",
            n_splits=20,
            seed=replication,
            n_jobs=1,
            **options,
            **METHODS[method],
        )
    analysed = data[data["y"].notna()]
    table = figures(tree.hte)
    if has_one_effect(design.traits):
        effect = analysed["effect_1"].mean()
        table.loc["rule over chance"] = (
            tree.hte.policy(cost=effect, n_jobs=1).gains.to_pandas().loc["at random"]
        )
        table["truth"] = pd.Series(
            {"average": effect, "top fifth": effect, "targeting": SHARE * effect}
        )
        table["truth"] = table["truth"].fillna(0.0)
        table["found"] = tree.hte.found()
    else:
        table["truth"] = figures(with_true_effects(tree, analysed["effect_1"].to_numpy()).hte)[
            "estimate"
        ]
        table.loc["average", "truth"] = np.average(analysed["effect_1"], weights=analysed["w"])
    return table.rename_axis("figure").reset_index()


def run(seed, n_designs, n_trials):
    records = []
    for number in range(n_designs):
        design = draw_design(seed, number)
        method = list(METHODS)[number % 2]
        for replication in range(n_trials):
            try:
                table = one_trial(design, method, number % 3 == 0, replication)
            except rct.InputError as refusal:
                print(f"Refused in {design.name}: {refusal}")
                break
            effects = "one effect" if has_one_effect(design.traits) else "effects differ"
            records.append(
                table.assign(design=f"{design.name}: {design}", method=method, effects=effects)
            )
    records = pd.concat(records, ignore_index=True)
    records["covers"] = (records["lower"] <= records["truth"]) & (
        records["truth"] <= records["upper"]
    )
    records["error"] = records["estimate"] - records["truth"]
    records["error in SEs"] = records["error"] / records.groupby(["design", "figure"])[
        "se"
    ].transform("mean")
    return records


def report(records):
    overview = records.groupby(["effects", "figure"], sort=False).agg(
        trials=("covers", "size"),
        coverage=("covers", "mean"),
        coverage_error=("covers", "sem"),
        bias=("error in SEs", "mean"),
        bias_error=("error in SEs", "sem"),
        sd=("error in SEs", "std"),
    )
    print(overview.round(3).to_markdown(), end="\n\n")
    verdicts = records.query("figure == 'slope' and effects == 'one effect'").astype(
        {"found": float}
    )
    print("Heterogeneity found where there is none:")
    print(
        verdicts.groupby("method")["found"].agg(["size", "mean", "sem"]).round(3).to_markdown(),
        end="\n\n",
    )

    cells = records.groupby(["design", "figure"]).agg(
        trials=("covers", "size"), coverage=("covers", "mean"), bias=("error in SEs", "mean")
    )
    too_low = cells["coverage"] < 0.93 - 2 * np.sqrt(0.93 * 0.07 / cells["trials"])
    off_centre = cells["bias"].abs() > 0.15 + 2 / np.sqrt(cells["trials"])
    print(
        f"{(too_low | off_centre).sum()} of {len(cells)} miss 93% or a bias of 0.15 SEs by two "
        "Monte Carlo errors:"
    )
    for (design, figure), cell in cells[too_low | off_centre].iterrows():
        print(f"{figure}: coverage {cell['coverage']:.2f}, bias {cell['bias']:.2f}, in {design}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="composes the designs")
    parser.add_argument("--designs", type=int, default=40)
    parser.add_argument("--trials", type=int, default=40)
    arguments = parser.parse_args()
    report(run(arguments.seed, arguments.designs, arguments.trials))


if __name__ == "__main__":
    main()
