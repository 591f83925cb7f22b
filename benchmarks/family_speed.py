"""What a prior in outcome units costs, beside the same Bambi model with a prior on the coefficient.

    python benchmarks/family_speed.py [FAMILY ...]

Both sides fit 200 simulated firms in 54 strata, with nutpie and 4 x 1,000 draws. Times are from the formula to the
draws, without imports. Each side starts with an empty PyTensor cache of its own, as a new user would, and fits the
four families in turn. A second process then does the same with that cache. The wanted ratio is 2 at most.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import warnings

OUTCOMES = {"bernoulli": "exports", "poisson": "products", "negativebinomial": "products", "hurdle_lognormal": "value"}


def measure(side, families):
    """Seconds, and the effect's bulk ESS, for each family."""
    import arviz_stats
    import bambi as bmb
    import numpy as np
    import nutpie  # noqa: F401

    import bayesrct as rct

    warnings.simplefilter("ignore")
    for name in ("bambi", "pymc"):
        logging.getLogger(name).setLevel(logging.ERROR)
    firms, found = rct.datasets.simulate_colombia().firms, {}
    terms = "treat + lag + (1|strata)"
    for family in families:
        name = OUTCOMES[family]
        data = firms.assign(y=firms[f"{name}_2020"], lag=np.log1p(firms[f"{name}_lag1"]))
        start = time.perf_counter()
        if side == "bayesrct":
            prior = rct.ElicitedPrior(1, 0, 0.3 * data.y.std(), 3)
            effect = rct.fit(f"y ~ {terms}", data, family=family, priors={"treat": prior}, seed=1).rct.effect()
        else:
            # Like bayesrct's, its dispersion differs by arm, and its hurdle has a regression of its own.
            more = {"negativebinomial": ["alpha ~ treat"], "hurdle_lognormal": ["sigma ~ treat", f"psi ~ {terms}"]}
            priors = {"treat": bmb.Prior("SkewNormal", mu=0, sigma=0.5, alpha=3)}
            model = bmb.Model(bmb.Formula(f"y ~ {terms}", *more.get(family, [])), data, family=family, priors=priors)
            effect = model.fit(chains=4, inference_method="nutpie", random_seed=1, progressbar=False).posterior["treat"]
        found[family] = time.perf_counter() - start, float(arviz_stats.ess(effect.to_numpy()))
    return found


def cold_and_warm(side, families):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        command = [sys.executable, __file__, "--side", side, *families]
        return [json.loads(subprocess.check_output(command, env=environment).splitlines()[-1]) for _ in range(2)]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        print(json.dumps(measure(sys.argv[2], sys.argv[3:])))
        sys.exit()
    chosen = sys.argv[1:] or list(OUTCOMES)
    ours, theirs = (cold_and_warm(side, chosen) for side in ("bayesrct", "bambi"))
    for at, cache in enumerate(("cold", "warm")):
        for family in chosen:
            (seconds, ess), (peer_seconds, peer_ess) = ours[at][family], theirs[at][family]
            print(
                f"{family}, {cache} cache: {seconds:.1f} s (ESS {ess:,.0f}) against Bambi's {peer_seconds:.1f} s "
                f"(ESS {peer_ess:,.0f}); ratio {seconds / peer_seconds:.2f}"
            )
