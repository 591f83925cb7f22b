# %% [markdown]
# # From experts' stones to "should we scale this up?"
#
# Iacovone, McKenzie and Meager evaluated a consulting programme meant to raise the exports of Colombian firms
# ("Bayesian impact evaluation with informative priors", *Econometrica* 93(5), 2025, pages 1915 to 1935). Before the
# results were in, they asked academics, policymakers and the firms what they expected. This vignette follows their
# analysis. Table, figure and section numbers are those of the working paper.
#
# **The firms and the experts here are simulated.** They follow the trial's design: 200 firms in 54 strata, five years
# of lags, and three groups of experts. Costs and thresholds are made up too. Only the section on the published
# estimates uses real figures.

# %%
import copy
import json
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesrct as rct

firms, simulated_stones, true_effects = rct.datasets.simulate_colombia()
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)

labels = {
    "exports": "Exports at all",
    "products": "Products",
    "countries": "Countries",
    "product_countries": "Product-countries",
    "innovation": "Export innovation",
    "value": "Export value ($000)",
    "productivity": "Exports per worker ($)",
    "firm_size": "Size",
    "exported_before": "Exported in last three years",
    "export_practices": "Export practices index",
    "outlier": "Outlier in export data",
    "products_2020": "products exported in 2020",
    "year": "Year",
}
labels |= {
    name: name.capitalize()
    for name in ("academics", "firms", "policymakers", "literature", "default")
}

# %% [markdown]
# ## Ask the experts
#
# One page asks every question. As in the paper, it asks about the effect of being offered the programme, on all the
# firms that are offered it.

# %%
asked = {
    "exports": "By how much will the offer change the share of firms that export?",
    "products": "By how much will it change the number of products that a firm exports?",
    "countries": "By how much will it change the number of countries that a firm exports to?",
    "value": "By what percent will it change the value of a firm's exports?",
    "take_up": "What share of the firms will take up the offer?",
    "rho": (
        "How strongly are a firm's exports with the programme correlated with what they would be "
        "without it?"
    ),
}
questions = []
for outcome, text in asked.items():
    bins = simulated_stones[simulated_stones["outcome"] == outcome]
    questions.append(
        {"outcome": outcome, "text": text, "edges": np.union1d(bins["lower"], bins["upper"])}
    )
page = rct.elicitation_page(
    folder / "questions.html", questions, groups=["academics", "firms", "policymakers"]
)

# %% [markdown]
# Real experts would open that page, place their stones, and send back the file that it downloads. This cell does so
# for the simulated ones, by filling in the blank form that the page holds. You would not need it.

# %%
content = page.read_text(encoding="utf-8").partition('id="content">')[2].partition("</script>")[0]
form = json.loads(content)["form"]
for (group, expert), placed in simulated_stones.groupby(["group", "expert"]):
    for answer in form["answers"]:
        answer["stones"] = placed.loc[placed["outcome"] == answer["outcome"], "stones"].tolist()
    form.update(expert=expert, group=group, sitting=expert)
    (folder / f"answers-{expert}.json").write_text(json.dumps(form))

# %%
stones = rct.read_stones(folder)
beliefs = {outcome: rct.elicit(stones, outcome=outcome) for outcome in asked}
stones.query("outcome == 'products' and expert == 'A1' and stones > 0")

# %% [markdown]
# ## Priors from stones
#
# Each expert spread 20 stones over bins for the effect on the number of products exported. `elicit` pools each group
# and fits the simplest distribution that is within 0.02 of the pooled stones at every bin edge.

# %%
priors = beliefs["products"]
priors["policymakers"]

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
asked_about = {"Elicited quantity": "Effect on products exported"}
rct.plots.plot_stones(priors["policymakers"], left, labels=asked_about)
rct.plots.plot_stones(
    priors["policymakers"], right, cumulative=True, experts=True, labels=asked_about
)
plt.show()

# %% [markdown]
# Take-up is known long before the outcomes, so it is an early check on the experts.

# %%
take_up = firms.query("treat == 1")["take_up"].mean()
rct.plots.plot_realised(
    beliefs["take_up"], take_up, labels=labels, units="share that takes up the offer"
)
plt.show()

# %% [markdown]
# The paper's literature prior multiplies the expected effect on export practices (0.10, SD 0.03) by the baseline slope
# of the outcome on those practices. The slope below is made up. `None` stands for the default, weak prior.

# %%
priors["literature"] = rct.ElicitedPrior.from_literature(0.10, 0.03, slope=13, slope_se=4)
priors["default"] = None

# %% [markdown]
# ## Before the trial: will 200 firms settle it?
#
# Say that the programme pays for itself at half a product for each firm. Under the academics' beliefs, how likely is
# the trial to leave us 95% sure of which side the effect is on?

# %%
sizes = [50, 100, 200, 400, 800]
plan = rct.plan(
    priors["academics"], sizes, outcome_sd=firms["products_lag1"].std(), r2=0.7, threshold=0.5
)
rct.plots.plot_plan(plan, units="firms")
plt.show()

# %% [markdown]
# ## The trial
#
# First, did the lottery give like groups? This is the paper's Table 1. Size and being an outlier are the same inside
# each stratum, so the arms can't differ in them.

# %%
stratifiers = "firm_size + exported_before + export_practices + outlier"
measured = [
    "exports",
    "products",
    "countries",
    "product_countries",
    "innovation",
    "value",
    "productivity",
]
last_year = {f"{name}_lag1": f"{labels[name]}, last year" for name in measured}
formula = f"~ {stratifiers} + {' + '.join(last_year)}"
rct.balance(
    formula, firms, strata="strata", percentiles=[10, 25, 50, 75, 90], labels=labels | last_year
)

# %% [markdown]
# The arms should also move together until the programme starts, as in the paper's Figure 3. In the simulation it does
# nothing in 2019, and lowers exports a little in 2020. The gaps before that are chance, and largest in 2017.

# %%
years = {f"lag{lag}": str(2018 - lag) for lag in range(1, 6)}
by_year = firms.rename(
    columns=lambda name: name[:-4] + years.get(name[-4:], name[-4:])
).reset_index()
long = pd.wide_to_long(by_year, measured, i="firm", j="year", sep="_").reset_index()
long["index"] = long.groupby("year", group_keys=False).apply(rct.z_index, measured)
figure, panels = plt.subplots(2, 4, figsize=(12, 5.5), layout="constrained")
for name, ax in zip([*measured, "index"], panels.flat, strict=True):
    means = rct.wave_means(
        name, long, unit="firm", time="year", baseline=2017, strata="strata", labels=labels
    )
    rct.plots.plot_wave_means(means, ax).set(title=labels.get(name, "Index of z-scores"), ylabel="")
    ax.get_legend().remove()
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
figure.supylabel("Mean (simulated firms)")
plt.show()

# %% [markdown]
# The model is the paper's equation 4.2: five lags, pooled strata effects and one residual SD. As in its section 4.3,
# the covariates that made the strata are plain terms, so that they are not shrunk with the strata's effects.
# `likelihood="model"` fits this model as written, in place of the default design model.


# %%
def ancova(name, year):
    lags = " + ".join(f"{name}_lag{lag}" for lag in range(1, 6))
    return f"{name}_{year} ~ treat + {lags} + {stratifiers} + (1|strata)"


as_in_the_paper = {"sigma_by": [], "likelihood": "model"}
fit = rct.fit(
    ancova("products", 2020),
    firms,
    priors={"treat": priors["academics"]},
    seed=1,
    **as_in_the_paper,
)
print(f"True effect in the simulation: {true_effects['products_2020']:.2f}")
fit.rct.summary()

# %%
rct.plots.plot_update(fit, labels=labels)
plt.show()

# %% [markdown]
# ## One fit, every prior
#
# A small `conflict_p` says that a group was surprised by the result, and `bayes_factor` ranks how well each predicted
# it. `p_value` is the frequentist test that the effect equals the group's median, as in the paper's Table 3.

# %%
comparison = fit.rct.compare_priors(priors, threshold=0.5)
columns = [
    "prior_median",
    "median",
    "lower",
    "upper",
    "prob_exceeds",
    "conflict_p",
    "bayes_factor",
    "p_value",
]
rct.as_table(comparison, labels=labels)[[*columns, "extra_participants"]]

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
rct.plots.plot_intervals(comparison, left, labels=labels, units="products exported")
rct.plots.plot_threshold(fit, priors, right, threshold=0.5, labels=labels)
plt.show()

# %% [markdown]
# A robust version of a prior allows that it may be irrelevant, and so gives way to data that contradict it.

# %%
doubts = {
    "literature": priors["literature"],
    "robust": rct.robust(priors["literature"]),
    "default": None,
}
fit.rct.compare_priors(doubts)[["median", "lower", "upper"]]

# %% [markdown]
# ## Should it be scaled up?
#
# Suppose that one more product is worth 20,000 dollars to a firm, and that the programme costs 10,000 a firm, give or
# take 2,000.

# %%
cost = rct.ElicitedPrior.from_quantiles({0.025: 8_000, 0.975: 12_000})
fit.rct.cost_benefit(cost=cost, value=20_000)

# %% [markdown]
# ## Did any firm gain?
#
# That depends on how strongly a firm's outcomes with and without the programme are correlated. No data can say, so the
# experts were asked.

# %%
rho = beliefs["rho"]["academics"]
print(
    "Share who gain:", fit.rct.share_who_gain(rho).quantile([0.025, 0.5, 0.975]).to_numpy().round(2)
)
rct.plots.plot_individual_effects(fit.rct.individual_effects(rho), units="products exported")
plt.show()

# %% [markdown]
# ## Every outcome under every prior
#
# The main table has each design-based estimate, a test that allows for there being several outcomes, and the
# academics' posterior. `to_latex` prints it as it stands.

# %%
outcomes = ["exports", "products", "countries"]
rct.effects_table(
    outcomes,
    "{outcome}_2020 ~ treat + (1|strata)",
    firms,
    controls={
        "Strata alone": "",
        "With five lags": " + ".join(f"{{outcome}}_lag{lag}" for lag in range(1, 6)),
    },
    layout="columns",
    statistics=["p_romano_wolf", "posterior"],
    priors={name: {"academics": beliefs[name]["academics"]} for name in outcomes},
    labels=labels,
    seed=1,
)

# %% [markdown]
# Next is the layout of the paper's Table 4: the probability of reaching the smallest effect worth scaling up. Export
# value is modelled as an inverse hyperbolic sine, while its stones were percent changes, so its priors change scale.

# %%
data = firms.assign(**np.arcsinh(firms.filter(like="value_")).add_prefix("asinh_"))
beliefs["asinh_value"] = {
    name: p.percent_to("asinh", firms["value_lag1"]) for name, p in beliefs["value"].items()
}
smallest = {"exports": 0.05, "products": 0.5, "countries": 0.25, "asinh_value": 0.05}
cells = {f"{name}, {year}": (name, year) for year in (2019, 2020) for name in smallest}
table = rct.compare_outcomes(
    {label: ancova(name, year) for label, (name, year) in cells.items()},
    data,
    priors={label: beliefs[name] | {"default": None} for label, (name, _) in cells.items()},
    threshold={label: smallest[name] for label, (name, _) in cells.items()},
    seed=1,
    **as_in_the_paper,
)
table["prob_exceeds"].to_pandas().round(3)

# %% [markdown]
# As in the paper, the data say so little about export value that its posteriors stay near the experts' priors. An
# index of z-scores puts the outcomes into one.

# %%
for period in (2020, "lag1"):
    data[f"index_{period}"] = rct.z_index(data, [f"{name}_{period}" for name in smallest])
rct.fit("index_2020 ~ treat + index_lag1 + (1|strata)", data, seed=1).rct.summary().head(1)

# %% [markdown]
# ## All outcomes in one posterior
#
# The paper fits each outcome alone. But a firm that exports more products usually reaches more countries, so the estimates'
# errors go together. One fit gives the chance that both rise, which is not the product of the two chances.

# %%
joint = rct.fit(
    "c(products = products_2020, countries = countries_2020) ~ treat + {outcome}_lag1 + (1|strata)",
    firms,
    priors={name: beliefs[name]["academics"] for name in ("products", "countries")},
    seed=1,
)
rct.plots.plot_joint(joint, "products", "countries", labels=labels)
plt.show()
each = joint.rct.prob_exceeds(0)
both = joint.rct.prob_exceeds({"products": 0, "countries": 0})
print(f"Both rise: {both:.2f}. If they were independent: {each.prod():.2f}")

# %% [markdown]
# If a further country is worth 10,000 dollars beside the products, one decision covers both.

# %%
joint.rct.cost_benefit(cost=cost, value={"products": 20_000, "countries": 10_000})

# %% [markdown]
# ## The published estimates
#
# These figures are real. For product-country pairs in 2019, the paper gives the estimate and its standard error
# (Table 3), and two groups' prior medians, prior intervals and posterior intervals (section 5.3). One estimate is all
# that `rct.meta` needs to update a prior.

# %%
reported = pd.DataFrame({"study": ["Colombia"], "estimate": [-0.027], "se": [0.960]})
published_priors = {
    "firms": rct.ElicitedPrior.from_quantiles({0.025: -1.0, 0.5: 1.5, 0.975: 9.6}),
    "policymakers": rct.ElicitedPrior.from_quantiles({0.025: 0.5, 0.5: 1.5, 0.975: 5.0}),
}
updated = rct.meta("estimate ~ 1 + (1|study)", reported, se="se", seed=1).rct.compare_priors(
    published_priors
)
beside = {"published_lower": [-0.8, -0.03], "published_upper": [1.8, 2.1]}
updated.to_dataframe()[["lower", "upper"]].assign(**beside).round(2)

# %% [markdown]
# The firms' interval comes close to the published one. The policymakers' starts at 0.3 where theirs starts at zero.
# The data fall in that prior's left tail, whose shape decides the posterior, and the paper prints only the three
# quantiles used here, not the fitted prior.

# %% [markdown]
# ## Each outcome under its own likelihood
#
# Back to the simulated firms. The paper's Appendix G gave up on logit, count and spike-and-slab models, because the
# experts' beliefs are in outcome units and those models' coefficients are not. Here the prior on `treat` is on the
# average effect in every family, so each outcome keeps the academics' prior under both likelihoods.
#
# Their beliefs about export value were percent changes, which last year's mean turns into thousands of dollars. The
# hurdle also asks how much of that comes from firms that start to export, and their prior on exporting answers it.

# %%
own = {"exports": "bernoulli", "products": "negativebinomial", "value": "hurdle_lognormal"}
academics = {name: beliefs[name]["academics"] for name in own}
academics["value"] = academics["value"].rescale(firms["value_lag1"].mean() / 100)
fits = {}
for name, family in own.items():
    chosen = {"treat": academics[name]}
    fits[name, "gaussian"] = rct.fit(
        f"{name}_2020 ~ treat + {name}_lag1 + (1|strata)", firms, priors=chosen, seed=1
    )
    if family == "hurdle_lognormal":
        chosen["extensive"] = academics["exports"]
    # A log link needs the lag on the log scale too.
    formula = f"{name}_2020 ~ treat + np.log1p({name}_lag1) + (1|strata)"
    fits[name, family] = rct.fit(formula, firms, family=family, priors=chosen, seed=1)
effects = pd.DataFrame({key: each.rct.summary().loc["effect"] for key, each in fits.items()}).T
effects[["mean", "lower", "upper", "ols"]].assign(
    true=[true_effects[f"{name}_2020"] for name, _ in fits]
).round(3)

# %% [markdown]
# The likelihoods differ most in what they say of single firms. Nearly half of these export nothing, which the Gaussian
# can't reproduce and the hurdle does.

# %%
hurdle = fits["value", "hurdle_lognormal"]
checks = {
    family: fits["value", family].rct.predictive_check()
    for family in ("gaussian", "hurdle_lognormal")
}
pd.concat(
    {family: check.loc[["share of zeros", "minimum"]] for family, check in checks.items()}
).round(2)

# %% [markdown]
# The hurdle splits the effect into the part from firms that start or stop exporting and the part from the size of
# exports. It also gives the quantile effects that the paper had to drop. They are zero where both arms' quantiles lie
# in the spike.

# %%
interval = [0.025, 0.5, 0.975]
hurdle.rct.margins().quantile(interval).to_pandas().T.round(2)

# %%
quantile_effects = hurdle.rct.quantile_effects([0.25, 0.5, 0.75, 0.9]).rename(quantile="of firms")
quantile_effects.quantile(interval, ["chain", "draw"]).to_pandas().T.round(1)

# %% [markdown]
# ## The firms that took part
#
# Some firms turned the offer down, and consultants are paid only for those that did not. With `takeup=`, the fit also
# has the effect on these compliers. The experts were asked about the offer, so their priors stay on `treat`, and reach
# the compliers through take-up.
#
# The paper notes that one could wait until take-up is known, and ask about the compliers. Such a prior goes on
# `"compliers"`. To show what mistaking one for the other does, the last row reads the academics' stones that way. A
# prior knows what it is `about`, so that has to be overruled.

# %%
as_run = rct.fit(ancova("products", 2020), firms, takeup="take_up", seed=1)
mistaken = copy.copy(priors["academics"])
mistaken.about = "compliers"
readings = {
    "default": as_run,
    "academics, on the offer": as_run.rct.with_prior(priors["academics"]),
    "the same, on compliers": as_run.rct.with_prior(mistaken, of="compliers"),
}
on_compliers = {
    name: one.rct.complier_effect().quantile(interval).to_series() for name, one in readings.items()
}
pd.DataFrame(on_compliers).T.round(2)

# %% [markdown]
# ## The report
#
# Last, [one page for the ministry](../report.md). Here the cost is that of each firm that takes part, and each offer
# costs 500 dollars more. The reader can change those figures, and choose whose prior to start from.

# %%
money = {"cost": cost, "cost_offered": 500, "value": 20_000, "of": "compliers"}
report = as_run.rct.report(
    folder / "report.html",
    priors={name: priors[name] for name in ("academics", "firms", "policymakers", "literature")},
    priors_of="effect",
    title="Consulting for exporters (simulated firms and experts)",
    labels={"products_2020": "products exported"},
    currency="$",
    per="firm",
    **money,
)
print(f"{report.name}: {report.stat().st_size / 1000:.0f} kB")
print(
    "On the evidence alone, it pays with probability "
    f"{as_run.rct.cost_benefit(**money)['prob_pass']:.2f}"
)
scratch.cleanup()

# %% [markdown]
# ## The paper's exhibits
#
# Each is made on the simulated firms, since the real ones are not in the package.
#
# | Exhibit | Made by | Section |
# |---|---|---|
# | Table 1, baseline means, SDs and percentiles | `rct.balance(percentiles=)` | [The trial](#the-trial) |
# | Table 3, effects | `rct.effects_table` | [Every outcome](#every-outcome-under-every-prior) |
# | Table 3, tests of the priors' medians | `fit.rct.compare_priors` | [Every prior](#one-fit-every-prior) |
# | Table 4, reaching the smallest effect | `rct.compare_outcomes` | [Every outcome](#every-outcome-under-every-prior) |
# | Figure 1, take-up against the priors | `plot_realised` | [Priors from stones](#priors-from-stones) |
# | Figure 3, the arms' means over time | `rct.wave_means`, `plot_wave_means` | [The trial](#the-trial) |
# | Figures 4 to 8, priors and posteriors | `plot_intervals`, for one outcome | [Every prior](#one-fit-every-prior) |
# | Figures 9 and A9, individual effects | `plot_individual_effects`, for one outcome | [Any firm](#did-any-firm-gain) |
# | Figure A8, updating a prior | `plot_update` | [The trial](#the-trial) |
# | Figures D1 and D2, the experts' grids | `rct.elicitation_page` | [Ask the experts](#ask-the-experts) |
# | Table 2, Figures A1 and B1, the consulting's hours and timing | Not made: they are not simulated | |
# | Tables E1 and E2, Figures 2, C1, C2 and E1, other outcomes and samples | Not made: Table 3's call serves | |
