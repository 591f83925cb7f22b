"""What the families with a baseline share: their Bambi models, and every question of a fit."""

import numpy as np
import pytest

import bayesrct as rct
from bayesrct.families import get_family
from bayesrct.posterior.rows import FittedRows
from tests.answers import answers
from tests.bambi_models import Built
from tests.families import test_ordinal, test_survival

MODELS = {
    "ordinal": ("health", test_ordinal.patients, {}),
    "survival": ("Surv(time, died)", test_survival.patients, {"horizon": 1.5}),
}


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
@pytest.mark.parametrize("name", MODELS)
def test_bambi_s_likelihood_of_the_user_s_rows_is_the_family_s(name):
    outcome, patients, options = MODELS[name]
    frame = patients(60)
    prior = rct.Prior("Normal", mu=0.3, sigma=0.01)
    exported = Built.exported(
        rct.Model(f"{outcome} ~ treat + x", frame, family=name, priors={"treat": prior}, **options)
    )
    # A prior in outcome units is none on a log ratio.
    assert f"treat ~ Normal(mu: 0.0, sigma: {get_family(name).log_ratio_sd:.1f})" in str(
        exported.bambi
    )

    draws = exported.draws(2)
    (rows,) = FittedRows.blocks(exported.spec, draws)
    assert list(map(exported.log_likelihood, exported.points(2))) == pytest.approx(
        rows.log_likelihood().sum(axis=1)
    )

    tree = exported.tree(2)
    exported.bambi.compute_log_likelihood(tree, data=frame.head(3))
    (found,) = tree["log_likelihood"].data_vars.values()
    np.testing.assert_allclose(found[0], rows.log_likelihood()[:, :3])
    exported.bambi.predict(tree, data=frame.head(3))
    predicted = tree["posterior"][exported.bambi.family.likelihood.parent][0]
    if name == "survival":
        np.testing.assert_allclose(predicted, np.exp(rows.fitted.eta[:, :3]))
    else:
        observed = predicted.to_numpy()[:, range(3), frame.score[:3] - 1]
        np.testing.assert_allclose(np.log(observed), rows.log_likelihood()[:, :3])


@pytest.mark.filterwarnings("ignore::bayesrct.ConvergenceWarning")
@pytest.mark.parametrize("name", MODELS)
def test_priors_decisions_subgroups_and_sites_are_answered_with_take_up_and_weights(name):
    outcome, patients, options = MODELS[name]
    frame = patients(240).assign(
        site=np.arange(240) // 60, old=np.arange(240) % 3 == 0, w=1 + np.arange(240) % 5
    )
    frame["took"] = frame.treat * (frame.x > -0.5)
    formula = f"{outcome} ~ treat * old + (1 + treat | site)"
    fit = rct.fit(
        formula,
        frame,
        family=name,
        takeup="took",
        weights="w",
        seed=1,
        chains=1,
        draws=60,
        **options,
    )
    found = answers(fit, skip=["report"])
    wanted = [
        "summary",
        "with_prior",
        "compare_priors",
        "cost_benefit",
        "subgroups",
        "pooling",
        "complier_effect",
    ]
    assert [question for question in wanted if str(found[question]).startswith("refused")] == []
