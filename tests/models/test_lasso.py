import numpy as np
import pandas as pd
import pytest

import bayesrct as rct

NAMES = [f"x{at}" for at in range(40)]
LASSO = f"lasso({', '.join(NAMES)})"


def trial(n=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, len(NAMES))), columns=NAMES)
    frame["treat"] = rng.permutation(n) % 2
    frame["noise"] = rng.normal(size=n)
    frame["y"] = frame.treat + 2 * frame.x3 - frame.x7 + rng.normal(size=n)
    return frame


def spec_of(formula, frame, **design):
    return rct.Model(formula, frame, **design)._model.spec


def chosen(formula, frame, **design):
    return next(
        note.facts["chosen"]
        for note in spec_of(formula, frame, **design).notes
        if note.kind == "lasso_choice"
    )


def test_the_fit_is_that_of_the_other_terms_and_the_covariates_chosen(tmp_path):
    rct.save(rct.fit(f"y ~ treat + noise + {LASSO}", trial(), seed=1), tmp_path / "fit.nc")
    summary = rct.load(tmp_path / "fit.nc").rct.summary()
    pd.testing.assert_frame_equal(
        summary, rct.fit("y ~ treat + noise + x3 + x7", trial(), seed=1).rct.summary()
    )
    assert any(
        "chose 2 of its 40 candidates: 'x3', 'x7'" in note for note in summary.attrs["notes"]
    )


def test_a_covariate_that_predicts_only_the_arm_is_chosen_too():
    frame = trial()
    frame["y"] -= frame.treat
    frame["x20"] += frame.treat
    assert chosen(f"y ~ treat + {LASSO}", frame) == ["x3", "x7", "x20"]


def test_the_choice_does_not_depend_on_units_or_on_the_order_of_rows():
    frame = (
        trial()
        .sample(frac=1, random_state=0)
        .assign(y=lambda d: d.y * 1e-7, x3=lambda d: 2000 + d.x3 * 1e6)
    )
    assert chosen(f"y ~ treat + {LASSO}", frame) == ["x3", "x7"]


def test_noise_that_is_shared_inside_clusters_is_not_taken_for_signal():
    frame = trial(60).assign(y=lambda d: d.noise).rename_axis("village").reset_index()
    people = frame.loc[frame.index.repeat(20)].assign(
        y=lambda d: d.y + np.random.default_rng(1).normal(size=len(d))
    )
    assert chosen(f"y ~ treat + {LASSO}", people, cluster="village") == []
    assert len(chosen(f"y ~ treat + {LASSO}", people)) > 10


def test_what_the_other_terms_or_the_strata_explain_is_not_chosen():
    frame = trial().assign(
        copy=lambda d: d.x3, block=lambda d: d.x7 > 0, level=lambda d: 5.0 * (d.x7 > 0)
    )
    assert chosen("y ~ treat + x3 + lasso(x3, copy, level, x1)", frame, strata="block") == []


def test_a_category_comes_in_whole_and_only_chosen_covariates_are_filled_in():
    frame = trial().assign(region=np.arange(400) % 4)
    frame["y"] += 4 * (frame.region == 2)
    frame.loc[:20, ["x3", "x1"]] = np.nan
    names = [
        column.name
        for column in spec_of("y ~ treat + lasso(C(region), x1, x3, x7) - x7", frame).columns
    ]
    assert names == [
        "Intercept",
        "treat",
        "region[1]",
        "region[2]",
        "region[3]",
        "x3",
        "x3 (missing)",
    ]


def test_there_may_be_more_candidates_than_rows():
    frame = trial(36).assign(y=lambda d: d.y + 8 * d.x3)
    assert "x3" in chosen(f"y ~ treat + {LASSO}", frame)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("treat * lasso(x1, x2)", "as a term of its own"),
        ("treat + x3:lasso(x1, x2)", "as a term of its own"),
        ("treat + lasso(x1, treat)", "is inside"),
        ("treat + lasso(x1, y)", "also on the right"),
        ("treat + lasso(x1 + x2)", r"as in lasso\(a, b\)"),
        ("treat + lasso(x1, alpha=1)", "its own penalty"),
    ],
)
def test_a_lasso_that_is_not_a_list_of_controls_is_refused(terms, message):
    with pytest.raises(rct.InputError, match=message):
        rct.Model(f"y ~ {terms}", trial())


def test_a_candidate_that_was_not_chosen_still_has_its_curve(tmp_path):
    frame = trial(2000).assign(y=lambda d: d.y + (d.treat - 0.5) * d.x20)
    assert "x20" not in chosen(f"y ~ treat + {LASSO}", frame)
    rct.save(rct.fit(f"y ~ treat + {LASSO}", frame, seed=1), tmp_path / "fit.nc")
    curve = rct.load(tmp_path / "fit.nc").rct.effect_curve("x20", at=[-1, 1])
    assert (abs(curve.mean(["chain", "draw"]) - [0, 2]) < 3 * curve.std(["chain", "draw"])).all()
    assert (curve.std(["chain", "draw"]) < 0.15).all()


def test_candidates_may_outnumber_the_columns_that_a_formula_can_have():
    frame = trial().assign(y=lambda d: d.y.mask(d.index < 20))
    more = pd.DataFrame(np.random.default_rng(1).normal(size=(400, 560))).add_prefix("z")
    fit = rct.fit(f"y ~ treat + lasso({', '.join([*NAMES, *more])})", frame.join(more), seed=1)
    wanted = rct.fit("y ~ treat + x3 + x7", frame, seed=1)
    pd.testing.assert_frame_equal(fit.rct.summary(), wanted.rct.summary())
    assert fit.rct.attrition().equals(wanted.rct.attrition())


def test_candidates_past_the_limit_are_refused():
    ids = pd.DataFrame({f"id{at}": np.arange(400).astype(str) for at in range(13)}).radd("unit ")
    with pytest.raises(rct.LimitError, match="more than 5,000 columns"):
        spec_of(f"y ~ treat + lasso({', '.join(ids)})", trial().join(ids))


@pytest.mark.parametrize("special", ["a", "z"])
def test_a_category_is_chosen_for_one_level_whether_or_not_that_sorts_first(special):
    frame = trial(n=2000)
    frame["kind"] = np.resize([special, *"bcdefghijklm"], 2000)
    frame["y"] = np.random.default_rng(1).normal(0.5 * (frame.kind == special))
    assert chosen("y ~ treat + lasso(kind, x0)", frame) == ["kind"]
