"""The model as written: the formula as a regression on the rows, under all of the user's priors."""

from dataclasses import replace

from bayesrct.core.errors import NotApplicableError
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import DesignSpecification
from bayesrct.models.takeup.priors import with_implied_priors


def written_model(model: BayesianModel) -> BayesianModel:
    """The model that ``likelihood="model"`` fits."""
    spec = model.spec
    if not isinstance(spec, DesignSpecification):
        return model
    if spec.trial.is_imputed:
        raise NotApplicableError(
            "The model as written needs each unit's own outcome, and those of the lost were "
            "imputed. For questions about rows, fit again without endpoint= and dropout=."
        )
    if model.has_takeup_priors:
        model = with_implied_priors(model)
    written = BayesianModel.of(spec.as_written())
    keys = [key for key in written.priors if model.is_given(key)]
    if spec.recorded is not None:
        # An ordinal or survival model has no parameter in outcome units.
        keys = [key for key in keys if key not in (spec.columns[0].name, *spec.effect_keys)]
    return replace(written, priors=written.priors | {key: model.priors[key] for key in keys})
