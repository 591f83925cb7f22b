"""A hurdle's margins and log-normal quantiles, under the design's likelihood.

The trials are simulated.
"""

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


@pytest.mark.parametrize("arms", [2, 3])
def test_a_prior_on_the_extensive_margin_shapes_the_split(arms):
    frame = exporters(arms=arms)
    plain = rct.fit("y ~ treat", frame, control=0, **HURDLE)
    fit = rct.fit(
        "y ~ treat",
        frame,
        control=0,
        priors={"extensive": rct.Prior("Normal", mu=0.1, sigma=0.03)},
        **HURDLE,
    )

    # Given the effects and the control mean, the chances are normal, so the posterior mean is a
    # closed form.
    given = np.column_stack(
        [
            plain.rct.effect().values.reshape(4000, -1),
            plain["posterior"]["control_mean"].values.ravel(),
        ]
    )
    chances = plain.rct.margins()["chance"].values.reshape(4000, -1)
    covariance = np.cov(np.column_stack([chances, given]).T)
    precision = np.linalg.inv(covariance)[: arms - 1, : arms - 1]
    wanted = np.linalg.solve(
        precision + np.eye(arms - 1) / 0.03**2, precision @ chances.mean(axis=0) + 0.1 / 0.03**2
    )
    margins = fit.rct.margins()
    assert np.ravel(margins["chance"].mean(SAMPLE)) == pytest.approx(wanted, abs=0.004)
    np.testing.assert_allclose(
        margins["extensive"] + margins["intensive"], fit.rct.effect(), atol=1e-9
    )


def test_an_arm_with_only_zeros_has_finite_margins():
    frame = exporters(200).assign(y=lambda rows: rows.y * rows.treat)
    fit = rct.fit("y ~ treat", frame, **HURDLE)
    assert np.isfinite(fit.rct.margins().to_dataarray()).all()
    assert fit.rct.margins()["chance"].mean() == pytest.approx(2 * (frame.y > 0).mean(), abs=0.02)
    assert np.isfinite(fit.rct.quantile_effects([0.5, 0.99], shape="lognormal")).all()
