"""Run R's grf on simulated trials. Rscript is taken from the variable RSCRIPT, or from the PATH."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np


class GrfFit(NamedTuple):
    wall: float
    cpu: float
    calibration_t: float
    autoc_t: float
    qini_t: float
    cate: np.ndarray


def run_grf(trials, *, n_trees, threads, rate=False):
    """Fit each frame of `y`, `treat`, `x...` and perhaps `cluster`.

    R's start and file reading are not timed.
    """
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{number}.csv" for number in range(len(trials))]
        for trial, file in zip(trials, files, strict=True):
            trial.to_csv(file, index=False)
        script = Path(__file__).with_name("grf_forest.R")
        options = [str(n_trees), str(threads), "yes" if rate else "no"]
        subprocess.run([os.environ.get("RSCRIPT", "Rscript"), script, *options, *files], check=True)
        outputs = [np.genfromtxt(f"{file}.out") for file in files]
    return [GrfFit(*output[:5], cate=output[5:]) for output in outputs]
