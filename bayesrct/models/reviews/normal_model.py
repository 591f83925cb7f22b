"""A review whose rows have independent errors, as a `NormalModel`."""

from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.normal_model import NormalModel, ScalePrior, SiteEffects
from bayesrct.models.reviews.estimate_level import ESTIMATE_SD_KEY, has_estimate_level


def review_as_normal_model(model: BayesianModel) -> NormalModel:
    """Each study is a site."""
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
    return NormalModel(
        y=spec.y,
        se=spec.known_sd,
        x=spec.matrix(),
        priors=tuple(map(model.prior_of_column, spec.columns)),
        scales={
            scale.key: ScalePrior(model.prior(scale.key), scale.typical.item())
            for scale in spec.scales
        },
        sites=studies,
        row_sd=ESTIMATE_SD_KEY if has_estimate_level(spec) else None,
        effect=spec.effects[0] if len(spec.effects) == 1 else None,
    )
