"""The collapsed engine has the Bambi model's posterior. Nothing is compiled by PyTensor, and nothing sampled by NUTS.

Given the parameters that the collapsed engine samples, Bambi's density is normal in all the others. So its gradient
gives their integral, which must be the collapsed density, and their distribution, which must be that of the draws.
"""

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special

from bayesrct.distributions.modes import combinations
from bayesrct.engines.collapsed.density import Density
from bayesrct.engines.collapsed.kernel import parameters
from bayesrct.engines.collapsed.plan import make_plan
from bayesrct.engines.collapsed.reduction import reduce
from bayesrct.engines.collapsed.sampler import draws_at
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.mixing import Run
from benchmarks.engine_agreement import GAUSSIAN, two_modes
from tests.bambi_models import Built, interpret, log_volume

DRAWS = 4000


@numba.njit
def constrain(point, layout):
    return parameters.constrain(point, layout, point.copy())


def integrated(draws):
    """The coefficients and the groups' effects, as a row for each draw of one chain."""
    return np.column_stack(
        [values[0].reshape(values.shape[1], -1) for values in (draws.coefficients, *draws.group_effects)]
    )


class BambiSide:
    """Its coordinates are `outer`, which the collapsed engine samples too, and the rest."""

    def __init__(self, model):
        built = Built(model, lean=True)
        self.parameters = built.parameters
        self.model = built.model
        self.start = np.concatenate([value.ravel() for value in built.point])
        self.shapes = [value.shape for value in built.point]
        inner = ("raw(", "coefficient(")
        is_outer = [
            not one.name.startswith(inner) or one.name.startswith("coefficient(x)") for one in self.model.free_RVs
        ]
        self.outer = np.repeat(is_outer, [value.size for value in built.point])
        logp = self.model.logp()
        gradient = pt.concatenate([part.ravel() for part in pt.grad(logp, self.model.value_vars)])
        self._density = interpret(self.model.value_vars, [logp, gradient])
        self._vector = interpret(self.model.value_vars, self.model.replace_rvs_by_values([self.parameters.vector()]))

    def _values(self, outer, inner):
        point = np.empty(len(self.outer))
        point[self.outer] = outer
        point[~self.outer] = inner
        parts = np.split(point, np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def density(self, outer, inner):
        return self._density(*self._values(outer, inner))

    def draws(self, outer, inner_rows):
        vectors = np.array([self._vector(*self._values(outer, inner))[0] for inner in inner_rows])
        return Draws.of_parts(self.parameters.unpack(vectors[None]))

    def integrate(self, outer):
        """The log of the integral over the inner coordinates, and the means and variances of what they stand for."""
        size = np.sum(~self.outer)
        log_masses = []
        means = []
        squares = []
        for choice in combinations(self.parameters.modes):
            pm.set_data(choice, model=self.model)
            logp, gradient = self.density(outer, 0)
            gradient = gradient[~self.outer]
            precision = gradient - [self.density(outer, unit)[1][~self.outer] for unit in np.eye(size)]
            covariance = np.linalg.inv((precision + precision.T) / 2)
            mode = covariance @ gradient
            log_masses.append(logp + gradient @ mode / 2 + np.linalg.slogdet(covariance)[1] / 2)
            mean, *moved = integrated(self.draws(outer, [mode, *(mode + np.linalg.cholesky(covariance).T)]))
            means.append(mean)
            squares.append(np.sum((moved - mean) ** 2, axis=0))
        weights = special.softmax(log_masses)
        mean = weights @ means
        return special.logsumexp(log_masses), mean, weights @ (np.array(squares) + (means - mean) ** 2)


@pytest.mark.parametrize("name", GAUSSIAN)
def test_the_collapsed_density_and_draws_are_the_bambi_model_s(name):
    model = GAUSSIAN[name]()._model
    spec = model.spec
    plan = make_plan(model)
    reduction = reduce(model, plan)
    layout = reduction.layout
    bambi = BambiSide(model)
    sampled_keys = [key for key, places in reduction.values.items() if places[0] < len(layout.prior_kind)]
    # The coefficient of x, where its prior is not normal, is the first sampled value.
    x = [at for at, column in enumerate(spec.columns) if column.name == "x" and model.prior("x").name == "StudentT"]

    def as_vector(scales, correlation, coefficients):
        logs = [np.log(scales[key]).ravel() for key in sampled_keys]
        return np.concatenate([*logs, correlation[tuple(layout.pair.T)], coefficients / spec.outcome_sd])

    def ours(point):
        _, value, _, _, cholesky = constrain(point, layout)
        scales = {key: value[places] for key, places in reduction.values.items()}
        return as_vector(scales, cholesky @ cholesky.T, value[: len(x)])

    def theirs(outer):
        draws = bambi.draws(outer, [0])
        return as_vector(draws.scales, draws.correlations[plan.sloped][0, 0], draws.coefficients[0, 0, x])

    rng = np.random.default_rng(0)
    log_ratios = []
    for _ in range(2):
        outer = bambi.start[bambi.outer] + rng.uniform(-0.5, 0.5, layout.size)
        wanted = theirs(outer)
        found = optimize.root(lambda point, wanted=wanted: ours(point) - wanted, np.zeros(layout.size), tol=1e-13)
        assert np.abs(found.fun).max() < 1e-9
        log_mass, mean, variance = bambi.integrate(outer)
        our_density = Density(layout).log_density(found.x[None])[0] - log_volume(ours, found.x)
        log_ratios.append(our_density - log_mass + log_volume(theirs, outer))
    assert log_ratios[0] == pytest.approx(log_ratios[1], abs=1e-4)

    run = Run(points=np.tile(found.x, (1, DRAWS, 1)), stats={})
    draws = integrated(draws_at(run, model, plan, reduction, layout, Settings(seed=1, draws=DRAWS, chains=1)))
    varies = np.delete(np.arange(len(mean)), x)
    errors = (draws - mean)[:, varies] / np.sqrt(variance[varies])
    assert np.abs(errors.mean(axis=0)).max() < 4.5 / np.sqrt(DRAWS)
    assert (np.abs((errors**2).mean(axis=0) - 1) < 4.5 * (errors**2).std(axis=0) / np.sqrt(DRAWS)).all()


def test_bambi_s_coordinates_do_not_depend_on_the_outcome_s_unit():
    gradients = []
    for unit in (1e-6, 1e9):
        bambi = BambiSide(two_modes(unit)._model)
        gradients.append(bambi.density(bambi.start[bambi.outer], bambi.start[~bambi.outer])[1])
    assert gradients[0] == pytest.approx(gradients[1], rel=1e-5)
