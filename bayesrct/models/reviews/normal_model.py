"""A review as a `NormalModel`."""

from dataclasses import replace

import numpy as np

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
            name: ScalePrior(model.prior(scale.key).of_elements(own), scale.typical[own].item())
            for scale in spec.scales
            for name, own in zip(scale.names, np.eye(len(scale.names), dtype=bool), strict=True)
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
