"""The columns by which the residual SD differs."""

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.data.frame import column, read_labels
from bayesrct.data.grouping import Grouping
from bayesrct.data.read_trial import check_labelled
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.families import get_family
from bayesrct.models.trial.options import Options


def read_sigma_by(rows: pd.DataFrame, options: Options, sample: Sample) -> list[Grouping]:
    """The factors of the residual SD, with the arms last so that every other level
    shares their ratio.
    """
    names = [options.sigma_by] if isinstance(options.sigma_by, str) else options.sigma_by
    if isinstance(names, int | float):
        raise InputError(
            f"Give sigma_by= as a list of columns, or [] for one residual SD; not {names!r}."
        )
    family = get_family(options.family)
    if not family.has_sigma:
        if names:
            raise InputError(
                f"The family {options.family!r} has no sigma, so sigma_by= does not apply. Remove "
                "it."
            )
        return []
    if names is None:
        # Through a log link, each site has its own scale already.
        if sample.site is None or not family.is_linear:
            return [sample.arms]
        return [sample.site, sample.arms]
    factors = {}
    for name in names:
        values = column(rows, name, "sigma_by=")
        factor = sample.arms if values.name == sample.arms.name else read_labels(values)
        check_labelled(factor, np.ones(len(rows), dtype=bool), None)
        if len(factor) > sample.size.sum() / 2:
            raise InputError(
                f"sigma_by={name!r} has {len(factor):,} levels, too many to each have an SD. "
                "Group them."
            )
        if len(factor) > 1:
            factors[factor.name] = factor
    return sorted(factors.values(), key=lambda factor: factor is sample.arms)
