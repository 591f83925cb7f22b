"""The first screen, at the analyst's own figures. templates/verdict.js works out the same for the reader's."""

import base64
import re
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bayesrct.core.notes import Note
from bayesrct.models.specification import Specification
from bayesrct.report.page.charts import Axis
from bayesrct.report.page.dropout import Dropout
from bayesrct.report.page.figures import money, percent, signed, whole_percent
from bayesrct.report.page.terms import Names, Terms
from bayesrct.report.page.views import View, by_arm

# A verdict is "very probably" or "probably" from these percents up, and likewise from the other end.
_RULES = {"very": 95, "probably": 75, "dropout_matters": 0.1}
# A note's gravest words are in capitals.
_SHOUTED = re.compile(r"\b[A-Z][A-Z-]+ [A-Z]{2,} [A-Z]{2,}\b")


@dataclass(frozen=True)
class Verdict:
    """Everything that the reader's choices can change."""

    terms: Terms
    names: Names
    views: list[View]
    dropout: list[Dropout]
    warnings: list[str]
    axis: Axis
    words: dict[str, Any]

    def opening(self) -> dict[str, Any]:
        """The page under the first view: `texts` by slot, the `flags` that show its parts, and each arm's `marks`."""
        view = self.views[0]
        arms = range(len(self.names.arms))
        decisions = [[self.terms.decide(one.fit, arm) for one in self.views] for arm in arms]
        flags = ["view-0"]
        if any(self._dropout_matters(arm, decisions[arm][0]["prob_pass"]) for arm in arms):
            flags.append("dropout")
        is_in_doubt = bool(self.warnings) or view.is_in_conflict or "dropout" in flags

        texts = {
            "view": view.name,
            "value": money(self.terms.value, self.names.currency, exact=True),
            "offered": money(self.terms.cost_offered, self.names.currency, exact=True),
        }
        marks: list[dict[str, Any]] = []
        for arm in arms:
            own = decisions[arm][0]
            band = "failed" if view.has_failed else _band(own["prob_pass"], is_in_doubt=is_in_doubt)
            texts |= self._texts_of_arm(arm, decisions[arm], band)
            break_even = self.axis.place(self.names.scale * own["break_even"])
            marks.append({"band": band, "percent": 100 * own["prob_pass"], "breakEven": break_even})
        texts["headline"] = self._headline([mark["band"] for mark in marks])
        return {"texts": texts, "flags": flags, "marks": marks}

    def for_script(self) -> dict[str, Any]:
        """What the script needs to do the same. Its only numbers of the trial are posterior draws."""
        views = []
        for view in self.views:
            takeup = None
            if self.terms.of == "compliers":
                takeup = [_packed(draws) for draws in by_arm(view.gain.takeup)]
            views.append(
                {
                    "name": view.name,
                    "effect": [_packed(draws) for draws in by_arm(view.gain.effect)],
                    "takeup": takeup,
                    "hasFailed": view.has_failed,
                    "isInDoubt": bool(self.warnings) or view.is_in_conflict,
                }
            )
        multiples = []
        for arm, costs in enumerate(self.terms.costs):
            multiples.append(_packed(np.ones(1) if len(costs) == 1 else costs / self.terms.stated_cost(arm)))
        return {
            "views": views,
            "costMultiples": multiples,
            "waves": self.views[0].gain.waves,
            "shifts": [arm.shifts for arm in self.dropout],
            "axis": asdict(self.axis),
            "scale": self.names.scale,
            "currency": self.names.currency,
            "rules": _RULES,
            "words": self.words["verdict"],
        }

    def _texts_of_arm(self, arm: int, decisions: list[dict[str, float]], band: str) -> dict[str, str]:
        words = self.words["verdict"]
        currency = self.names.currency
        own = decisions[0]
        probabilities = [decision["prob_pass"] for decision in decisions]
        others = zip(probabilities, self.views, strict=True)
        reliable = [own["prob_pass"], *(probability for probability, view in others if not view.has_failed)]
        net = own["expected_net_benefit"]
        costs = self.terms.costs[arm]
        low_cost, high_cost = costs[[int(0.025 * len(costs)), int(0.975 * len(costs))]]
        texts = {
            "band": words["short"][band],
            "probability": percent(own["prob_pass"]),
            "lowest": percent(min(reliable)),
            "highest": percent(max(reliable)),
            "net": words["gain" if net >= 0 else "loss"].format(money=money(abs(net), currency)),
            "break-even": signed(self.names.scale * own["break_even"]),
            "cost": money(self.terms.stated_cost(arm), currency, exact=True),
            "cost-range": f"{money(low_cost, currency)} to {money(high_cost, currency)}",
        }
        for at, probability in enumerate(probabilities):
            texts[f"under-{at}"] = words["unreliable"] if self.views[at].has_failed else percent(probability)
        return {f"{slot}-{arm}": text for slot, text in texts.items()}

    def _headline(self, bands: list[str]) -> str:
        words = self.words["verdict"]
        if len(bands) == 1 or bands[0] == "failed":
            return words["headline"][bands[0]]
        paying = sum(band in ("yes", "surely_yes") for band in bands)
        if paying:
            return words["some"].format(paying=paying, options=len(bands))
        return words["unclear" if "unclear" in bands else "none"]

    def _dropout_matters(self, arm: int, probability: float) -> bool:
        """Whether attrition could take the probability far towards the other answer."""
        if not self.dropout:
            return False
        gain = self.views[0].gain
        costs = self.terms.costs[arm]
        towards_other = -1 if probability >= 0.5 else 1
        for shift in self.dropout[arm].shifts:
            shifted = gain._replace(effect=gain.effect + shift / gain.takeup)
            benefit = by_arm(shifted.benefit(self.terms.value, self.terms.cost_offered))[arm]
            moved = np.searchsorted(costs, benefit).mean() / len(costs)
            if towards_other * (moved - probability) > _RULES["dropout_matters"]:
                return True
        return False


def standing_warnings(spec: Specification, notes: list[Note], words: dict[str, str]) -> list[str]:
    """The keys of the warnings that hold whatever the reader chooses. No grave note of the summary goes without one."""
    keys = []
    for note in notes:
        if note.kind in words:
            keys.append(note.kind)
        elif _SHOUTED.search(note.text):
            keys.append("other")
    if spec.trial is None and not spec.is_of_estimates and any(spec.left_out.values()):
        keys.append("dropout_unknown")
    return list(dict.fromkeys(keys))


def _band(probability: float, *, is_in_doubt: bool) -> str:
    """The strength of the verdict. Beside a warning it is never the strongest."""
    whole = whole_percent(probability)
    side = "yes" if whole >= 50 else "no"
    strength = max(whole, 100 - whole)
    if strength < _RULES["probably"]:
        return "unclear"
    return f"surely_{side}" if strength >= _RULES["very"] and not is_in_doubt else side


def _packed(numbers: np.ndarray) -> str:
    return base64.b64encode(numbers.astype("<f4").tobytes()).decode()
