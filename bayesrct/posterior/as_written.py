"""Fit the model as written, for the questions about rows that a default fit can't answer."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import xarray as xr

from bayesrct.core.notes import Note, note
from bayesrct.engines.draws import Settings
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import DesignSpecification
from bayesrct.models.written import written_model
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.record import MODEL, write_model
from bayesrct.posterior.sampling import sample
from bayesrct.posterior.tree import SAMPLE


def written_fit(fit: Fit, model: BayesianModel | None = None) -> Fit:
    """The fit itself if it is the model as written. Otherwise that model, with the same chains and
    draws.

    `model` gives other priors than the fit's. The last few fits are kept, so that further questions
    cost no sampling.
    """
    if not isinstance(fit.spec, DesignSpecification):
        return fit
    written = written_model(model or fit.model)
    tree = _sampled(_Known(_digest(written), written), fit.settings)
    # Those of a thinned fit are thinned alike. Draws that were stacked or relabelled keep only
    # their number.
    sizes = {"chain": fit.settings.chains, "draw": fit.settings.draws}
    labels = {dim: fit.posterior[dim].to_numpy() for dim in SAMPLE}
    places = {
        dim: own if own.max() < sizes[dim] else np.arange(len(own)) % sizes[dim]
        for dim, own in labels.items()
    }
    return Fit(tree.isel(places).copy())


def written_notes(*fits: Fit) -> list[Note]:
    """What an answer from `written_fit` says of itself."""
    return (
        [of_model_as_written()]
        if any(isinstance(fit.spec, DesignSpecification) for fit in fits)
        else []
    )


@dataclass(frozen=True)
class _Known:
    """A model, known by a digest of all that it holds."""

    digest: bytes
    model: BayesianModel = field(compare=False)


@lru_cache(maxsize=4)
def _sampled(known: _Known, settings: Settings) -> xr.DataTree:
    return sample(known.model, settings)


def _digest(model: BayesianModel) -> bytes:
    stored = write_model(model)
    digest = hashlib.sha256(stored.attrs[MODEL].encode())
    for variable in stored.variables.values():
        values = variable.to_numpy()
        digest.update((values.astype(str) if values.dtype == object else values).tobytes())
    return digest.digest()


@note
def of_model_as_written() -> str:
    return (
        "This comes from the model as written, under all your priors. The fit's effects come from "
        "the design model."
    )
