"""Time each public call on a small and a large real input: its first use in the process, and a
repeat.

    python -m benchmarks.call_speed

Every question of `fit.rct` and `result.hte`, and every plot, is put to each result that can answer
it. The table has each call's slowest input, and any public call that was not timed is named.
Compiled code is read from the cache. Needs ../shared/data.
"""

import contextlib
import inspect
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesrct as rct
from bayesrct.api.accessor import RCTAccessor
from bayesrct.core.keywords import keywords_of
from bayesrct.heterogeneity.accessor import HTEAccessor
from benchmarks.as_run_speed import read, trials
from tests.trials import rollout

SITES = "profit ~ treat * prior_business + (1 + treat | site)"
ADULTS = "sex + age + married + hsorged + black + hispanic + wkless13"
THREE = "profit, revenues, consumption"
SCEPTIC = rct.Prior("Normal", mu=0, sigma=1)
ANSWERS = Path(__file__).resolve().parents[1] / "docs" / "answers"


def fits():
    """By name: a call that makes a result, and a moderator with few levels and a
    numeric one, where it has them.
    """
    firms = read("ghana")
    adults = read("jtpa")
    fit = partial(rct.fit, seed=1)
    meta = partial(rct.meta, variance="vi", seed=1)
    in_ghana = {"strata": "strata", "seed": 1}
    in_jtpa = {"treatment": "assignmt", "strata": "site", "seed": 1}
    deaths = read("colon").query("etype == 2")
    households = read("microcredit").dropna(subset=["treat", "profit"])
    patients, by_month, in_waves, _ = trials()["btheb"]
    plots, by_factor, in_blocks, _ = trials()["npk"]
    children, by_arm, with_takeup, _ = trials()["vitamin_a"]
    reported = rct.datasets.microcredit_estimates("profit").merge(rct.datasets.microcredit_sites())
    by_traits = "estimate ~ ridge(apr, loan_size, women) + (1|site)"
    ghana = "profit_final ~ treat * female + ridge(profit_lag)"
    jtpa = f"earnings ~ assignmt * sex + {ADULTS}"
    crossover = pd.DataFrame({"id": np.arange(400) // 2, "period": np.arange(400) % 2})
    crossover["treat"] = (crossover.id + crossover.period) % 2
    crossover["y"] = np.random.default_rng(1).normal(crossover.treat)
    earlier = read("spondylitis_controls")
    of_controls = {"family": "binomial", "controls_only": True}
    # None of these studies is a trial. Its cohorts stand in for them.
    two_kinds = read("hackshaw1998").assign(trial=lambda sheet: sheet.design == "cohort")
    return {
        "Ghana": (partial(fit, ghana, firms, **in_ghana), "female", "profit_lag"),
        "Ghana, hurdle": (
            partial(fit, ghana, firms, family="hurdle_lognormal", **in_ghana),
            "female",
            "profit_lag",
        ),
        "JTPA": (partial(fit, jtpa, adults, takeup="training", **in_jtpa), "sex", "age"),
        "JTPA, two outcomes": (
            partial(fit, f"c(earnings, training) ~ assignmt + {ADULTS}", adults, **in_jtpa),
            None,
            None,
        ),
        "microcredit, three outcomes": (
            partial(fit, f"c({THREE}) ~ treat + (1 + treat | site)", households, cluster="cluster"),
            None,
            None,
        ),
        "spondylitis": (
            partial(rct.meta, "p(r, n) ~ 1 + (1|study)", earlier, seed=1, **of_controls),
            None,
            None,
        ),
        "Hackshaw, two kinds": (
            partial(meta, "yi ~ 1 + (1|study)", two_kinds, randomised="trial"),
            None,
            None,
        ),
        "a simulated rollout": (
            partial(fit, "y ~ treat", rollout(), cluster="site", time="period"),
            None,
            None,
        ),
        "a simulated crossover": (
            partial(fit, "y ~ treat", crossover, unit="id", time="period"),
            None,
            None,
        ),
        "Job Corps": (partial(fit, "log_wage_208 ~ treat + AGE", read("job_corps")), None, "AGE"),
        "microcredit": (partial(fit, SITES, households, cluster="cluster"), "prior_business", None),
        "Beat the Blues": (partial(fit, by_month, patients, **in_waves), None, None),
        "npk": (partial(fit, by_factor, plots, **in_blocks), None, None),
        "streptomycin": (
            partial(
                fit,
                "rad_num ~ arm",
                read("strep_tb"),
                treatment="arm",
                control="Control",
                family="ordinal",
            ),
            None,
            None,
        ),
        "colon": (
            partial(
                fit,
                "Surv(time, status) ~ rx",
                deaths,
                treatment="rx",
                control="Obs",
                family="survival",
                horizon=1826,
            ),
            None,
            None,
        ),
        "Hackshaw": (
            partial(meta, "yi ~ 1 + (1|study)", read("hackshaw1998"), selection=[0.025]),
            None,
            None,
        ),
        "Hackshaw, ratios": (
            partial(meta, "exp(yi) ~ 1 + (1|study)", read("hackshaw1998"), ratio="odds"),
            None,
            None,
        ),
        "vitamin A": (
            partial(fit, by_arm, children, family="bernoulli", **with_takeup),
            None,
            None,
        ),
        "seven sites' ridge": (partial(rct.meta, by_traits, reported, seed=1), None, None),
        "Konstantopoulos": (
            partial(meta, "yi ~ 1 + (1|district/study)", read("konstantopoulos2011")),
            None,
            None,
        ),
        "Ghana, forest": (
            partial(rct.causal_forest, "profit_final ~ female + profit_lag", firms, **in_ghana),
            None,
            None,
        ),
        "JTPA, forest": (
            partial(rct.causal_forest, f"earnings ~ {ADULTS}", adults, **in_jtpa),
            None,
            None,
        ),
        "Ghana, generic": (
            partial(rct.generic_ml, "profit_final ~ female + profit_lag", firms, **in_ghana),
            None,
            None,
        ),
        "JTPA, generic": (
            partial(rct.generic_ml, f"earnings ~ {ADULTS}", adults, **in_jtpa),
            None,
            None,
        ),
    }


def questions(result, *, by, along, folder):
    """By name, each call that takes this result and whose required arguments are known."""
    known = {
        "fit": result,
        "fits": result,
        "result": result,
        "other": result,
        "by": by,
        "along": along,
    }
    known |= {
        "prior": SCEPTIC,
        "priors": {"default": None, "sceptic": SCEPTIC},
        "cost": 1,
        "value": 1,
        "rho": 0.5,
    }
    known |= {
        "first": 1,
        "second": 0,
        "sites": 5,
        "scales": [0.1, 1, 10],
        "path": folder / "report.html",
    }
    is_fit = "posterior" in result.children
    known["n"] = 100_000
    if along == "age":
        known["target"] = read("jtpa").query("married == 1")
    if is_fit and "outcome" in result["posterior"].dims:
        x, y, *_ = result["posterior/outcome"].to_numpy().tolist()
        known |= {"name": x, "x": x, "y": y, "value": {x: 1, y: 1}, "prior": {x: SCEPTIC}}
        known["priors"] = {"sceptic": known["prior"]}
        yield "cost_effectiveness", partial(result.rct.cost_effectiveness, x, y)
        yield "plot_plane", partial(rct.plots.plot_plane, result, x, y)
    accessor = result.rct if is_fit else result.hte
    calls = {name: getattr(accessor, name) for name in dir(accessor) if not name.startswith("_")}
    if is_fit:
        plots = {
            name: getattr(rct.plots, name) for name in dir(rct.plots) if name.startswith("plot_")
        }
        calls |= {
            name: plot for name, plot in plots.items() if required(plot)[0] in ("fit", "fits")
        }
    for name, call in calls.items():
        if all(known.get(argument) is not None for argument in required(call)):
            yield name, partial(call, **{argument: known[argument] for argument in required(call)})
    if is_fit:
        for compare in (rct.compare_fits, rct.compare_site_models):
            yield compare.__name__, partial(compare, {"one": result, "again": result})
    yield "save", partial(rct.save, result, folder / "result.nc")
    yield "load", partial(rct.load, folder / "result.nc")


def uses_of(name, answer, folder):
    """By name, the calls that take the answer of this one."""
    plots = {
        "individual_effects": rct.plots.plot_individual_effects,
        "compare_priors": rct.plots.plot_intervals,
        "ridge_path": rct.plots.plot_ridge_path,
        "plan": rct.plots.plot_plan,
        "wave_means": rct.plots.plot_wave_means,
    }
    if name in plots:
        yield plots[name].__name__, partial(plots[name], answer)
    if name == "cost_effectiveness":
        for plot in ("plot_acceptability", "plot_net_benefit", "plot_value_of_information"):
            yield plot, partial(getattr(rct.plots, plot), answer)
    if name == "diagnose_design":
        yield "design_table", partial(rct.design_table, answer)
        yield "plot_power", partial(rct.plots.plot_power, answer)
    if name == "posterior":
        yield "share_worth_treating", answer.rct.share_worth_treating
    if name == "Model":
        yield "to_bambi", answer.to_bambi
    if name in ("summary", "balance", "effects_table") and isinstance(answer, pd.DataFrame):
        yield "as_table", partial(rct.as_table, answer)
        for export in ("to_latex", "to_html", "to_markdown", "to_csv"):
            yield export, getattr(answer, export)
        yield "to_excel", partial(answer.to_excel, folder / "table.xlsx")


def required(call):
    return [
        name
        for name, found in inspect.signature(call).parameters.items()
        if found.default is found.empty
    ]


def other_calls(folder):
    """The name, the input and the call, for those that take a sheet or a prior."""
    households = read("microcredit").dropna(subset="treat")
    firms = read("ghana")
    adults = read("jtpa")
    outcomes = ["profit", "revenues", "expenditures"]
    in_jtpa = {"treatment": "assignmt", "strata": "site", "seed": 1}
    yield (
        "Model",
        "Ghana",
        partial(rct.Model, "profit_final ~ treat + profit_lag", firms, strata="strata"),
    )
    yield "Model", "microcredit", partial(rct.Model, SITES, households, cluster="cluster")
    yield (
        "MetaModel",
        "Hackshaw",
        partial(rct.MetaModel, "yi ~ 1 + (1|study)", read("hackshaw1998"), variance="vi"),
    )
    formulas = [f"{outcome} ~ treat + (1 + treat | site)" for outcome in outcomes]
    priors = {"default": None, "sceptic": SCEPTIC}
    compare = partial(rct.compare_outcomes, priors=priors, seed=1)
    yield (
        "compare_outcomes",
        "microcredit",
        partial(compare, formulas, households, cluster="cluster"),
    )
    yield (
        "compare_outcomes",
        "Ghana",
        partial(compare, ["profit_final ~ treat", "profit_round5 ~ treat"], firms),
    )
    rule = rct.causal_forest(
        f"earnings ~ {ADULTS}", adults, n_trees=50, n_splits=4, **in_jtpa
    ).hte.policy()
    yield "Policy", "JTPA", partial(rule.predict, adults)
    earnings, training = (
        rct.causal_forest(f"{outcome} ~ {ADULTS}", adults, n_trees=50, **in_jtpa)
        for outcome in ("earnings", "training")
    )
    yield "compare_gains", "JTPA", partial(earnings.hte.compare_gains, training)
    yield "assign", "JTPA", partial(rct.assign, adults, strata="site", match="age", seed=1)
    yield "prior_worth", "a normal prior", partial(rct.prior_worth, SCEPTIC, outcome_sd=10)
    rehearse = partial(rct.diagnose_design, "profit_final ~ treat + profit_lag", strata="strata")
    yield "diagnose_design", "Ghana", partial(rehearse, firms, seed=1)
    rehearse = partial(rct.diagnose_design, f"earnings ~ assignmt + {ADULTS}", **in_jtpa)
    yield "diagnose_design", "JTPA", partial(rehearse, adults)
    for name, call in calls_on_priors(folder):
        yield name, "experts' stones", call
    for name in rct.datasets.__all__:
        if callable(load := getattr(rct.datasets, name)) and not required(load):
            yield name, "its own data", load
    yield "microcredit_cells", "its own data", partial(rct.datasets.microcredit_cells, "profit")
    yield "plan", "a normal prior", partial(rct.plan, SCEPTIC, [100, 1000, 10_000], outcome_sd=10)
    yield (
        "site_estimates",
        "microcredit",
        partial(rct.site_estimates, "profit ~ treat", households, cluster="cluster"),
    )
    patients, by_month, in_waves, _ = trials()["btheb"]
    of_waves = {name: in_waves[name] for name in keywords_of(rct.wave_means) if name in in_waves}
    yield (
        "wave_means",
        "Beat the Blues",
        partial(rct.wave_means, by_month.split()[0], patients, **of_waves),
    )
    yield "z_index", "microcredit", partial(rct.z_index, households, outcomes)
    yield (
        "balance",
        "Ghana",
        partial(rct.balance, "~ female + profit_lag", firms, strata="strata", seed=1),
    )
    yield "balance", "JTPA", partial(rct.balance, f"~ {ADULTS}", adults, **in_jtpa)
    profits = ["profit_round5", "profit_round6", "profit_final"]
    yield (
        "effects_table",
        "Ghana",
        partial(rct.effects_table, profits, "treat", firms, strata="strata", seed=1),
    )
    yield (
        "effects_table",
        "JTPA",
        partial(rct.effects_table, ["earnings", "training"], "assignmt", adults, **in_jtpa),
    )


def calls_on_priors(folder):
    """By name. The six answer files are simulated, and the sheet of stones is real."""
    question = {
        "outcome": "score",
        "text": "How much will scores change?",
        "edges": [None, *range(-10, 40, 5), None],
    }
    yield "elicitation_page", partial(rct.elicitation_page, folder / "questions.html", [question])
    yield "read_stones", partial(rct.read_stones, ANSWERS)
    stones = read("expert_stones")
    yield "elicit", partial(rct.elicit, stones)
    priors = rct.elicit(stones)
    prior = next(iter(priors.values()))
    yield "robust", partial(rct.robust, prior)
    yield "check_realised", partial(rct.check_realised, priors, prior.median())
    yield "plot_realised", partial(rct.plots.plot_realised, priors, prior.median())
    yield "plot_stones", partial(rct.plots.plot_stones, prior, experts=True)
    yield (
        "ElicitedPrior",
        partial(rct.ElicitedPrior.from_draws, prior.ppf(np.linspace(0.001, 0.999, 4000))),
    )
    yield (
        "from_quantiles",
        partial(rct.ElicitedPrior.from_quantiles, {0.025: -1, 0.5: 1.5, 0.975: 9.6}),
    )
    yield (
        "from_literature",
        partial(rct.ElicitedPrior.from_literature, 0.1, 0.03, slope=13, slope_se=4),
    )
    yield "percent_to", partial(prior.percent_to, "log")


def public_calls():
    """The names of all that users can call, but for the errors and Bambi's `Prior`."""
    found = [
        getattr(module, name)
        for module in (rct, rct.plots, rct.datasets)
        for name in module.__all__
    ]
    errors = [one for one in found if inspect.isclass(one) and issubclass(one, Exception)]
    names = {one.__name__ for one in found if callable(one) and one not in errors} - {"Prior"}
    return names | {
        name for accessor in (RCTAccessor, HTEAccessor) for name in dir(accessor) if name[0] != "_"
    }


def twice(name, on, call, rows, folder):
    """Add to `rows` the call's two times, and those of the calls that take its answer.

    Return that answer.
    """
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        answer = call()
        seconds.append(time.perf_counter() - start)
        plt.close("all")
    rows.append({"call": name, "input": on, "first": seconds[0], "repeat": seconds[1]})
    if max(seconds) > 1:
        print(f"{name} on {on}: {seconds[0]:.1f} s, then {seconds[1]:.1f} s", flush=True)
    for use, follower in uses_of(name, answer, folder):
        twice(use, on, follower, rows, folder)
    return answer


def main():
    warnings.simplefilter("ignore")
    matplotlib.use("Agg")
    rows = []
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        for on, (make, by, along) in fits().items():
            result = twice(make.func.__name__, on, make, rows, folder)
            for name, call in questions(result, by=by, along=along, folder=folder):
                with contextlib.suppress(rct.BayesRCTError):
                    twice(name, on, call, rows, folder)
        for name, on, call in other_calls(folder):
            twice(name, on, call, rows, folder)
    table = pd.DataFrame(rows)
    slowest = table.sort_values("repeat", ascending=False).drop_duplicates("call")
    print(slowest.round(2).to_string(index=False))
    print(
        f"{len(slowest)} calls, {len(table)} timings; {(table['repeat'] < 1).mean():.0%} of "
        "repeats are under 1 s"
    )
    print("Not timed:", ", ".join(sorted(public_calls() - set(table["call"]))) or "none")


if __name__ == "__main__":
    main()
