"""The design model of a hurdle, under priors on its margins.

The design estimates each arm's share of nonzero outcomes together with its mean, and a margin is a
function of those few numbers. So they are drawn first, under the priors. The margins' priors say
nothing more of the slopes or the sites, which are then drawn given the means.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.draws import NODE, Draws, Settings
from bayesrct.engines.protocol import NoShortcutError
from bayesrct.engines.quadrature.nodes import find_nodes
from bayesrct.engines.quadrature.proposal import resample
from bayesrct.families.baseline import Tabulated
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.takeup import TAKEUP_KEYS
from bayesrct.models.specification import Specification
from bayesrct.posterior.arrays import flat, predicted_change
from bayesrct.posterior.averages import Estimands
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.given_effect import given_effect, reported_draws
from bayesrct.posterior.margin_density import MarginDensity, centre_and_width
from bayesrct.posterior.within_support import possible_means

# The posterior's variables: the control arm's share of nonzero outcomes, and the effect on it.
CONTROL_CHANCE = "control_chance"
CHANCE = "chance"
# The draws that describe the likelihood, however few the user asks for.
_PILOT = {"chains": 4, "draws": 4000}


def chance_draws(fit: Fit) -> np.ndarray:
    """The control arm's share of nonzero outcomes and each effect on it, as (draw, estimand).

    Each goes with the fit's draw of the means.
    """
    means = reported_draws(fit)
    if CHANCE in fit.posterior:
        control = fit.posterior[CONTROL_CHANCE].to_numpy().reshape(-1, 1)
        return np.hstack([control, fit.posterior[CHANCE].to_numpy().reshape(len(means), -1)])
    return _chances_given(fit.spec, means, fit.settings.rng("margins"))


def _chances_given(spec: Specification, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    is_nonzero = spec.y != 0
    unseen = np.array([[0, 0], [1, spec.y[is_nonzero].mean()]])
    table = Tabulated(values=np.column_stack([is_nonzero, spec.y]), unseen=unseen, unseen_units=0.5)
    chances = given_effect(spec, table, means, rng)[..., 0]
    return possible_means(chances[None], largest=1.0)[0]


@dataclass(frozen=True)
class MarginPosterior:
    """Draws of the `chances` and the `means`, as (draw, estimand), and the node of each.

    `model` has the priors on the effects under which an engine draws the other parameters near
    those means.
    """

    chances: np.ndarray
    means: np.ndarray
    nodes: np.ndarray
    model: BayesianModel

    @classmethod
    def of(
        cls,
        model: BayesianModel,
        settings: Settings,
        run: Callable[[BayesianModel, Settings], Estimands],
    ) -> "MarginPosterior":
        """`run` samples the design model, which knows nothing of margins."""
        spec = model.spec
        rng = settings.rng("margins")
        vague = model.without_beliefs_on_effects()
        # The effect's prior already holds what that on take-up says of it.
        vague = vague.with_defaults([key for key in TAKEUP_KEYS if vague.is_given(key)])
        pilot = run(vague, replace(settings, engine="auto", **_PILOT))
        means = flat(pilot.average)
        unmoved = np.hstack([_chances_given(spec, means, rng), means])

        density = MarginDensity(model, unmoved)
        count = settings.chains * settings.draws
        try:
            nodes = find_nodes(density.at, np.ones(density.is_free.sum()), count, rng)
        except NoShortcutError:
            raise InputError(
                "The priors on the margins leave no possible value near the data. 'extensive' is a "
                "change in a probability, and 'intensive' is in the outcome's units."
            ) from None
        chosen = rng.permutation(resample(nodes.log_weight, count, rng))
        points = density.towards_data(nodes.points[chosen], rng)
        parameters = density.between_modes(density.parameters(points), rng)
        chances, moved = density.chances_and_means(parameters)

        priors = map(_prior_between, means.T[1:], moved.T[1:])
        guides = {key: prior for key, prior in zip(spec.effect_keys, priors, strict=True) if prior}
        return cls(chances, moved, nodes.origin[chosen], vague.with_priors(guides))

    def joined_to(self, draws: Draws) -> tuple[Draws, np.ndarray]:
        """An engine's draws under `model`, moved to these means, and the chances that go with them.

        Each meets the draw of the same rank. Its parameters go the rest of the way along their
        regression on the means.
        """
        columns = self.model.spec.columns
        main = [at for at, column in enumerate(columns) if column.role in ("intercept", "effect")]
        main.sort(key=lambda at: columns[at].arm)
        own = draws.coefficients[..., main]
        ranks = flat(own)[:, 1:].sum(axis=1).argsort().argsort()
        order = self.means[:, 1:].sum(axis=1).argsort()[ranks].reshape(own.shape[:2])

        def moved(values: np.ndarray) -> np.ndarray:
            return values + predicted_change(values, own, self.means[order] - own)

        coefficients = moved(draws.coefficients)
        coefficients[..., main] = self.means[order]
        joined = replace(
            draws,
            coefficients=coefficients,
            group_effects=[None if one is None else moved(one) for one in draws.group_effects],
            effect_likelihood=None,
        )
        if NODE in draws.stats:
            joined = replace(joined, stats=draws.stats | {f"{NODE}_of_margins": self.nodes[order]})
        return joined, self.chances[order]


def chance_variables(chances: np.ndarray, posterior: xr.Dataset) -> dict[str, xr.DataArray]:
    """Draws of the chances, labelled as the posterior's means are."""
    control_mean, effect = posterior["control_mean"], posterior["effect"]
    return {
        CONTROL_CHANCE: control_mean.copy(data=chances[..., 0]),
        CHANCE: effect.copy(data=chances[..., 1:].reshape(effect.shape)),
    }


def _prior_between(before: np.ndarray, after: np.ndarray) -> Distribution | None:
    """The normal prior that would take some draws to others; None if they are no narrower."""
    centre, width = centre_and_width(before)
    new_centre, new_width = centre_and_width(after)
    trust = 1 - (new_width / width) ** 2
    if trust <= 0:
        return None
    if new_width == 0:
        return Distribution("DiracDelta", {"c": float(new_centre)})
    mean = centre + (new_centre - centre) / trust
    return Distribution("Normal", {"mu": float(mean), "sigma": float(new_width / np.sqrt(trust))})
