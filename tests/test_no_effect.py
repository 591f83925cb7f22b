"""In simulated trials with no effect, every result is centred on zero, in every design and family.

Each design fools a plain comparison of the arms. A result passes if it lies within four of its own
SDs of zero, which chance breaks once in 15,000 times.
"""

import contextlib

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special

import bayesrct as rct
from bayesrct.families import get_family

SDS = 4
SAMPLE = ["chain", "draw"]

# Each family's left side, any further term, and its outcome as a rising function of a latent one.
FAMILIES = {
    "gaussian": ("y", "", lambda latent, rng: {"y": latent}),
    "bernoulli": ("y", "", lambda latent, rng: {"y": 1.0 * (latent > 0)}),
    "binomial": (
        "p(y, n)",
        "",
        lambda latent, rng: {"y": rng.binomial(6, special.expit(latent)), "n": 6},
    ),
    "poisson": ("y", "+ offset(np.log(days))", lambda latent, rng: _counts(latent, rng)),
    "negativebinomial": ("y", "", lambda latent, rng: {"y": rng.poisson(np.exp(2 + latent / 3))}),
    "hurdle_lognormal": ("y", "", lambda latent, rng: {"y": (latent > -0.7) * np.exp(latent / 3)}),
    "ordinal": ("y", "", lambda latent, rng: {"y": np.searchsorted([-1, 0, 1], latent)}),
    "survival": ("Surv(y, event)", "", lambda latent, rng: _times(latent, rng)),
}


def _counts(latent, rng):
    days = rng.uniform(1, 3, len(latent))
    return {"y": rng.poisson(days * np.exp(2 + latent / 3)), "days": days}


def _times(latent, rng):
    end = rng.exponential(5, len(latent))
    return {"y": np.minimum(np.exp(latent / 2), end), "event": np.exp(latent / 2) <= end}


def _in_blocks(unit, rng):
    """Blocks of five, with four treated where outcomes are high and one where they are low."""
    is_high = unit // 5 % 2
    return {
        "block": unit // 5,
        "treat": 1 * (unit % 5 < np.where(is_high, 4, 1)),
        "level": 2.0 * is_high - 1,
    }


def small_strata(row, rng):
    return _in_blocks(row, rng), {"strata": "block"}


def clusters_in_strata(row, rng):
    village = row // 10
    columns = _in_blocks(village, rng)
    columns["level"] += 0.3 * rng.normal(size=len(row))[village]
    return columns | {"village": village}, {"strata": "block", "cluster": "village"}


def weights(row, rng):
    """The treatment swaps the outcomes of two groups of equal weight, one of which
    fills three rows in four.
    """
    is_rare = row // 2 % 4 == 0
    treat = row % 2
    return {
        "treat": treat,
        "w": np.where(is_rare, 3, 1),
        "level": np.where(is_rare == treat, -1.0, 1.0),
    }, {"weights": "w"}


def sites_and_takeup(row, rng):
    columns = _in_blocks(row, rng)
    site = columns.pop("block") % 10
    took = columns["treat"] * (rng.random(len(row)) < 0.7)
    return columns | {"site": site, "took": took}, {
        "terms": "+ (1 + treat | site)",
        "takeup": "took",
    }


def factorial_with_attrition(row, rng):
    """Large strata that favour different arms.

    The low ones lose a third of their units, at random.
    """
    is_high = row // 10 % 2
    arm = np.where(
        is_high, np.array([0, 1, 1, 1, 2, 2, 3, 3, 3, 3])[row % 10], np.maximum(row % 10 - 6, 0)
    )
    lost = rng.random(len(row)) < (1 - is_high) / 3
    columns = {
        "treat": arm % 2,
        "advice": arm // 2,
        "region": is_high,
        "level": 2.0 * is_high - 1,
        "lost": lost,
    }
    return columns, {
        "treatment": ["treat", "advice"],
        "strata": "region",
        "terms": "+ treat * advice",
    }


def waves_with_dropout(row, rng):
    unit = row // 4
    columns = {
        "id": unit,
        "wave": row % 4,
        "treat": unit % 2,
        "level": 1.5 * rng.normal(size=len(row))[unit],
    }
    return columns, {"unit": "id", "time": "wave"}


def simulate(design, family):
    """The formula, the frame and the keywords."""
    rng = np.random.default_rng(0)
    # Dropout misleads less than the other designs do, so it takes more rows to show.
    row = np.arange(12_000 if design is waves_with_dropout else 3000)
    columns, keywords = design(row, rng)
    frame = pd.DataFrame(columns)
    unit = frame.get("id", row)
    frame["x"] = rng.normal(size=len(row))[unit]
    frame["female"] = (rng.random(len(row)) < 0.5)[unit]
    left, term, outcome = FAMILIES[family]
    frame = frame.assign(
        **outcome((frame.level + 0.4 * frame.x + 0.7 * rng.normal(size=len(row))).to_numpy(), rng)
    )
    if "wave" in frame:
        # Controls leave after a low outcome, and the treated after a high one.
        last = (
            ((frame.y - frame.y.mean()) / frame.y.std()).groupby(frame.id).shift().clip(-1.5, 1.5)
        )
        leaves = rng.logistic(size=len(row)) < -1.2 + 1.5 * last * (2 * frame.treat - 1)
        frame["lost"] = leaves.groupby(frame.id).cummax()
    frame["y"] = frame.y.mask(frame.get("lost", row < 0))
    if family == "binomial" and not keywords.keys() & {"cluster", "unit"}:
        frame["ward"] = row
        keywords["cluster"] = "ward"
    keywords |= {"horizon": 2} if family == "survival" else {}
    return f"{left} ~ treat * female + x {term} {keywords.pop('terms', '')}", frame, keywords


QUESTIONS = {
    "effect": lambda fit: fit.effect(),
    "effect of the sample": lambda fit: fit.effect(of="sample"),
    "site_effects": lambda fit: fit.site_effects(),
    "new_site": lambda fit: fit.new_site(),
    "complier_effect": lambda fit: fit.complier_effect(),
    "factor_effects": lambda fit: fit.factor_effects(),
    "wave_effects": lambda fit: fit.wave_effects(),
    "wave_differences": lambda fit: fit.wave_differences(),
    "subgroups": lambda fit: fit.subgroups("female")["effect"],
    "effect_curve": lambda fit: fit.effect_curve("x", at=[-1, 1]),
    "quantile_effects": lambda fit: fit.quantile_effects([0.4, 0.8]),
    "log-normal quantiles": lambda fit: fit.quantile_effects([0.5, 0.8], shape="lognormal"),
    "margins": lambda fit: fit.margins().to_dataarray(),
    "category_effects": lambda fit: fit.category_effects(),
    "survival_curves": lambda fit: _less_control(fit.survival_curves([0.7, 1.5])),
} | {
    f"{ratio} of {of}": lambda fit, ratio=ratio, of=of: np.log(getattr(fit, ratio)(of=of))
    for ratio in ("risk_ratio", "odds_ratio", "rate_ratio", "hazard_ratio")
    for of in ("effect", "sample", "sites", "new_site")
}


def _less_control(curves):
    return curves.isel(arm=slice(1, None)) - curves.isel(arm=0, drop=True)


def distance_from_zero(draws: xr.DataArray) -> float:
    """The furthest that the median of any element lies, in its SDs.

    Draws that are all zero lie at zero.
    """
    assert np.isfinite(draws).all()
    return float((abs(draws.median(SAMPLE)) / (draws.std(SAMPLE) + 1e-12)).max())


DESIGNS = [
    small_strata,
    clusters_in_strata,
    weights,
    sites_and_takeup,
    factorial_with_attrition,
    waves_with_dropout,
]
# A survival outcome has no waves.
CASES = [
    (one, family)
    for one in DESIGNS
    for family in FAMILIES
    if (one, family) != (waves_with_dropout, "survival")
]


@pytest.mark.parametrize(("design", "family"), CASES)
def test_every_result_is_centred_on_zero(design, family):
    formula, frame, keywords = simulate(design, family)
    fit = rct.fit(formula, frame, family=family, seed=1, chains=2, draws=400, **keywords).rct

    plain = frame.groupby("treat").y.agg(["mean", "sem"])
    assert abs(plain["mean"].diff()[1]) > SDS * np.hypot(*plain["sem"])

    distances = {}
    for name, question in QUESTIONS.items():
        with contextlib.suppress(rct.NotApplicableError):
            distances[name] = distance_from_zero(question(fit))
    assert distances.keys() >= {
        "effect",
        "subgroups",
        *(f"{ratio} of effect" for ratio in get_family(family).ratios),
    }
    bounds = fit.bounds(prob=special.erf(SDS / np.sqrt(2)))
    assert (bounds["lower"] < 0).all()
    assert (bounds["upper"] > 0).all()
    distances["bounds"] = float((abs(bounds["estimate"]) / bounds["lower_bound_se"]).max())
    distances["randomisation_test"] = float(abs(fit.randomisation_test(draws=1)["statistic"]).max())
    assert {name: distance for name, distance in distances.items() if not distance < SDS} == {}


@pytest.mark.parametrize("design", DESIGNS)
def test_as_many_gain_as_lose(design):
    formula, frame, keywords = simulate(design, "gaussian")
    fit = rct.fit(formula, frame, seed=1, chains=2, draws=200, **keywords)
    arm = fit["posterior"]["arm"].values[-1] if "treatment" in keywords else None
    assert distance_from_zero(fit.rct.share_who_gain(rho=0.5, arm=arm) - 0.5) < SDS
