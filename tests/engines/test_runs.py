"""The driver of NUTS repeats the runs that fail, and mixes the modes by their masses."""

import numpy as np
import pytest

from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.mcmc.mixing import Run, mix
from bayesrct.engines.mcmc.nuts import Attempt
from bayesrct.engines.mcmc.runs import sample_densities

ATTEMPTS = (Attempt(100, 0.8), Attempt(200, 0.9), Attempt(300, 0.99))


class Normal:
    """Stands for NUTS on a normal density.

    It diverges below the acceptance rate that it `needs`, and makes each draw `stays` times.
    """

    def __init__(self, mean=0.0, mass=1.0, needs=0.0, stays=1):
        self.mean, self.mass, self.needs, self.stays = mean, mass, needs, stays
        self.runs = []

    def run(self, settings, attempt):
        self.runs.append((settings.draws, attempt.target_accept))
        shape = (settings.chains, settings.draws)
        points = np.random.default_rng(0).normal(self.mean, size=(*shape, 1))
        points = points.repeat(self.stays, axis=1)[:, : settings.draws]
        diverging = np.full(shape, attempt.target_accept < self.needs)
        return Run(points, {"diverging": diverging}, {"x": points})

    def log_density(self, points):
        return np.log(self.mass) - (points[:, 0] - self.mean) ** 2 / 2


def sample(*densities):
    def read(runs, chosen):
        return Draws(mix([run.variables for run in runs], chosen)["x"], {}, [], [])

    return sample_densities(densities, Settings(seed=1), ATTEMPTS, read=read)


def test_only_the_mode_that_diverges_is_repeated_with_smaller_steps():
    easy, hard = Normal(-0.5), Normal(0.5, mass=3, needs=0.9)
    draws = sample(easy, hard)
    assert easy.runs == [(1000, 0.8)]
    assert hard.runs == [(1000, 0.8), (1000, 0.9)]
    assert not draws.stats["diverging"].any()
    assert draws.coefficients.mean() == pytest.approx(0.25, abs=0.06)


def test_a_run_that_mixes_slowly_is_made_longer_and_thinned_at_the_step_size_that_worked():
    slow = Normal(needs=0.9, stays=30)
    assert sample(slow).coefficients.shape == (4, 1000, 1)
    assert slow.runs == [(1000, 0.8), (1000, 0.9), (3000, 0.9)]


def test_divergences_that_outlast_every_attempt_are_reported():
    hopeless = Normal(needs=1.0)
    assert sample(hopeless).stats["diverging"].all()
    assert len(hopeless.runs) == len(ATTEMPTS)
