import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.estimands import ridge
from bayesrct.posterior.sampling import sample

SITES = rct.datasets.microcredit_sites().sort_values("site")
NAMES = list(SITES.columns[1:])
OWN = rct.datasets.microcredit_estimates("profit")


def exact(scale, se):
    """The coefficients' posterior means with a site SD of 8 and a flat prior on the effect."""
    x = np.column_stack([np.ones(7), (SITES[NAMES] - SITES[NAMES].mean()) / SITES[NAMES].std()])
    weighted = x.T / (se**2 + 64)
    return np.linalg.solve(weighted @ x + np.diag([0] + [scale**-2] * 7), weighted @ OWN.estimate)[
        1:
    ]


@pytest.fixture(scope="module")
def fit():
    """Cells of very different sizes, with known SDs, whose site dummies leave each
    site's difference in means.
    """
    formula = (
        f"mean ~ treat + treat:ridge({', '.join(NAMES)}, scale=0.5) + C(site) + (0 + treat | site)"
    )
    priors = {name: rct.Prior("Flat") for name in ("Intercept", "treat", "C(site)")} | {
        "sd(treat|site)": 8,
        "sigma": 300,
    }
    cells = rct.datasets.microcredit_cells("profit")
    found = rct.fit(
        formula,
        cells,
        n="n",
        sd="sd",
        sigma_by=[],
        priors=priors,
        site_data=SITES,
        likelihood="model",
        seed=1,
    )
    return found, 300 * np.sqrt(
        (1 / cells.groupby(["site", "treat"]).n.sum()).groupby("site").sum().to_numpy()
    )


def test_site_covariates_are_standardised_over_sites_and_ranked_beyond_monte_carlo_noise(fit):
    table, expected = fit[0].rct.ridge_coefficients().loc["effect"], exact(0.5, fit[1])
    # The plain mean of these draws has an error of 0.008.
    assert table["mean"][NAMES].values == pytest.approx(expected, abs=0.002)
    assert list(table.index) == [NAMES[at] for at in np.argsort(-np.abs(expected))]
    assert table["rank"].tolist() == list(range(1, 8))


def test_the_path_refits_at_each_scale():
    formula = f"estimate ~ ridge({', '.join(NAMES)}, scale=1) + (1|site)"
    fit = rct.meta(
        formula, OWN, site_data=SITES, priors={"sd(effect)": 8, "effect": rct.Prior("Flat")}, seed=1
    )
    path = fit.rct.ridge_path([0.25, 3]).loc["effect"]
    for scale in (0.25, 3):
        assert path[scale][NAMES].values == pytest.approx(
            exact(scale, OWN.se.to_numpy()), abs=0.02 * scale
        )
    with pytest.raises(rct.InputError, match="positive"):
        fit.rct.ridge_path([0, 1])


def test_a_fit_without_a_ridge_says_so():
    with pytest.raises(rct.BayesRCTError, match="no ridge"):
        rct.meta("estimate ~ 1", OWN, seed=1).rct.ridge_coefficients()


def test_a_reweighted_path_has_the_means_of_a_fit_at_each_scale(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"treat": np.arange(200) % 2, "a": rng.normal(size=200)})
    is_nonzero = rng.logistic(1 + data.a + data.treat * data.a) > 0
    data["y"] = is_nonzero * rng.lognormal(0.5 * data.a)

    def fit(scale):
        formula = f"y ~ treat * ridge(a, scale={scale})"
        return rct.fit(formula, data, family="hurdle_lognormal", seed=1)

    sampled = []
    monkeypatch.setattr(ridge, "sample", lambda *given: sampled.append(1) or sample(*given))
    path = fit(1).rct.ridge_path([0.7, 5])
    direct = fit(0.7).rct.ridge_coefficients().reindex(path.index)
    assert len(sampled) == 1
    assert ((path[0.7] - direct["mean"]).abs() < 0.1 * direct["sd"]).all()
    assert ((path[5] - direct["mean"]).abs() > 0.2 * direct["sd"]).any()
