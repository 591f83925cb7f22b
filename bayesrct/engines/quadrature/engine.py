"""The quadrature engine: integrate over the scales at some nodes, pick a node for each
draw, and draw the rest.
"""

from dataclasses import replace

import numpy as np

from bayesrct.core.blocks import Work, each_block
from bayesrct.core.limits import MAX_GROUP_DRAWS
from bayesrct.core.streams import Stream
from bayesrct.design_based.groups import renumber
from bayesrct.engines.draws import NODE, Draws, Settings
from bayesrct.engines.quadrature.coefficients import Coefficients
from bayesrct.engines.quadrature.nodes import choose_nodes, find_nodes, nodes_for
from bayesrct.engines.quadrature.parameters import Parameters
from bayesrct.engines.quadrature.proposal import Nodes
from bayesrct.engines.quadrature.rows import Rows
from bayesrct.models.normal_model import NormalModel

# The numbers in one block of work. In smaller ones the threads would mostly wait for Python.
_BLOCK = 1_500_000


def sample_by_quadrature(model: NormalModel, settings: Settings) -> Draws:
    """Independent draws from the posterior.

    Raises `NoShortcutError` for a prior that only PyMC knows.
    """
    rng = settings.rng(Stream.QUADRATURE)
    posterior = _PosteriorAtNodes(model, rng)
    wanted = _nodes_wanted(posterior, nodes_for(settings))
    nodes = find_nodes(posterior.at, posterior.parameters.widths, wanted, rng)
    return posterior.draw(nodes, choose_nodes(nodes, settings, rng))


def log_evidence_without_scales(model: NormalModel, settings: Settings) -> float:
    """The log marginal likelihood of a model whose priors are all mixtures, and which has no scale.

    It leaves out a constant that the priors don't change.
    """
    posterior = _PosteriorAtNodes(model, settings.rng(Stream.QUADRATURE))
    log_weights, _ = posterior.at(np.empty((nodes_for(settings), 0)))
    return float(np.logaddexp.reduce(log_weights))


def _nodes_wanted(posterior: "_PosteriorAtNodes", wanted: int) -> int:
    """Fewer will do for the scale of a Student's t, which nobody reads, and whose variance falls
    with its df.
    """
    model = posterior.model
    if len(posterior.parameters.widths) > len(model.student) or posterior.coefficients.held:
        return wanted
    if not model.student:
        return 1
    return int(wanted * np.clip(20 / min(errors.df for errors in model.student), 1 / 16, 1))


class _PosteriorAtNodes:
    """The density of the parameters that can't be integrated out, and draws of the
    others given them.
    """

    def __init__(self, model: NormalModel, rng: np.random.Generator) -> None:
        self.model = model
        self.coefficients = Coefficients(model)
        self.parameters = Parameters(model, self.coefficients.sampled)
        self._rows = Rows(model, self.coefficients.table)
        self._rng = rng

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density at each row of `points`, and the values of the coefficients
        that each node holds.
        """

        def of_block(block: slice, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            # A node far in the tails can overflow, and then has no density.
            with np.errstate(all="ignore"):
                values = self.parameters.at(points[block])
                rows = self._rows.likelihood(values)
                log_evidence, held = self.coefficients.integrate(values, rows, rng)
                return values.log_prior + log_evidence, held

        log_densities, held = zip(*self._by_block(of_block, len(points)), strict=True)
        log_density = np.concatenate(log_densities)
        return np.where(np.isfinite(log_density), log_density, -np.inf), np.concatenate(held)

    def draw(self, nodes: Nodes, chosen: np.ndarray) -> Draws:
        """A draw at each of the nodes `chosen`, which are as (chain, draw)."""
        model = self.model
        shape = chosen.shape
        coefficients = np.empty((*shape, model.x.shape[1]))
        likelihood = np.empty((*shape, 2))
        of_sites = np.empty((*shape, model.sites.count, model.sites.z.shape[1]))
        keeps_rows = model.row_sd is not None and chosen.size * len(model.y) <= MAX_GROUP_DRAWS
        of_rows = np.empty((*shape, len(model.y), 1)) if keeps_rows else None

        nodes = nodes.take(np.flatnonzero(np.bincount(chosen.ravel())))
        member = renumber(chosen.ravel()).reshape(shape)
        # Small integers sort far more quickly.
        by_node = np.argsort(member.astype(np.min_scalar_type(chosen.size)), None, kind="stable")
        starts = np.append(0, np.bincount(member.ravel()).cumsum())
        every = self.parameters.at(nodes.points)

        def draw_block(block: slice, rng: np.random.Generator) -> None:
            own = np.unravel_index(by_node[starts[block.start] : starts[block.stop]], shape)
            node = member[own] - block.start
            values = every.take(block)
            rows = self._rows.likelihood(values)
            given = self.coefficients.given(values, rows)
            contrast, likelihood[own] = given.draw(nodes.held[block], node, rng)
            coefficients[own] = self.coefficients.of_contrast(contrast)
            of_sites[own] = effects = rows.sites.draw(values, node, contrast, rng)
            if of_rows is not None and model.row_sd is not None:
                row_sd = values.scales[model.row_sd][node]
                for part, drawn in self._rows.draw_own_effects(row_sd, contrast, effects, rng):
                    of_rows[own[0][part], own[1][part], :, 0] = drawn

        self._by_block(draw_block, len(nodes.points))
        root = every.correlation_root
        draws = Draws(
            coefficients=coefficients,
            scales={key: scale[member, None] for key, scale in every.scales.items()},
            group_effects=[of_sites],
            correlations=[(root @ root.mT)[member] if model.sites.partials else None],
            stats={"diverging": np.zeros(shape, bool), NODE: nodes.origin[member]},
            effect_likelihood=likelihood if self.coefficients.integrates_effect else None,
        )
        if model.row_sd is None:
            return draws
        return replace(
            draws, group_effects=[of_sites, of_rows], correlations=[*draws.correlations, None]
        )

    def _by_block[Answer](self, work: Work[Answer], nodes: int) -> list[Answer]:
        width = self._rows.numbers_per_node
        return list(each_block(work, count=nodes, width=width, rng=self._rng, cells=_BLOCK))
