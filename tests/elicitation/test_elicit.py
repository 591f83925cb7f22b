import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from bayesrct.core.errors import InputError
from bayesrct.elicitation.elicit import elicit

EDGES = [-np.inf, -10, 0, 5, 10, 20, 50, np.inf]
HEADINGS = ["<-10", "-10 to 0", "0-5%", "5-10%", "10 to 20", "20-50", "50+"]
COUNTS = {"Ana": [1, 3, 6, 5, 3, 2, 0], "Ben": [0, 0, 10, 30, 35, 20, 5]}


def sheet(counts=COUNTS, edges=EDGES):
    rows = [
        (name, *row)
        for name, own in counts.items()
        for row in zip(edges, edges[1:], own, strict=False)
    ]
    return pd.DataFrame(rows, columns=["expert", "lower", "upper", "stones"])


def wide():
    return pd.DataFrame(COUNTS, index=HEADINGS).T.rename_axis("expert").reset_index()


def worst_gap(prior, stones):
    """Pooled here by other means than the package's: every expert of `stones` has the same bins."""
    table = stones.pivot(index="upper", columns="expert", values="stones")
    pooled = (table.cumsum() / table.sum()).mean(axis=1)
    return np.abs(prior.cdf(np.r_[stones["lower"].min(), pooled.index]) - np.r_[0, pooled]).max()


def generated(seed):
    rng = np.random.default_rng(seed)
    inner = np.sort(rng.choice(np.arange(-20, 41, 2), rng.integers(5, 18), replace=False))
    edges = np.r_[-np.inf if seed % 2 else -30, inner, np.inf if seed % 3 else 60]
    counts = {}
    for expert in range(rng.integers(2, 9)):
        belief = stats.skewnorm(
            rng.normal(0, 4), rng.choice([-8, 18]) + rng.normal(0, 2), rng.uniform(2, 9)
        )
        share = np.diff(belief.cdf(edges)).clip(0)
        counts[expert] = rng.multinomial(rng.choice([20, 100]), share / share.sum())
    return sheet(counts, edges)


def test_real_experts_are_fitted_within_two_points_pooled_and_alone(shared_csv):
    stones = shared_csv("expert_stones")
    prior = elicit(stones)["all"]
    assert worst_gap(prior, stones) <= 0.02
    assert len(prior.experts) == 6
    for name, own in prior.experts.items():
        assert worst_gap(own, stones[stones["expert"] == name]) <= 0.02


@pytest.mark.parametrize("seed", range(18))
def test_sheets_with_skew_two_camps_and_open_ends_are_fitted_within_two_points(seed):
    stones = generated(seed)
    prior = elicit(stones)["all"]
    assert prior.max_error == pytest.approx(worst_gap(prior, stones))
    assert prior.max_error <= 0.02


@pytest.mark.parametrize(
    ("cdf", "name"),
    [
        (stats.norm(1, 2).cdf, "Normal"),
        (stats.skewnorm(6, -2, 4).cdf, "SkewNormal"),
        (lambda x: 0.3 * stats.norm.cdf(x, -4) + 0.7 * stats.norm.cdf(x, 5), "NormalMixture"),
    ],
)
def test_the_simplest_family_that_fits_is_chosen(cdf, name):
    edges = np.arange(-9, 13)
    prior = elicit(sheet({"a": np.round(1000 * np.diff(cdf(edges)))}, edges))["all"]
    assert prior.distribution.name == name
    assert len(prior.w) == 1 + (name == "NormalMixture")
    assert np.abs(prior.cdf(edges + 0.5) - cdf(edges + 0.5)).max() < 0.01


def test_a_prior_says_when_five_normals_are_not_enough():
    with pytest.warns(UserWarning, match="Five normals can't fit"):
        prior = elicit(sheet({"a": [1, 0, 0, 0] * 8}, np.arange(33)))["all"]
    assert not prior.fits
    assert f"misses the CDF by {prior.max_error:.3f}" in repr(prior)


@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e9, 0), (0.01, 300)])
def test_fitting_is_unit_free(factor, shift):
    stones = generated(4)
    moved = stones.assign(
        lower=stones["lower"] * factor + shift, upper=stones["upper"] * factor + shift
    )
    levels = [0.001, 0.3, 0.9]
    np.testing.assert_allclose(
        (elicit(moved)["all"].ppf(levels) - shift) / factor, elicit(stones)["all"].ppf(levels)
    )


def test_all_stones_in_one_bin_give_a_prior_as_wide_as_the_bin():
    prior = elicit(sheet({"a": [0, 0, 0, 0, 20, 0, 0]}))["all"]
    assert prior.ppf([0.025, 0.5, 0.975]) == pytest.approx([10, 15, 20], abs=0.5)


def test_stones_in_an_open_bin_stay_within_a_few_bins_of_its_edge():
    prior = elicit(sheet({"a": [1, 3, 6, 5, 3, 0, 2], "b": [0, 0, 10, 30, 35, 0, 5]}))["all"]
    assert 50 < prior.ppf(0.975) < 100


def test_experts_weigh_equally_however_many_stones_they_have():
    prior = elicit(sheet({"few": [20, 0, 0], "many": [0, 0, 100]}, [0, 1, 5, 6]))["all"]
    assert prior.cdf([1, 5]) == pytest.approx(0.5, abs=0.02)
    assert prior.pdf(3) < 0.001 * prior.pdf(0.5)


def test_experts_may_have_bins_of_their_own():
    stones = pd.concat([sheet({"a": [10, 10]}, [0, 2, 4]), sheet({"b": [5, 15]}, [1, 2, 3])])
    assert elicit(stones)["all"].elicited.to_dict() == pytest.approx(
        {0: 0, 1: 0.125, 2: 0.375, 3: 0.875, 4: 1}
    )


def test_groups_are_fitted_apart_even_when_their_experts_share_names():
    stones = pd.concat(
        [sheet().assign(group="firms"), sheet({"Ana": COUNTS["Ben"]}).assign(group="academics")]
    )
    priors = elicit(stones)
    assert list(priors) == ["firms", "academics"]
    assert priors["academics"].distribution == priors["firms"].experts["Ben"].distribution


@pytest.mark.parametrize(
    "kept",
    [
        sheet().query("stones > 0"),
        sheet().replace([np.inf, -np.inf], np.nan),
        sheet().assign(stones=lambda rows: rows["stones"].astype("Int64").replace(0, pd.NA)),
        sheet().astype(str).rename(columns=lambda name: f" {name.title()}"),
        sheet().sample(frac=1, random_state=0),
        pl.from_pandas(sheet()),
        wide(),
        wide().replace(0, np.nan).assign(notes="by phone", Total=[20, 100]),
        wide().set_index("expert"),
        wide().drop(columns="expert").iloc[:, ::-1],
        wide().rename(columns={"0-5%": "0-4.9%", "5-10%": "5-9.9%"}),
        pd.concat([wide(), wide().sum().to_frame().T.assign(expert="Total")]),
    ],
)
def test_sheets_as_people_keep_them_give_the_same_prior(kept):
    levels = [0.01, 0.5, 0.99]
    np.testing.assert_allclose(elicit(kept)["all"].ppf(levels), elicit(sheet())["all"].ppf(levels))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"upper": 7}, "overlapping"),
        ({"lower": 5, "upper": 0}, "reversed"),
        ({"stones": -1}, "negative stones"),
        ({"lower": np.nan, "upper": np.nan}, "no edge"),
    ],
)
def test_a_faulty_bin_is_refused_naming_the_expert(changes, cause):
    stones = sheet()
    stones.loc[9, list(changes)] = list(changes.values())
    with pytest.raises(InputError, match=f"'Ben' has .*{cause}"):
        elicit(stones)


@pytest.mark.parametrize(
    ("stones", "message"),
    [
        (sheet({**COUNTS, "Cai": [0] * 7}), "'Cai' placed no stones"),
        (sheet().drop(columns="upper"), "'upper' is not a column"),
        (sheet().replace("Ben", None), "'expert' is blank"),
        (sheet({"a": [5, 15]}, [-np.inf, 0, np.inf]), "no scale"),
        (sheet().replace("Ben", "Ana."), "several ways"),
        (wide().assign(negative=2), "'negative' holds numbers"),
        (wide().rename(columns={"0-5%": "0-4%"}), "'0-4%' and '5-10%' are ambiguous"),
        (wide().rename(columns={"0-5%": "0-6%"}), "overlap"),
        (pd.DataFrame({"expert": ["a"]}), "a column for each bin"),
    ],
)
def test_a_sheet_that_cannot_be_read_is_refused_with_the_cause(stones, message):
    with pytest.raises(InputError, match=message):
        elicit(stones)
