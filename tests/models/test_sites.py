import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from tests.trials import assert_mean, assert_same_posterior, households

SITES = "(1 + treat | site)"


@pytest.fixture
def cells():
    return rct.datasets.microcredit_cells("profit")


def model(terms, cells, **options):
    return rct.Model(f"mean ~ {terms}", cells, n="n", sd="sd", **options)


def test_cell_summaries_give_the_posterior_of_their_microdata():
    data = households().assign(owner=lambda rows: (rows.x > 0.5) * 1)
    data.loc[0, "owner"] = 2  # a cell of one, which has no SD
    cells = (
        data.groupby(["site", "treat", "owner"]).y.agg(y="mean", n="size", sd="std").reset_index()
    )
    formula = f"y ~ treat * owner + {SITES}"
    models = rct.Model(formula, data), rct.Model(formula, cells, n="n", sd="sd")
    assert models[0].priors.equals(models[1].priors)
    fits = [one.fit(seed=seed) for seed, one in enumerate(models)]
    written = [fit.rct.as_written().posterior for fit in fits]
    for name in ("effect", "effect_site_sd"):
        assert_same_posterior(*(fit.posterior[name] for fit in fits))
    assert_same_posterior(*(posterior["sigma_ratio"].squeeze() for posterior in written))
    assert_same_posterior(*(posterior["sigma"][..., 0] for posterior in written))
    assert fits[0].rct.own_estimates()["sd"].values == pytest.approx(
        fits[1].rct.own_estimates()["sd"].values
    )


def test_a_cell_for_each_cluster_keeps_the_clustering():
    data = households(sites=3)
    cells = (
        data.groupby(["site", "village", "treat"]).y.agg(y="mean", n="size", sd="std").reset_index()
    )
    first = rct.fit(f"y ~ treat + {SITES}", data, cluster="village", seed=1)
    second = rct.fit(f"y ~ treat + {SITES}", cells, cluster="village", n="n", sd="sd", seed=2)
    assert_same_posterior(*(fit.rct.site_effects().sel(site=1) for fit in (first, second)))
    assert first.rct.own_estimates()["sd"].values == pytest.approx(
        second.rct.own_estimates()["sd"].values
    )


def test_a_site_with_one_arm_or_a_constant_arm_has_a_proper_posterior():
    data = households()
    data = data[(data.site != 0) | (data.treat == 0)].copy()
    data.loc[(data.site == 1) & (data.treat == 0), "y"] = 0.0
    fit = rct.fit(f"y ~ treat + {SITES}", data, seed=1)
    for found in (fit.posterior.to_dataset(), fit.rct.pooling(), fit.rct.heterogeneity()):
        assert np.isfinite(found).all().to_dataarray().all()
    assert np.isnan(fit.rct.own_estimates()["mean"][0])
    assert fit.rct.site_weights()[0] == 0
    assert "The site 0 lacks an arm" in " ".join(fit.rct.summary().attrs["notes"])


def test_cluster_labels_are_local_and_a_site_without_them_was_randomised_individually():
    data = households().assign(village=lambda rows: rows.village.where(rows.site > 0))
    data.loc[data.site == 4, "y"] *= 100
    fits = [
        rct.fit(f"y ~ treat + {SITES}", rows, cluster="village", seed=1)
        for rows in (data, data.assign(village=data.village + 100 * data.site))
    ]
    assert fits[0].rct.effect().equals(fits[1].rct.effect())
    sd = (
        fits[0]
        .rct.as_written()
        .posterior["sd"]
        .median(["chain", "draw"])
        .to_series()
        .filter(like="village")
    )
    assert list(sd.index) == [f"sd(1|village)[{site}]" for site in range(1, 5)]
    assert sd.iloc[-1] > 20 * sd.iloc[:-1].max()


def test_the_clustered_microcredit_trials_sample_cleanly_under_default_priors(shared_csv):
    fit = rct.fit(f"profit ~ treat + {SITES}", shared_csv("microcredit"), cluster="cluster", seed=1)
    assert fit.attrs["divergences"] == 0
    assert fit.attrs["min_ess_bulk"] > 1000


def test_a_ridge_with_many_controls_in_one_trial_is_ridge_regression_on_standardised_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 50)) * np.geomspace(0.01, 100, 50)
    data = pd.DataFrame(x).add_prefix("x").assign(treat=np.arange(40) % 2)
    data["y"] = data.treat + data.x0 * 100 + rng.normal(size=40)
    priors = {"sigma": 1.0, "Intercept": rct.Prior("Flat"), "treat": rct.Prior("Flat")}
    formula = f"y ~ treat + ridge({', '.join(data.columns[:50])}, scale=0.3)"
    fit = rct.fit(formula, data, sigma_by=[], priors=priors, likelihood="model", seed=1)
    design = np.column_stack(
        [np.ones(40), data.treat, (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)]
    )
    expected = np.linalg.solve(
        design.T @ design + np.diag([0, 0] + [0.3**-2] * 50), design.T @ data.y
    )
    assert_mean(fit.rct.effect(), expected[1])
    assert_mean(fit.posterior["coefficient"].sel(term="ridge[x0]"), expected[2])
    assert fit.rct.ridge_coefficients().index[0] == (
        "control_mean",
        f"x{np.abs(expected[2:]).argmax()}",
    )


def test_more_site_covariates_than_sites_are_refused_outside_a_ridge(cells):
    sites = rct.datasets.microcredit_sites()
    names = list(sites.columns[1:])
    for terms in (f"treat + {' + '.join(names)}", f"treat + treat:({' + '.join(names)})"):
        with pytest.raises(rct.InputError, match=r"7 sites can't tell apart 7 covariates.*ridge"):
            model(f"{terms} + {SITES}", cells, site_data=sites)
    with pytest.raises(rct.InputError, match="ridge"):
        rct.MetaModel(
            f"estimate ~ {' + '.join(names)} + (1|site)", sites.assign(estimate=np.arange(7), se=1)
        )
    assert (
        len(
            model(
                f"treat * ridge({', '.join(names)}) + {SITES}", cells, site_data=sites
            ).priors.filter(like="ridge[", axis=0)
        )
        == 14
    )


def test_site_dummies_and_duplicates_are_not_mistaken_for_too_many_covariates(cells):
    sites = rct.datasets.microcredit_sites().assign(again=lambda rows: rows.apr)
    assert (
        "treat:apr"
        in model("treat * apr + C(site) + (0 + treat | site)", cells, site_data=sites).priors.index
    )
    assert (
        "again" not in model(f"treat + apr + again + {SITES}", cells, site_data=sites).priors.index
    )


def test_a_table_of_sites_gives_the_same_model_as_merged_columns(cells):
    sites, terms = rct.datasets.microcredit_sites(), f"treat * apr + {SITES}"
    expected = model(terms, cells.merge(sites)).priors
    untidy = sites.assign(site=sites.site + " ", n=0).iloc[::-1]
    for table in (
        sites,
        sites.set_index("site"),
        sites.set_index("site").rename_axis(None),
        untidy,
    ):
        assert model(terms, cells.set_axis([0] * len(cells)), site_data=table).priors.equals(
            expected
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sites: sites[1:], "'apr' is missing for 'Mexico'"),
        (
            lambda sites: sites.assign(apr=sites.apr.where(sites.site != "India")),
            "'apr' is missing for 'India'",
        ),
        (lambda sites: pd.concat([sites, sites[:1]]), "several rows for the site 'Mexico'"),
        (lambda sites: sites.rename(columns={"site": "country"}), "needs a column named like"),
        (lambda sites: sites.assign(site=sites.site.str.upper()), "same labels"),
        (lambda sites: sites.assign(treat=1), "'treat' is both in the data and in site_data"),
    ],
)
def test_a_bad_table_of_sites_is_refused_by_name(change, message, cells):
    with pytest.raises(rct.InputError, match=message):
        model(f"treat * apr + {SITES}", cells, site_data=change(rct.datasets.microcredit_sites()))
