"""A specification with a prior on every parameter: all that an engine needs."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.column import Column
from bayesrct.distributions.density import arguments, support
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.reading import as_distribution
from bayesrct.elicitation.about import check_about
from bayesrct.families.base import MAIN, Part
from bayesrct.models.normal_model import PartialCorrelation, ProductOfScales, partial_correlations
from bayesrct.models.priors.defaults import PriorInForce, default_priors
from bayesrct.models.priors.links import (
    EXTENSIVE,
    chance_keys,
    family_fault,
    impossible_mass,
    part_key,
    part_priors,
    part_spec,
    split_key,
)
from bayesrct.models.priors.margins import (
    INTENSIVE,
    implied_prior,
    margin_fault,
    margin_keys,
)
from bayesrct.models.priors.takeup import COMPLIERS_KEY, TAKEUP_KEYS, has_density, takeup_fault
from bayesrct.models.specification import (
    DesignSpecification,
    Specification,
    TrialSpecification,
    design_keys,
    takeup_of,
)
from bayesrct.models.terms import GroupTerm

USERS_RULE = "given"
_IMPLIED_RULE = "implied by the priors on the margins, at the control arm's share and size"


@dataclass(frozen=True)
class BayesianModel:
    """A model and its priors, by key: each column's name, each scale's key and each
    correlation's key.
    """

    spec: Specification
    priors: dict[str, PriorInForce]

    @classmethod
    def of(cls, spec: Specification, priors: Mapping[str, Any] | None = None) -> "BayesianModel":
        """Give the user's priors to their parameters, and default priors to the rest."""
        by_default = cls(spec, default_priors(spec))
        return by_default if priors is None else by_default.with_priors(priors)

    def prior(self, key: str) -> Distribution:
        """The distribution in force for a key."""
        return self.priors[key].distribution

    def prior_of_column(self, column: Column) -> Distribution | ProductOfScales:
        """A coefficient's distribution, or under a ridge the scale that is its SD."""
        return self.prior(column.name) if column.ridge is None else (column.ridge,)

    def partial_correlations(self, term: GroupTerm) -> tuple[PartialCorrelation, ...]:
        """The priors that make up a term's LKJ prior."""
        if not term.blocks:
            return ()
        return partial_correlations(
            term.blocks, eta=float(np.squeeze(self.prior(term.cor_key).args.get("eta", 1)))
        )

    def with_priors(self, priors: Mapping[str, Any]) -> "BayesianModel":
        """The same model with these priors replaced.

        A term's name covers those of its columns that aren't named.
        """
        if not isinstance(priors, Mapping):
            example = self.spec.columns[self.spec.effects[0]].name
            raise InputError(
                f"priors= must be a dict by parameter, such as {{{example!r}: prior}}."
            )
        found = [(self._keys(str(key)), as_distribution(prior)) for key, prior in priors.items()]
        for (keys, _), prior in zip(found, priors.values(), strict=True):
            if set(keys) & {COMPLIERS_KEY, *self.spec.effect_keys, *margin_keys(self.spec)}:
                check_about(prior, put_on="compliers" if COMPLIERS_KEY in keys else "effect")
        changed = dict(self.priors)
        for keys, distribution in sorted(found, key=lambda item: -len(item[0])):
            for key in keys:
                self._check(key, distribution)
                changed[key] = PriorInForce(distribution, USERS_RULE)
        model = BayesianModel(self.spec, changed)
        if model.has_takeup_priors:
            model._check_beside_takeup()
        return model._with_priors_implied_by_margins()

    def is_given(self, key: str) -> bool:
        """Whether the user gave the prior of this key, or those that imply it."""
        return key in self.priors and self.priors[key].rule in (USERS_RULE, _IMPLIED_RULE)

    def given_margins(self, margin: str | None = None) -> list[str]:
        """The keys of a hurdle's margins, or of one of them, that have a prior of the user's."""
        return list(filter(self.is_given, margin_keys(self.spec, margin)))

    @property
    def has_takeup_priors(self) -> bool:
        """Whether the user gave a prior on take-up or on the compliers' effect."""
        return takeup_of(self.spec) is not None and any(map(self.is_given, TAKEUP_KEYS))

    def given_levels(self) -> list[str]:
        """The keys of the control mean and its slopes that have a prior of the user's.

        An effect's error goes with theirs, so those priors move it too.
        """
        keys = dict.fromkeys(one.ridge or one.name for one in self.spec.columns if not one.arm)
        return list(filter(self.is_given, keys))

    def without_beliefs_on_effects(self) -> "BayesianModel":
        """The same model with default priors on the effects, the compliers' and the margins."""
        keys = [*self.spec.effect_keys, *margin_keys(self.spec)]
        if takeup_of(self.spec) is not None:
            keys.append(COMPLIERS_KEY)
        return self.with_defaults(list(filter(self.is_given, keys)))

    def with_defaults(self, keys: Sequence[str]) -> "BayesianModel":
        """The same model with the default priors of these keys."""
        defaults = default_priors(self.spec)
        return BayesianModel(self.spec, self.priors | {key: defaults[key] for key in keys})

    def part(self, part: Part) -> "BayesianModel":
        """One linear predictor as a model of its own, under its plain keys."""
        if part.name == MAIN:
            return self
        spec = part_spec(self.spec, part)
        return BayesianModel(
            spec, {key: self.priors[part_key(spec, part.name, key)] for key in part_priors(spec)}
        )

    def table(self) -> pd.DataFrame:
        """Every prior in force, with its rule."""
        rows = {key: (str(prior.distribution), prior.rule) for key, prior in self.priors.items()}
        for key in chance_keys(self.spec):
            if (mass := impossible_mass(self.prior(key))) >= 0.0005:
                rows[key] = (
                    rows[key][0],
                    f"{rows[key][1]}; the {mass:.1%} outside -1 to 1 is cut off",
                )
        if isinstance(self.spec, DesignSpecification):
            for key in {scale.key for scale in self.spec.scales} - design_keys(self.spec):
                rows[key] = (rows[key][0], f"{rows[key][1]}; for the model as written only")
        for column in self.spec.columns:
            if column.ridge is not None:
                rows[column.name] = (
                    f"Normal(mu=0, sigma={column.ridge})",
                    "ridge, per SD of the covariate",
                )
        table = pd.DataFrame.from_dict(rows, orient="index", columns=["prior", "rule"])
        return table.rename_axis("parameter")

    def _keys(self, key: str) -> list[str]:
        names: dict[str, list[str]] = {}
        for column in self.spec.columns:
            if column.ridge is None:
                names.setdefault(column.term, []).append(column.name)
        effects = [self.spec.columns[at] for at in self.spec.effects]
        labelled = list(zip(self.spec.effect_labels, effects, strict=True))
        names |= {f"{effect.term}[{label}]": [effect.name] for label, effect in labelled}
        if isinstance(self.spec, TrialSpecification) and self.spec.trial.factorial is not None:
            names |= {label: [effect.name] for label, effect in labelled}
        if extensive := [key for key in chance_keys(self.spec) if key.startswith(f"{EXTENSIVE}[")]:
            names[EXTENSIVE] = extensive
        if intensive := margin_keys(self.spec, INTENSIVE):
            names[INTENSIVE] = intensive
        names |= {name: [name] for name in self.priors}
        found = names.get(key) or {_plain(name): keys for name, keys in names.items()}.get(
            _plain(key)
        )
        if not found and key.startswith(INTENSIVE) and not intensive:
            raise InputError(
                f"A prior on {key!r} needs family='hurdle_lognormal', and the default likelihood."
            )
        if not found:
            nearest = difflib.get_close_matches(key, list(self.priors), n=1)
            hint = f"; did you mean {nearest[0]!r}?" if nearest else "."
            raise InputError(
                f"The prior key {key!r} is not a parameter of this model{hint}"
                f" The valid keys are {listing(self.priors, 40)}."
            )
        return found

    def _with_priors_implied_by_margins(self) -> "BayesianModel":
        """The two margins settle the effect, so a prior on the intensive one takes its place."""
        spec = self.spec
        priors = dict(self.priors)
        margins = zip(margin_keys(spec, EXTENSIVE), margin_keys(spec, INTENSIVE), strict=True)
        for effect, (extensive, intensive) in zip(spec.effect_keys, margins, strict=False):
            if not self.is_given(intensive):
                continue
            for key in (effect, *TAKEUP_KEYS):
                if self.is_given(key) and priors[key].rule == USERS_RULE:
                    raise InputError(
                        f"The two margins settle the effect, so {key!r} and {intensive!r} can't "
                        f"both have a prior. Give {extensive!r} with either of them."
                    )
            implied = implied_prior(spec, self.prior(extensive), self.prior(intensive))
            priors[effect] = PriorInForce(implied, _IMPLIED_RULE)
        return BayesianModel(spec, priors)

    def _check_beside_takeup(self) -> None:
        for key in filter(self.is_given, self.spec.effect_keys):
            if self.is_given(COMPLIERS_KEY):
                raise InputError(
                    f"The effect of assignment is take-up times the compliers' effect, so {key!r} "
                    f"and {COMPLIERS_KEY!r} can't both have a prior. Keep the one that the "
                    "experts were asked about."
                )
            if not has_density(self.prior(key)):
                raise InputError(
                    f"Beside a prior on take-up, {key!r} needs a proper prior, and not "
                    f"{self.prior(key)}."
                )

    def _check(self, key: str, prior: Distribution) -> None:
        _, own = split_key(self.spec, key)
        scale = next((scale for scale in self.spec.scales if scale.key == own), None)
        is_correlation = any(term.blocks and term.cor_key == own for term in self.spec.groups)
        known = arguments(prior)
        lengths = {
            np.size(value) for value in prior.args.values() if not isinstance(value, Distribution)
        }
        fault = None
        if is_correlation != (prior.name == "LKJ") or (prior.name == "LKJ" and known is None):
            fault = "a correlation, and nothing else, takes rct.Prior('LKJ', eta=...)"
        elif "Mixture" not in prior.name and lengths - {
            1,
            1 if scale is None else len(scale.typical),
        }:
            fault = "its arguments must be single numbers"
        elif scale is not None and known is not None and np.any(support(prior)[0] < 0):
            fault = "it can't be negative, so use a prior such as HalfNormal, or set lower=0"
        elif (
            scale is not None
            and scale.role in ("sigma", "ratio")
            and np.any(support(prior)[1] == 0)
        ):
            fault = "it can't be zero"
        elif scale is not None and scale.fixed is not None:
            fault = "the formula fixes it with scale="
        fault = fault or family_fault(self.spec, key, prior) or takeup_fault(self.spec, key, prior)
        fault = fault or margin_fault(self.spec, key, prior)
        if fault:
            raise InputError(
                f"The model can't honour {prior} for {key!r}: {fault}. The valid keys are "
                f"{listing(self.priors, 40)}."
            )


def _plain(key: str) -> str:
    """A key without backticks or spaces, and with an interaction's parts in any order."""
    return ":".join(sorted("".join(key.replace("`", "").split()).split(":")))
