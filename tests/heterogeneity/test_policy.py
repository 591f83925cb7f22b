import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesrct as rct
from bayesrct.heterogeneity.inference import cross_fitting_of
from bayesrct.heterogeneity.tree_search import best_tree, treats

QUICK = {"n_trees": 50, "n_splits": 10, "seed": 1, "n_jobs": 1}


def brute_force(questions, reward, rows, depth):
    """The best total reward of any tree of these yes-or-no questions."""
    best = max(reward[rows].sum(), 0)
    for yes in questions if depth else []:
        sides = [brute_force(questions, reward, rows & side, depth - 1) for side in (yes, ~yes)]
        best = max(best, sum(sides))
    return best


@pytest.mark.parametrize(
    ("depth", "n_codes"), [(1, [25, 3]), (2, [25, 2, 25]), (2, [4, 3, 2]), (3, [5, 3, 4])]
)
def test_the_tree_equals_a_brute_force_search(depth, n_codes):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        codes = np.array([rng.integers(count, size=40) for count in n_codes], np.uint32)
        reward = rng.normal(size=40)
        everyone = np.ones(40, bool)
        questions = [row <= code for row in codes for code in np.unique(row)[:-1]]
        tree = best_tree(codes, reward, rows=everyone, depth=depth, threads=1 + seed % 2)
        assert reward @ treats(tree, codes) == pytest.approx(
            brute_force(questions, reward, everyone, depth)
        )


def test_the_printed_rule_is_the_best_over_every_set_of_levels_and_either_side_for_missing_values():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(
            {
                "age": rng.choice([20, 30.5, 41, 52, 60, np.nan], 90),
                "job": rng.choice([*"abc", None], 90),
            }
        )
        frame = frame.assign(treat=np.arange(90) % 2, y=rng.normal(size=90))
        forest = rct.causal_forest("y ~ age + job", frame, **QUICK)
        reward = cross_fitting_of(forest).scores.values()
        questions = [
            frame.age.fillna(end) <= cut for end in (0, 99) for cut in (0, 20, 30.5, 41, 52, 60)
        ]
        questions += [
            frame.job.isin(list(levels)) for levels in ("a", "b", "c", "ab", "ac", "bc", "abc")
        ]
        best = brute_force(
            [question.to_numpy() for question in questions], reward, np.ones(90, bool), depth=2
        )
        assert reward @ forest.hte.policy().predict(frame) == pytest.approx(best)


@pytest.fixture(scope="module")
def trial():
    """Treatment gains 2 for farmers and fishers who are over 40, or of unknown age, and
    nothing for the others.
    """
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(18, 70, 1500) * 1.0, "other": rng.normal(size=1500)})
    frame["job"] = rng.choice(["farmer", "trader", "fisher", "clerk"], 1500)
    frame.loc[::10, "age"] = np.nan
    frame["gains"] = frame.job.isin(["farmer", "fisher"]) & ~(frame.age <= 40)
    frame["treat"] = rng.integers(2, size=1500)
    return frame.assign(y=2 * frame.treat * frame.gains + 0.2 * rng.normal(size=1500))


@pytest.fixture(scope="module")
def rule(trial, method):
    return method("y ~ age + job + other", trial).hte.policy(cost=10, value=10)


def test_a_true_rule_is_found_worded_and_valued(rule, trial):
    conditions = set(rule.sentences[0].removeprefix("Treat if ").removesuffix(".").split(", and "))
    assert conditions == {"job is 'farmer' or 'fisher'", "age is above 40 (or missing)"}
    assert rule.predict(trial).tolist() == trial.gains.tolist()
    share = trial.gains.mean()
    assert rule.share == pytest.approx(share)
    truth = [10 * share, 10 * (1 - share), 20 * share * (1 - share)]
    assert rule.gains.estimate.values == pytest.approx(truth, abs=0.2)
    assert rule.value == rule.gains.estimate.sel(against="no one")
    assert rule.beats_blanket
    assert "It beats both" in repr(rule)


def test_a_saved_rule_predicts_for_every_row_of_a_new_frame(rule, tmp_path):
    rct.save(rule, tmp_path / "rule.nc")
    loaded = rct.load(tmp_path / "rule.nc")
    assert repr(loaded) == repr(rule)
    new = pd.DataFrame(
        {"job": [" fisher", "fisher", "clerk", None], "age": [41, 40, 60, None]}, index=list("abcd")
    )
    assert loaded.predict(new).to_dict() == {"a": True, "b": False, "c": False, "d": False}
    assert loaded.predict(pl.from_pandas(new)).tolist() == [True, False, False, False]
    with pytest.raises(rct.InputError, match="'age'"):
        loaded.predict(new.drop(columns="age"))
    with pytest.raises(rct.InputError, match="never saw"):
        loaded.predict(new.assign(job="miner"))


def test_a_rule_keeps_to_its_columns_and_says_when_a_blanket_rule_is_best(trial):
    hte = rct.causal_forest("y ~ age + job + other", trial, **QUICK).hte
    assert hte.policy(cost=1, columns="gains", data=trial).sentences == [
        "Treat if gains is 1.",
        "Treat no one else.",
    ]
    too_dear = hte.policy(cost=50)
    assert too_dear.sentences == ["Treat no one."]
    assert not too_dear.predict(trial).any()
    assert not too_dear.beats_blanket
    assert "treating no one looks better" in " ".join(repr(too_dear).split())


def test_a_category_of_many_levels_is_split_into_its_best_two_sets():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"district": rng.integers(12, size=900), "treat": np.arange(900) % 2})
    frame["y"] = frame.treat * np.where(frame.district % 3, 1, -1) + 0.3 * rng.normal(size=900)
    rule = rct.causal_forest("y ~ C(district)", frame, **QUICK).hte.policy(1)
    assert rule.predict(frame).tolist() == (frame.district % 3 > 0).tolist()


def test_a_search_past_the_limit_is_refused_at_once(simulate):
    with pytest.raises(rct.LimitError, match="Lower depth="):
        rct.causal_forest("y ~ .", simulate(1000, p=12), **QUICK).hte.policy(depth=3)


def test_without_heterogeneity_the_gain_is_centred_on_zero_though_the_tree_fits_noise(simulate):
    rules = [
        rct.causal_forest("y ~ .", simulate(300, seed=seed), **QUICK).hte.policy(cost=1)
        for seed in range(25)
    ]
    gains = pd.DataFrame([rule.gains.estimate.to_series() for rule in rules])
    assert (gains.mean().abs() < 3 * gains.sem()).all()
    assert all(len(rule.sentences) > 1 for rule in rules)
    assert sum("No rule was shown to beat" in repr(rule) for rule in rules) >= 23


@pytest.mark.parametrize("of_trial", ["float32", "float64"])
@pytest.mark.parametrize("last_left_out", [1, 2, 3, 4])
def test_a_rule_means_its_words_in_the_single_precision_of_a_stata_file(of_trial, last_left_out):
    tenths = 1 + np.arange(200) % 5
    frame = pd.DataFrame({"land": (tenths / 10).astype(of_trial), "treat": np.arange(200) % 2})
    frame["y"] = 2 * frame.treat * (tenths > last_left_out) + 0.1 * np.random.default_rng(0).normal(
        size=200
    )
    rule = rct.causal_forest("y ~ land", frame, **QUICK).hte.policy(1, cost=1)
    cut = float(rule.sentences[0].removeprefix("Treat if land is above ").removesuffix("."))
    assert last_left_out / 10 <= cut < (last_left_out + 1) / 10
    for dtype in ("float32", "float64"):
        new = pd.DataFrame({"land": (tenths / 10).astype(dtype)})
        assert rule.predict(new).tolist() == (tenths > last_left_out).tolist()


def test_a_year_has_no_comma_and_nearly_everyone_is_not_called_everyone():
    frame = pd.DataFrame({"born": 1900 + np.arange(600) // 4, "treat": np.arange(600) % 2})
    frame["y"] = frame.treat * np.where(frame.born > 1900, 10, -10) + 0.1 * np.random.default_rng(
        0
    ).normal(size=600)
    rule = rct.causal_forest("y ~ born", frame, **QUICK).hte.policy(1)
    assert rule.sentences[0] == "Treat if born is above 1900."
    assert "treats over 99%" in " ".join(repr(rule).split())


def test_a_column_that_the_treatment_changed_is_warned_of_wherever_it_is_named(trial):
    hte = rct.causal_forest("y ~ age + job", trial, **QUICK).hte
    is_lost = (trial.index % 10 == 0) | ((trial.treat == 1) & (trial.index % 2 == 0))
    later = trial.assign(spent=np.exp(trial.other + trial.treat), answer=trial.other.mask(is_lost))
    for ask in (
        lambda: hte.policy(1, columns="spent", data=later),
        lambda: hte.targeting(cost="spent", data=later),
        lambda: hte.projection("spent", later),
        lambda: hte.rate(rule="answer", data=later),
    ):
        with pytest.warns(UserWarning, match="measured after treatment") as caught:
            ask()
        assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        hte.policy(1, columns=["other", "gains"], data=later)
