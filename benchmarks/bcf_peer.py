"""Fit stochtree's Bayesian causal forest, in a Python that has stochtree and needs no bayesrct.

    python bcf_peer.py TRIAL.npz CHAINS DRAWS

It adds draws of each unit's effect to the file, and the seconds of CPU that they took.
"""

import sys
import time

import numpy as np
from stochtree import BCFModel


def main(path, chains, draws):
    trial = dict(np.load(path))
    options = {}
    if "cluster" in trial:
        options["rfx_group_ids_train"] = trial["cluster"]
        options["random_effects_params"] = {"model_spec": "intercept_only"}
    start = time.process_time()
    model = BCFModel()
    model.sample(
        trial["x"],
        trial["treat"],
        trial["y"],
        num_mcmc=draws,
        general_params={"propensity_covariate": "none", "random_seed": 1, "num_chains": chains},
        **options,
    )
    effects = model.extract_parameter("tau_hat_train")
    np.savez(path, effects=effects, seconds=time.process_time() - start)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
