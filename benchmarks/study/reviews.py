"""Simulated reviews whose true effects are known, composed of the traits that real sheets have.

Effects are standardised mean differences, or log odds ratios where the sheet has counts. Each
review is fitted as its reader would fit it, under the default priors.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

import bayesrct as rct
from bayesrct.core.process import ignore_warnings
from bayesrct.posterior.record import read_model
from benchmarks.study.judging import _records

KINDS = (
    "several estimates",
    "selection",
    "several outcomes",
    "several estimates",
    "selection",
    "counts",
)
STUDIES = (5, 10, 20, 50, 100)
TRAITS = {
    "effect": (0.0, 0.2, 0.4),
    "study SD": (0.05, 0.15, 0.3),
}
TRAITS_OF_KIND = {
    "several estimates": {
        "estimate SD": (0.0, 0.1, 0.2),
        "sizes": ("1 to 8", "a few have twenty"),
        "error correlation": (0.0, 0.4, 0.8),
        "correlation given": (False, False, True),
        "moderator": ("none", "of studies", "of estimates"),
    },
    "several outcomes": {
        "error correlation": (0.0, 0.4, 0.8),
        "correlation given": (False, True),
        "outcome correlation": (0.0, 0.7),
    },
    "selection": {"published if not significant": (0.1, 0.3, 0.6, 1.0)},
    "counts": {"control risk": (0.02, 0.1, 0.4)},
}
SLOPE = 0.1
# Of the controls' log odds, between studies.
BASELINE_SD = 0.5


@dataclass(frozen=True)
class Sheet:
    """A call of `rct.meta`, with the true effects: the `average`, each study's, and a
    `new` study's.
    """

    formula: str
    data: pd.DataFrame
    options: dict
    average: np.ndarray
    studies: np.ndarray
    new: np.ndarray


@dataclass(frozen=True)
class Review:
    name: str
    traits: dict
    skewed = False

    @classmethod
    def draw(cls, seed, number):
        """Kinds and sizes take turns, so that any thirty designs have every pair.

        The other traits are random.
        """
        rng = np.random.default_rng([seed, number])
        kind = KINDS[number % len(KINDS)]
        traits = {"kind": kind, "studies": STUDIES[number % len(STUDIES)]}
        for trait, values in (TRAITS | TRAITS_OF_KIND[kind]).items():
            traits[trait] = values[rng.integers(len(values))]
        return cls(name=f"review {seed}.{number}", traits=traits)

    def __str__(self):
        return "; ".join(f"{trait}: {value}" for trait, value in self.traits.items())

    def sheet(self, rng):
        return SHEETS[self.traits["kind"]](self.traits, rng)


def standard_errors(count, rng):
    """Those of trials of about 50 to 1,500 people."""
    return np.exp(rng.uniform(np.log(0.05), np.log(0.3), count))


def correlated_errors(study, se, rho, rng):
    shared = rng.standard_normal(study.max() + 1)[study]
    return se * (np.sqrt(rho) * shared + np.sqrt(1 - rho) * rng.standard_normal(len(se)))


def several_estimates(traits, rng):
    count = traits["studies"]
    sizes = rng.integers(1, 9, count)
    if traits["sizes"] == "a few have twenty":
        sizes = np.where(np.arange(count) % 5 == 0, 20, rng.integers(1, 3, count))
    study = np.arange(count).repeat(sizes)
    se = standard_errors(count, rng)[study] * rng.lognormal(0, 0.2, len(study))
    of_studies = rng.normal(traits["effect"], traits["study SD"], count)
    true = rng.normal(of_studies[study], traits["estimate SD"])

    x = (
        rng.standard_normal(count)[study]
        if traits["moderator"] == "of studies"
        else rng.standard_normal(len(study))
    )
    # The average effect is at the studies' mean of the moderator.
    x -= np.average(x, weights=1 / sizes[study])
    if traits["moderator"] != "none":
        true += SLOPE * x
    y = true + correlated_errors(study, se, traits["error correlation"], rng)
    return Sheet(
        formula=f"y ~ {'1' if traits['moderator'] == 'none' else 'x'} + (1|study/estimate)",
        data=pd.DataFrame({"study": study, "y": y, "se": se, "x": x}),
        options={"rho": traits["error correlation"]} if traits["correlation given"] else {},
        average=traits["effect"],
        studies=of_studies,
        new=rng.normal(traits["effect"], np.hypot(traits["study SD"], traits["estimate SD"])),
    )


def several_outcomes(traits, rng):
    """The second outcome has half the effect, and a third of the studies after the
    first three lack it.
    """
    count = traits["studies"]
    average = traits["effect"] * np.array([1, 0.5])
    correlation = np.array([[1, traits["outcome correlation"]], [traits["outcome correlation"], 1]])
    true = rng.multivariate_normal(average, traits["study SD"] ** 2 * correlation, count + 1)
    study = np.arange(count).repeat(2)
    se = standard_errors(count, rng)[study] * rng.lognormal(0, 0.2, len(study))
    y = true[:-1].ravel() + correlated_errors(study, se, traits["error correlation"], rng)
    data = pd.DataFrame({"study": study, "outcome": ["first", "second"] * count, "y": y, "se": se})
    is_lacking = (data["outcome"] == "second") & (study >= 3) & (rng.random(len(study)) < 1 / 3)
    return Sheet(
        formula="y ~ 0 + outcome + (0 + outcome | study)",
        data=data[~is_lacking],
        options={"rho": traits["error correlation"]} if traits["correlation given"] else {},
        average=average,
        studies=true[:-1],
        new=true[-1],
    )


def selected(traits, rng):
    count = traits["studies"]
    se = standard_errors(100 * count, rng)
    true = rng.normal(traits["effect"], traits["study SD"], len(se))
    y = rng.normal(true, se)
    is_significant = y / se > special.ndtri(0.975)
    published = np.flatnonzero(
        is_significant | (rng.random(len(se)) < traits["published if not significant"])
    )[:count]
    return Sheet(
        formula="y ~ 1 + (1|study)",
        data=pd.DataFrame({"study": np.arange(count), "y": y[published], "se": se[published]}),
        options={"selection": [0.025], "alternative": "greater"},
        average=traits["effect"],
        studies=true[published],
        new=rng.normal(traits["effect"], traits["study SD"]),
    )


def counts(traits, rng):
    """The effects that are judged are differences in risk."""
    count = traits["studies"]
    control = rng.normal(special.logit(traits["control risk"]), BASELINE_SD, count + 1)
    treated = control + rng.normal(traits["effect"], traits["study SD"], count + 1)
    differences = special.expit(treated) - special.expit(control)
    n = np.ceil(rng.lognormal(4.3, 0.8, count)).astype(int) + 5
    events = {
        name: rng.binomial(n, special.expit(arm[:-1]))
        for name, arm in (("a", treated), ("c", control))
    }

    normals, weights = np.polynomial.hermite_e.hermegauss(40)
    level = special.logit(traits["control risk"])
    mean_treated = special.expit(
        level + traits["effect"] + np.hypot(BASELINE_SD, traits["study SD"]) * normals
    )
    mean_control = special.expit(level + BASELINE_SD * normals)
    return Sheet(
        formula="p(a, n) ~ 1 + (1|study)",
        data=pd.DataFrame({"study": np.arange(count), "n": n, **events}),
        options={"family": "binomial", "control_events": "c", "control_n": "n"},
        average=np.average(mean_treated - mean_control, weights=weights),
        studies=differences[:-1],
        new=differences[-1],
    )


SHEETS = {
    "several estimates": several_estimates,
    "several outcomes": several_outcomes,
    "selection": selected,
    "counts": counts,
}


def judged(traits, sheet, fit):
    """The records of one fit. A review has no design-based interval to stand beside them."""
    studies = sheet.studies
    posterior = fit["posterior"].to_dataset()
    estimands = {
        "average": (sheet.average, posterior["effect"]),
        "new study": (sheet.new, posterior["new_site_effect"]),
    }
    if traits.get("moderator", "none") != "none":
        estimands["slope"] = (SLOPE, posterior["coefficient"].sel(term="x"))
        # A study's effect is at its own moderators, averaged as its estimates are.
        studies = studies + SLOPE * read_model(fit).spec.sites.x[:, 1]
    estimands["study"] = (studies, posterior["site_effect"])
    for name, (truth, draws) in estimands.items():
        unknown = np.full(np.size(truth), np.nan)
        yield _records(name, truth, draws, unknown, unknown)


def replicate(design, replications):
    """The records of these replications of a design, each from its own seed.

    A sheet that is refused has none.
    """
    records = []
    for replication in replications:
        rng = np.random.default_rng([zlib.crc32(design.name.encode()), replication])
        sheet = design.sheet(rng)
        try:
            with ignore_warnings(rct.ConvergenceWarning):
                fit = rct.meta(
                    sheet.formula,
                    sheet.data,
                    seed=int(rng.integers(2**31)),
                    chains=1,
                    **sheet.options,
                )
        except rct.InputError:
            continue
        records.append(pd.concat(judged(design.traits, sheet, fit)).assign(replication=replication))
    return pd.concat(records)
