"""The design's regression on columns derived from the rows. The trials are simulated."""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.design_based.analysis.derived import estimate
from tests.trials import firms, households


def sample_of(formula, frame, **design):
    spec = rct.Model(formula, frame, **design)._model.spec
    return spec.sample, spec


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"strata": "strata"},
        {"weights": "w"},
        {"cluster": "village"},
        {"treatment": "arm", "control": "none"},
    ],
)
def test_a_column_has_the_estimate_and_error_of_its_own_fit(design):
    frame = firms().assign(
        w=lambda d: 1 + d.index % 5, village=lambda d: d.index % 30, z=lambda d: 1.0 * (d.y > 1)
    )
    right = f"{design.get('treatment', 'treat')} + x"
    sample, _ = sample_of(f"y ~ {right}", frame, **design)
    derived = estimate(sample, frame[["z"]].to_numpy())
    found = derived.average(derived.shares)
    wanted = sample_of(f"z ~ {right}", frame, **design)[1].ols.estimates
    assert found.value == pytest.approx(wanted.value)
    assert found.se[1:] == pytest.approx(wanted.se[1:], rel=0.02 if "cluster" in design else 1e-6)
    assert found.df == pytest.approx(wanted.df)


def test_with_sites_columns_that_add_up_to_the_outcome_add_up_to_each_site_s_estimates():
    sample, spec = sample_of("y ~ treat + x + (1 + treat | site)", households(), cluster="village")
    derived = estimate(sample, np.column_stack([sample.y.clip(min=0), sample.y.clip(max=0)]))
    np.testing.assert_allclose(derived.value.sum(axis=-1), spec.sites.own.value)


def test_the_covariance_of_two_columns_is_that_of_their_arms_means():
    frame = firms()
    derived = estimate(sample_of("y ~ treat", frame)[0], frame[["y", "x"]].to_numpy())
    wanted = sum(
        rows[["y", "x"]].cov().to_numpy() / len(rows) for _, rows in frame.groupby("treat")
    )
    np.testing.assert_allclose(derived.average(derived.shares).covariance[2:, 2:], wanted)


def test_sites_of_one_cluster_in_each_arm_have_the_error_of_pairs():
    frame = households(40, n=10)
    derived = estimate(
        sample_of("y ~ treat + (1 + treat | site)", frame, cluster="village")[0],
        frame[["y"]].to_numpy(),
    )
    differences = frame.groupby(["site", "treat"]).y.mean().unstack().diff(axis=1)[1]
    assert derived.average(derived.shares).se[1] == pytest.approx(differences.sem(), rel=0.02)


def test_a_table_of_counts_has_the_errors_of_its_people():
    table = pd.DataFrame({"treat": [0, 1], "events": [12, 20], "n": [40, 50]})
    sample, _ = sample_of("p(events, n) ~ treat", table, family="binomial")
    derived = estimate(sample, -3 * sample.y[:, None], loading=np.array([-3.0]))
    assert derived.average(derived.shares).covariance[1, 1] == pytest.approx(
        9 * (0.3 * 0.7 / 39 + 0.4 * 0.6 / 49)
    )
