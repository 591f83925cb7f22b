"""Fisher's test: is the difference between the arms one that the randomisation alone
could have made?
"""

import numpy as np
import xarray as xr

from bayesrct.core.notes import note
from bayesrct.design_based.randomisation.p_values import redraw_p_values
from bayesrct.design_based.randomisation.redraws import (
    RandomisedUnits,
    check_redraws,
    describe_redraws,
    redraw_generator,
)
from bayesrct.design_based.randomisation.sequence_redraws import sequence_statistics
from bayesrct.design_based.randomisation.statistics import effect_statistics
from bayesrct.models.measured import measured_outcome
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question


@question(Needs.WHOLE_FIT)
def randomisation_test(fit: Fit, draws: int = 10_000, *, seed: int | None = None) -> xr.Dataset:
    """Test that the treatment changed nobody's outcome, by drawing the assignment again as the
    design did.

    Whole clusters are redrawn inside their strata and sites, with each stratum's counts, from all
    the units randomised, lost ones too. The statistic is the studentised difference in the
    outcome's residuals on the strata and the formula's covariates, with the fit's weights. No prior
    or family plays a part in it. It needs no large sample, unless units dropped out between waves:
    their weights or imputed outcomes are then held fixed.

    In a rollout or a crossover, whole sequences are redrawn, and the hypothesis is that no arm had
    any effect.

    Parameters
    ----------
    draws : int
        The number of assignments to draw.
    seed : int, optional
        By default, the fit's.

    Returns
    -------
    Dataset, along `arm` if several arms were treated
        ``p_value``: the share of assignments, the trial's own among them, whose statistic is as far
        from zero as the trial's. Each arm is redrawn with the control alone, so the others may have
        any effect.
        ``monte_carlo_se``: about how far another seed would move it.
        ``statistic``: the trial's own, which reads as a t statistic.

    References
    ----------
    Rosenbaum (2002), "Covariance adjustment in randomized experiments and observational studies".
    Wu and Ding (2021), "Randomization tests for weak null hypotheses in randomized experiments".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia(effect=1).firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, strata="strata", seed=1)
    >>> fit.rct.randomisation_test()["p_value"].item() < 0.01
    True
    """
    sample = fit.spec.as_trial("A randomisation test").sample
    rng = redraw_generator(fit.settings.seed if seed is None else seed)
    sequences = sample.trial.analysed.sequences
    if sequences is None:
        units = RandomisedUnits.of(sample.trial)
        units.check_redraws(draws, keyword="draws", columns=len(sample.arms))
        outcome = measured_outcome(fit.spec)
        statistics = effect_statistics([outcome], units, redraws=draws, rng=rng)[:, 0]
    else:
        check_redraws(draws, units=len(sequences.arms), keyword="draws", columns=len(sample.arms))
        statistics = sequence_statistics(
            measured_outcome(fit.spec), sequences, redraws=draws, rng=rng
        )
    p_value = redraw_p_values(statistics)
    variables = {
        "p_value": fit.label(p_value),
        "monte_carlo_se": fit.label(np.sqrt(p_value * (1 - p_value) / draws)),
        "statistic": fit.label(statistics[0]),
    }
    method = randomisation_p_values(redraws=int(draws), how=describe_redraws(sample.trial))
    return xr.Dataset(variables, attrs={"draws": int(draws), "notes": str(method)})


@note
def randomisation_p_values(*, redraws: int, how: str) -> str:
    return (
        f"Randomisation p-values test that no unit was affected, from {redraws:,} reassignments "
        f"of {how}."
    )
