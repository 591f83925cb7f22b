"""A review as a `NormalModel`."""

from dataclasses import replace

import numpy as np

from bayesrct.distributions.density import MIXTURES
from bayesrct.distributions.distribution import Distribution
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.normal_model import NormalModel, ScalePrior, SiteEffects
from bayesrct.models.reviews.estimate_level import ESTIMATE_SD_KEY, has_estimate_level
from bayesrct.models.reviews.rotation import Rotation


def review_as_normal_model(model: BayesianModel, rotation: Rotation | None = None) -> NormalModel:
    """Each study is a site. Correlated errors need their `rotation`."""
    spec = model.spec.as_review()
    studies = SiteEffects.absent(len(spec.y))
    if (term := spec.site_term) is not None:
        studies = SiteEffects(
            site=term.group.codes,
            count=len(term.group),
            z=spec.matrix(term),
            sds=tuple(sd.keys[0] for sd in term.sd),
            partials=model.partial_correlations(term),
        )
    normal = NormalModel(
        y=spec.y,
        se=spec.known_sd,
        x=spec.matrix(),
        priors=tuple(map(model.prior_of_column, spec.columns)),
        scales={
            name: ScalePrior(_of_element(model.prior(scale.key), at), float(scale.typical[at]))
            for scale in spec.scales
            for at, name in enumerate(scale.names)
        },
        sites=studies,
        row_sd=ESTIMATE_SD_KEY if has_estimate_level(spec) else None,
        effect=spec.effects[0] if len(spec.effects) == 1 else None,
    )
    if rotation is None:
        return normal
    return replace(
        normal,
        y=rotation.matrix @ normal.y,
        se=rotation.sd,
        x=rotation.matrix @ normal.x,
        sites=replace(studies, z=rotation.matrix @ studies.z),
    )


def _of_element(prior: Distribution, at: int) -> Distribution:
    """The prior of one element of a scale, whose arguments may have a value for each."""
    if prior.name in MIXTURES:
        return prior
    own = {name: value[at] for name, value in prior.args.items() if np.size(value) > 1}
    return Distribution(prior.name, prior.args | own)
