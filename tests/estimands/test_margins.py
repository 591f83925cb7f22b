"""A hurdle's margins and log-normal quantiles, under the design's likelihood.

The trials are simulated.
"""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct

HURDLE = {"family": "hurdle_lognormal", "seed": 1}
SAMPLE = ["chain", "draw"]


def exporters(count=1000, arms=2):
    """Treatment draws firms in, and lowers the value of those that are in."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"treat": np.arange(count) % arms})
    is_treated = frame.treat > 0
    return frame.assign(
        y=(rng.random(count) < 0.4 + 0.2 * is_treated) * rng.lognormal(-0.3 * is_treated, 0.6)
    )


def test_the_margins_are_those_of_the_arms_shares_and_sizes():
    frame = exporters()
    share = (frame.y > 0).groupby(frame.treat).mean()
    size = frame.y[frame.y > 0].groupby(frame.treat).mean()
    fit = rct.fit("y ~ treat", frame, **HURDLE)
    margins = fit.rct.margins()
    assert margins["extensive"].mean() == pytest.approx(share.diff()[1] * size.mean(), abs=0.003)
    assert margins["intensive"].mean() == pytest.approx(size.diff()[1] * share.mean(), abs=0.003)
    assert margins["chance"].std() == pytest.approx(
        np.sqrt((share * (1 - share)).sum() / 500), rel=0.05
    )
    np.testing.assert_allclose(
        margins["extensive"] + margins["intensive"], fit.rct.effect(), atol=1e-9
    )


def test_blocks_of_unequal_shares_leak_into_no_margin_or_quantile():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"block": np.arange(1000) // 5})
    is_high = frame.block % 2
    frame["treat"] = 1 * (frame.index % 5 < np.where(is_high, 4, 1))
    frame["y"] = (rng.random(1000) < 0.3 + 0.5 * is_high) * rng.lognormal(0.5 * is_high, 0.5)
    assert (frame.y > 0).groupby(frame.treat).mean().diff()[1] > 0.25
    fit = rct.fit("y ~ treat", frame, strata="block", **HURDLE)
    for draws in (
        *fit.rct.margins().values(),
        fit.rct.quantile_effects([0.6, 0.9], shape="lognormal"),
    ):
        assert (abs(draws.mean(SAMPLE)) < 2.5 * draws.std(SAMPLE)).all()


def test_log_normal_quantiles_are_those_of_the_weighted_moments_on_both_sides_of_zero():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"treat": np.arange(4000) % 2, "w": np.where(np.arange(4000) < 1000, 9, 1)}
    )
    side = rng.choice([-1, 0, 1], 4000, p=[0.2, 0.2, 0.6])
    frame["y"] = side * rng.lognormal(0.5 * frame.treat * (frame.w == 9), 0.5)

    def quantile(rows, sign, beyond):
        tail = rows[sign * rows.y > 0]
        logs = np.log(sign * tail.y)
        mean = np.average(logs, weights=tail.w)
        sd = np.sqrt(np.average((logs - mean) ** 2, weights=tail.w))
        return sign * stats.lognorm(sd, scale=np.exp(mean)).isf(
            beyond * rows.w.sum() / tail.w.sum()
        )

    control, treated = (
        [quantile(rows, -1, 0.05), 0, quantile(rows, 1, 0.2)] for _, rows in frame.groupby("treat")
    )
    found = rct.fit("y ~ treat", frame, weights="w", **HURDLE).rct.quantile_effects(
        [0.05, 0.3, 0.8], shape="lognormal"
    )
    assert found.median(SAMPLE).values == pytest.approx(np.subtract(treated, control), abs=0.015)


def normal(mu, sigma):
    return rct.Prior("Normal", mu=mu, sigma=sigma)


def by_importance(frame, priors):
    """Weighted draws of the effect and its margins, if each arm's share and mean are normal."""
    rng = np.random.default_rng(0)
    by_arm = []
    for _, y in frame.groupby("treat").y:
        both = np.array([y > 0, y])
        by_arm.append(rng.multivariate_normal(both.mean(axis=1), np.cov(both) / len(y), 200_000))
    shares, means = np.moveaxis(by_arm, -1, 0)
    arms = {"treat": means, "extensive": shares, "intensive": means / shares}
    draws = {key: values[1:] - values[0] for key, values in arms.items()}
    weight = np.prod([one.pdf(draws[key]).prod(axis=0) for key, one in priors.items()], axis=0)
    if "intensive" in priors:
        weight /= shares[1:].prod(axis=0)  # the Jacobian
    return draws, weight / weight.sum()


TWO_CAMPS = rct.ElicitedPrior(w=[1, 1], mu=[-0.45, -0.15], sigma=0.04, alpha=[2, 0])
SOME_ENTRY = rct.ElicitedPrior(w=1, mu=0.22, sigma=0.02)


@pytest.mark.parametrize("arms", [2, 3])
@pytest.mark.parametrize(
    "priors",
    [
        {"extensive": SOME_ENTRY},
        {"extensive": SOME_ENTRY, "intensive": TWO_CAMPS},
        {"extensive": SOME_ENTRY, "treat": rct.ElicitedPrior(w=1, mu=0.05, sigma=0.03)},
    ],
    ids=" and ".join,
)
def test_priors_on_the_margins_give_the_posterior_that_importance_sampling_does(arms, priors):
    frame = exporters(arms=arms)
    fit = rct.fit("y ~ treat", frame, control=0, priors=priors, **HURDLE)
    margins = fit.rct.margins()
    found = {"treat": fit.rct.effect(), "extensive": margins.chance, "intensive": margins["size"]}
    draws, weight = by_importance(frame, priors)
    assert 1 / (weight @ weight) > 4000
    for key, own in found.items():
        mean = draws[key] @ weight
        sd = np.sqrt(draws[key] ** 2 @ weight - mean**2)
        assert np.ravel(own.mean(SAMPLE)) == pytest.approx(mean, abs=0.12 * sd.min())
        assert np.ravel(own.std(SAMPLE)) == pytest.approx(sd, rel=0.06)
    np.testing.assert_allclose(margins.extensive + margins.intensive, fit.rct.effect(), atol=1e-9)


def test_fixed_margins_leave_the_effect_as_unsure_as_the_controls_size():
    priors = {"extensive": 0.2, "intensive": 0}
    fit = rct.fit("y ~ treat", exporters(), priors=priors, **HURDLE)
    size = fit.posterior["control_mean"] / fit.posterior["control_chance"]
    np.testing.assert_allclose(fit.rct.effect(), 0.2 * size)
    np.testing.assert_allclose(fit.rct.margins()["intensive"], 0, atol=1e-12)
    assert fit.rct.effect().std() > 0


def test_the_prior_that_the_margins_imply_is_shown_and_is_saved(tmp_path):
    frame = exporters()
    control = frame.y[frame.treat == 0]
    share, size = (control > 0).mean(), control[control > 0].mean()
    model = rct.Model(
        "y ~ treat",
        frame,
        family="hurdle_lognormal",
        priors={"extensive": 0.2, "intensive": normal(-0.2, 0.1)},
    )
    assert "implied by the priors on the margins" in model.priors.loc["treat", "rule"]
    fit = model.fit(seed=1)
    rct.save(fit, tmp_path / "fit.nc")
    loaded = rct.load(tmp_path / "fit.nc")
    assert loaded.rct.margins().equals(fit.rct.margins())
    (note,) = [one for one in loaded.rct.summary().attrs["notes"] if "imply one on treat" in one]
    wanted = 0.2 * size + (share + 0.2) * stats.norm(-0.2, 0.1).ppf([0.5, 0.025, 0.975])
    assert list(map(float, re.findall(r"-?0\.\d+", note))) == pytest.approx(wanted, abs=0.003)


def test_a_prior_on_the_effect_replaces_that_on_the_intensive_margin():
    priors = {"extensive": SOME_ENTRY, "intensive": normal(0, 0.3)}
    fit = rct.fit("y ~ treat", exporters(), priors=priors, **HURDLE)
    wanted = rct.fit("y ~ treat", exporters(), priors={"extensive": SOME_ENTRY}, **HURDLE)
    assert fit.rct.with_prior(None).rct.effect().equals(wanted.rct.effect())
    compared = fit.rct.compare_priors({"default": None})
    assert compared["mean"].item() == pytest.approx(wanted.rct.effect().mean().item())


def test_vague_priors_on_the_margins_leave_the_sites_as_they_were():
    frame = exporters(3000).assign(site=np.arange(3000) // 500)
    frame["y"] *= 1 + frame.site * frame.treat / 5
    plain, fit = (
        rct.fit("y ~ treat + (1 + treat | site)", frame, priors=priors, **HURDLE)
        for priors in ({}, {"extensive": normal(0, 5), "intensive": normal(0, 50)})
    )
    for name in ("effect", "site_effect", "effect_site_sd", "site_control_mean"):
        before, after = (
            one.posterior[name].quantile([0.1, 0.5, 0.9], SAMPLE) for one in (plain, fit)
        )
        assert (abs(after - before) < 0.2 * plain.posterior[name].std(SAMPLE)).all()


@pytest.mark.parametrize("of_other", [None, normal(0, 5)])
def test_priors_on_the_margins_hold_in_a_fit_of_several_outcomes(of_other):
    frame = exporters()
    frame["z"] = frame.y + np.random.default_rng(1).normal(0, 0.3, len(frame))
    priors = {"extensive": SOME_ENTRY, "intensive": normal(-0.1, 0.03)}
    alone = rct.fit("y ~ treat", frame, priors=priors, **HURDLE).rct
    joint = rct.fit(
        "c(y, z) ~ treat",
        frame,
        family={"y": "hurdle_lognormal"},
        priors={"y": priors, "z": of_other},
        seed=1,
    )
    margins = joint.rct.outcome("y").rct.margins()
    np.testing.assert_allclose(margins.extensive + margins.intensive, joint.rct.effect()[..., 0])
    for name, draws in alone.margins().items():
        assert margins[name].mean().item() == pytest.approx(
            draws.mean().item(), abs=0.1 * draws.std().item()
        )
        assert margins[name].std() == pytest.approx(draws.std().item(), rel=0.06)


def test_a_margins_prior_in_the_wrong_units_is_called_a_conflict():
    fit = rct.fit("y ~ treat", exporters(), priors={"intensive": normal(10, 1)}, **HURDLE)
    assert any("prior on intensive" in note for note in fit.rct.summary().attrs["notes"])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"priors": {"treat": 0.1, "intensive": 0.1}}, "can't both have a prior"),
        ({"priors": {"intensive": rct.Prior("Flat")}}, "proper prior"),
        ({"priors": {"intensive": 0.1}, "likelihood": "model"}, "default likelihood"),
        ({"priors": {"extensive": 0.99, "intensive": -50}}, "no possible value"),
    ],
)
def test_priors_on_the_margins_that_cannot_hold_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        rct.fit("y ~ treat", exporters(), **keywords, **HURDLE)


def test_an_arm_with_only_zeros_has_finite_margins():
    frame = exporters(200).assign(y=lambda rows: rows.y * rows.treat)
    fit = rct.fit("y ~ treat", frame, **HURDLE)
    assert np.isfinite(fit.rct.margins().to_dataarray()).all()
    assert fit.rct.margins()["chance"].mean() == pytest.approx(2 * (frame.y > 0).mean(), abs=0.02)
    assert np.isfinite(fit.rct.quantile_effects([0.5, 0.99], shape="lognormal")).all()


@pytest.mark.parametrize("margin", ["extensive", "intensive"])
def test_the_data_overrule_a_margin_s_narrow_prior_that_has_a_wide_tail(margin):
    frame = exporters(4000)
    narrow = rct.Prior("NormalMixture", w=[0.99, 0.01], mu=[0, 0], sigma=[0.001, 1])
    wide = rct.Prior("Normal", mu=0, sigma=1)
    ours, expected = (
        rct.fit("y ~ treat", frame, priors={margin: prior}, **HURDLE).rct.margins()[margin]
        for prior in (narrow, wide)
    )
    assert ours.mean() == pytest.approx(expected.mean().item(), abs=0.1 * expected.std().item())
    assert ours.std() == pytest.approx(expected.std().item(), rel=0.1)


def test_the_data_overrule_the_narrow_priors_of_two_arms_that_share_a_control():
    frame = exporters(3000, arms=3)
    narrow = rct.Prior("NormalMixture", w=[0.99, 0.01], mu=[0, 0], sigma=[0.001, 1])
    wide = rct.Prior("Normal", mu=0, sigma=1)
    ours, expected = (
        rct.fit("y ~ treat", frame, control=0, priors={"extensive": prior}, **HURDLE)
        .posterior["chance"]
        .quantile([0.025, 0.5, 0.975], SAMPLE)
        for prior in (narrow, wide)
    )
    np.testing.assert_allclose(ours, expected, atol=0.006)
