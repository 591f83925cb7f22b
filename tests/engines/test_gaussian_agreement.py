"""The collapsed engine has the Bambi model's posterior. Nothing is compiled by PyTensor, and
nothing sampled by NUTS.

Given the parameters that the collapsed engine samples, Bambi's density is normal in all the others.
So its gradient gives their integral, which must be the collapsed density, and their distribution,
which must be that of the draws.
"""

import numba
import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import optimize, special

from bayesrct.engines.bambi.sampler import by_mode
from bayesrct.engines.bambi.units import InUnits
from bayesrct.engines.collapsed.density import MarginalDensity
from bayesrct.engines.collapsed.kernel import parameters
from bayesrct.engines.collapsed.plan import make_plan
from bayesrct.engines.collapsed.reduction import reduce
from bayesrct.engines.collapsed.sampler import draws_at
from bayesrct.engines.draws import Settings
from bayesrct.engines.mcmc.mixing import Run
from benchmarks.engine_agreement import GAUSSIAN, two_modes
from tests.bambi_models import Built, log_volume

DRAWS = 4000


@numba.njit
def constrain(point, layout):
    return parameters.constrain(point, layout, point.copy())


def integrated(draws):
    """The coefficients and the groups' effects, as a row for each draw of one chain."""
    return np.column_stack(
        [
            values[0].reshape(values.shape[1], -1)
            for values in (draws.coefficients, *draws.group_effects)
        ]
    )


class BambiSide:
    """Its coordinates are `outer`, which the collapsed engine samples too, and the rest."""

    def __init__(self, model):
        modes = by_mode({key: model.prior(key) for key in model.priors})
        self.modes = [
            (Built(model.with_priors({"treat": own["treat"]} if len(modes) > 1 else {})), mass)
            for own, mass in modes
        ]
        self.built = self.modes[0][0]
        pymc = self.built.model
        is_outer = [self._is_sampled(model, pymc, one) for one in pymc.free_RVs]
        self.outer = np.repeat(is_outer, [value.size for value in pymc.initial_point(0).values()])
        self._densities = [self._with_gradient(built) for built, _ in self.modes]

    @staticmethod
    def _is_sampled(model, pymc, variable):
        is_bounded = not isinstance(pymc.rvs_to_transforms[variable], InUnits | None)
        return is_bounded or (variable.name == "x" and model.prior("x").name == "StudentT")

    @staticmethod
    def _with_gradient(built):
        logp = built.model.logp()
        return built.function(
            [logp, pt.concatenate([part.ravel() for part in pt.grad(logp, built.model.value_vars)])]
        )

    def _point(self, outer, inner):
        step = np.empty(len(self.outer))
        step[self.outer] = outer
        step[~self.outer] = inner
        return self.built.start + step

    def draws(self, outer, inner_rows):
        return self.built.bambi.read_draws(
            self.built.values([self._point(outer, inner) for inner in inner_rows])
        )

    def integrate(self, outer):
        """The log of the integral over the inner coordinates, and the means and
        variances of what they stand for.
        """
        size = np.sum(~self.outer)
        log_masses = []
        means = []
        squares = []
        for density, (_, log_weight) in zip(self._densities, self.modes, strict=True):
            logps, gradients = zip(
                *(density(self._point(outer, inner)) for inner in (0, *np.eye(size))), strict=True
            )
            gradient, *moved = np.array(gradients)[:, ~self.outer]
            precision = gradient - moved
            covariance = np.linalg.inv((precision + precision.T) / 2)
            mode = covariance @ gradient
            log_masses.append(
                log_weight + logps[0] + gradient @ mode / 2 + np.linalg.slogdet(covariance)[1] / 2
            )
            mean, *moved = integrated(
                self.draws(outer, [mode, *(mode + np.linalg.cholesky(covariance).T)])
            )
            means.append(mean)
            squares.append(np.sum((moved - mean) ** 2, axis=0))
        weights = special.softmax(log_masses)
        mean = weights @ means
        return (
            special.logsumexp(log_masses),
            mean,
            weights @ (np.array(squares) + (means - mean) ** 2),
        )


@pytest.mark.parametrize("name", GAUSSIAN)
def test_the_collapsed_density_and_draws_are_the_bambi_model_s(name):
    model = GAUSSIAN[name]()._model
    spec = model.spec
    plan = make_plan(model)
    reduction = reduce(model, plan)
    layout = reduction.layout
    bambi = BambiSide(model)
    sampled_keys = [
        key for key, places in reduction.values.items() if places[0] < len(layout.prior_kind)
    ]
    # The coefficient of x, where its prior is not normal, is the first sampled value.
    x = [
        at
        for at, column in enumerate(spec.columns)
        if column.name == "x" and model.prior("x").name == "StudentT"
    ]

    def as_vector(scales, correlation, coefficients):
        logs = [np.log(scales[key]).ravel() for key in sampled_keys]
        return np.concatenate(
            [*logs, correlation[tuple(layout.pair.T)], coefficients / spec.outcome_sd]
        )

    def ours(point):
        _, value, _, _, cholesky = constrain(point, layout)
        scales = {key: value[places] for key, places in reduction.values.items()}
        return as_vector(scales, cholesky @ cholesky.T, value[: len(x)])

    def theirs(outer):
        draws = bambi.draws(outer, [0])
        return as_vector(
            draws.scales, draws.correlations[plan.sloped][0, 0], draws.coefficients[0, 0, x]
        )

    rng = np.random.default_rng(0)
    log_ratios = []
    for _ in range(2):
        outer = rng.uniform(-0.5, 0.5, layout.size)
        wanted = theirs(outer)
        found = optimize.root(
            lambda point, wanted=wanted: ours(point) - wanted, np.zeros(layout.size), tol=1e-13
        )
        assert np.abs(found.fun).max() < 1e-9
        log_mass, mean, variance = bambi.integrate(outer)
        our_density = MarginalDensity(layout).log_density(found.x[None])[0] - log_volume(
            ours, found.x
        )
        log_ratios.append(our_density - log_mass + log_volume(theirs, outer))
    assert log_ratios[0] == pytest.approx(log_ratios[1], abs=1e-4)

    run = Run(points=np.tile(found.x, (1, DRAWS, 1)), stats={})
    draws = integrated(draws_at(run, reduction, layout, Settings(seed=1, draws=DRAWS, chains=1)))
    varies = np.delete(np.arange(len(mean)), x)
    errors = (draws - mean)[:, varies] / np.sqrt(variance[varies])
    assert np.abs(errors.mean(axis=0)).max() < 4.5 / np.sqrt(DRAWS)
    assert (
        np.abs((errors**2).mean(axis=0) - 1) < 4.5 * (errors**2).std(axis=0) / np.sqrt(DRAWS)
    ).all()


def test_the_sampler_s_coordinates_do_not_depend_on_the_outcome_s_unit():
    densities = []
    for unit in (1e-6, 1e9):
        built = Built(two_modes(unit)._model)
        densities.append(np.diff([built.log_density(point) for point in built.points(2)]))
    assert densities[0] == pytest.approx(densities[1], rel=1e-5)
