"""The first screen, at the analyst's own figures. templates/verdict.js works out the
same for the reader's.
"""

import base64
import re
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.decisions.gains import Gain
from bayesrct.models.specification import TrialSpecification
from bayesrct.report.page.figures import money, percent, signed, whole_percent
from bayesrct.report.page.parts import OutcomePart
from bayesrct.report.page.terms import Terms, Vocabulary
from bayesrct.report.page.views import View, by_arm

# A verdict is "very probably" or "probably" from these percents up, and likewise from the other
# end.
_RULES = {"very": 95, "probably": 75, "dropout_matters": 0.1}
# A note's gravest words are in capitals.
_SHOUTED = re.compile(r"\b[A-Z][A-Z-]+ [A-Z]{2,} [A-Z]{2,}\b")


@dataclass(frozen=True)
class Verdict:
    """Everything that the reader's choices can change."""

    terms: Terms
    names: Vocabulary
    views: list[View]
    parts: list[OutcomePart]
    warnings: list[str]
    words: dict[str, Any]

    def opening(self) -> dict[str, Any]:
        """The page under the first view: `texts` by slot, the `flags` that show its
        parts, and each arm's `marks`.
        """
        view = self.views[0]
        decisions = [self.terms.decide(one.gains) for one in self.views]
        own = decisions[0]
        flags = ["view-0", *(f"valued{part.key}" for part in self.parts if part.value)]
        if not view.has_failed:
            flags.append("reliable")
        sound = [at for at, one in enumerate(self.views) if not one.has_failed]
        if any(_best(decisions[at]) != _best(own) for at in sound):
            flags.append("disputed")
        if self._dropout_matters(own):
            flags.append("dropout")
        is_in_doubt = bool(self.warnings) or view.is_in_conflict or "dropout" in flags

        texts = self._texts_of_choice(decisions, is_in_doubt=is_in_doubt)
        marks = []
        for arm in range(len(self.names.arms)):
            texts |= self._texts_of_arm(arm, decisions)
            probability = own["prob_pass"][arm].item()
            band = "failed" if view.has_failed else _band(probability, is_in_doubt=is_in_doubt)
            break_evens = np.nan_to_num(own["break_even"].isel(arm=arm))
            places = [
                part.axis.place(part.names.scale * break_even)
                for part, break_even in zip(self.parts, break_evens, strict=True)
            ]
            marks.append({"band": band, "percent": 100 * probability, "breakEvens": places})
        if len(marks) == 1 or view.has_failed:
            texts["headline"] = self.words["verdict"]["headline"][marks[0]["band"]]
        return {
            "texts": texts,
            "flags": flags,
            "marks": marks,
            "best": None if view.has_failed else _best(own),
        }

    def for_script(self) -> dict[str, Any]:
        """What the script needs to do the same.

        Its only numbers of the trial are posterior draws.
        """
        views = []
        for view in self.views:
            takeup = None
            if self.terms.of == "compliers":
                takeup = [_packed(draws) for draws in by_arm(view.takeup)]
            views.append(
                {
                    "name": view.name,
                    "effects": [
                        [_packed(draws) for draws in by_arm(gain.effect)]
                        for gain in view.gains.values()
                    ],
                    "takeup": takeup,
                    "hasFailed": view.has_failed,
                    "isInDoubt": bool(self.warnings) or view.is_in_conflict,
                }
            )
        multiples = []
        for arm, costs in enumerate(self.terms.costs):
            multiples.append(
                _packed(np.ones(1) if len(costs) == 1 else costs / self.terms.stated_cost(arm))
            )
        parts = [
            {
                "key": part.key,
                "direction": part.direction,
                "waves": self.views[0].gains[part.outcome].waves,
                "shifts": [self._shifts(part, arm) for arm in range(len(self.names.arms))],
                "axis": asdict(part.axis),
                "scale": part.names.scale,
            }
            for part in self.parts
        ]
        return {
            "views": views,
            "arms": self.names.arms,
            "parts": parts,
            "costMultiples": multiples,
            "currency": self.names.currency,
            "rules": _RULES,
            "words": self.words["verdict"],
        }

    def _texts_of_choice(self, decisions: list[xr.Dataset], *, is_in_doubt: bool) -> dict[str, str]:
        words = self.words["verdict"]
        currency = self.names.currency
        own = decisions[0]
        best = _best(own)
        chances = _chances_of_being_best(own)
        band = _band(chances[best], is_in_doubt=is_in_doubt)
        sureness = words["best"].get(band, words["best"]["unclear"])
        texts = {
            "headline": sureness.format(choice=self._name_of_choice(best)),
            "chance-of-best": percent(chances[best]),
            "chance-of-nothing": percent(chances[-1]),
            "view": self.views[0].name,
            "offered": money(self.terms.cost_offered, currency, exact=True),
            "best": self._name_of_choice(best),
        }
        for part in self.parts:
            direction = "more" if part.direction > 0 else "less"
            texts[f"direction{part.key}"] = words[direction]
            texts[f"better{part.key}"] = words["better"][direction]
            texts[f"value{part.key}"] = money(abs(part.value), currency, exact=True)
        for at, view in enumerate(self.views):
            texts[f"best-under-{at}"] = (
                words["unreliable"]
                if view.has_failed
                else self._name_of_choice(_best(decisions[at]))
            )
        return texts

    def _name_of_choice(self, choice: int) -> str:
        words = self.words["verdict"]
        if choice == len(self.names.arms):
            return words["nothing"]
        return (
            words["programme"]
            if len(self.names.arms) == 1
            else words["option"].format(name=self.names.arms[choice])
        )

    def _texts_of_arm(self, arm: int, decisions: list[xr.Dataset]) -> dict[str, str]:
        words = self.words["verdict"]
        currency = self.names.currency
        own = decisions[0].isel(arm=arm)
        probabilities = [decision["prob_pass"][arm].item() for decision in decisions]
        others = zip(probabilities, self.views, strict=True)
        reliable = [
            probabilities[0],
            *(probability for probability, view in others if not view.has_failed),
        ]
        lowest, highest = percent(min(reliable)), percent(max(reliable))
        net = own["expected_net_benefit"].item()
        net_of_offer = net * by_arm(self.views[0].takeup)[arm].mean()
        costs = np.sort(self.terms.costs[arm])
        low_cost, high_cost = costs[[int(0.025 * len(costs)), int(0.975 * len(costs))]]
        texts = {
            "probability": percent(probabilities[0]),
            "chance": percent(own["prob_best"].item()),
            "across": words["same" if lowest == highest else "across"].format(
                lowest=lowest, highest=highest
            ),
            "net": words["gain" if net >= 0 else "loss"].format(money=money(abs(net), currency)),
            "gain": money(net_of_offer, currency),
            "cost": money(self.terms.stated_cost(arm), currency, exact=True),
            "cost-range": f"{money(low_cost, currency)} to {money(high_cost, currency)}",
        }
        for part in self.parts:
            of_part = own.sel(outcome=part.outcome)
            break_even = part.names.scale * of_part["break_even"].item()
            texts[f"break-even{part.key}"] = signed(break_even) if part.value else ""
            texts[f"benefit{part.key}"] = money(of_part["benefit"].item(), currency)
        for at, probability in enumerate(probabilities):
            texts[f"under-{at}"] = (
                words["unreliable"] if self.views[at].has_failed else percent(probability)
            )
        return {f"{slot}-{arm}": text for slot, text in texts.items()}

    def _dropout_matters(self, own: xr.Dataset) -> bool:
        """Whether one arm's attrition could go far to reverse its verdict, or to unseat
        the best choice.
        """
        if not any(part.dropout for part in self.parts):
            return False
        best = _best(own)
        for arm in range(len(self.names.arms)):
            probability = own["prob_pass"][arm].item()
            towards_other = -1 if probability >= 0.5 else 1
            for side in (0, 1):
                moved = self.terms.decide(self._moved_by_dropout(arm, side))
                reverses = towards_other * (moved["prob_pass"][arm].item() - probability)
                unseats = _chances_of_being_best(own)[best] - _chances_of_being_best(moved)[best]
                if max(reverses, unseats) > _RULES["dropout_matters"]:
                    return True
        return False

    def _moved_by_dropout(self, arm: int, side: int) -> dict[str, Gain]:
        """The gains, if one arm's attrition moves every outcome for the worse (0) or better (1)."""
        view = self.views[0]
        gains = {}
        for part in self.parts:
            gain = view.gains[part.outcome]
            is_arm = part.sections.fit.label(np.arange(len(self.names.arms)) == arm)
            shift = self._shifts(part, arm)[:: part.direction][side]
            gains[part.outcome] = gain._replace(effect=gain.effect + is_arm * shift / view.takeup)
        return gains

    @staticmethod
    def _shifts(part: OutcomePart, arm: int) -> tuple[float, float]:
        return (0.0, 0.0) if part.dropout is None else part.dropout.arms[arm].shifts


def _best(decision: xr.Dataset) -> int:
    """The place of the best choice: an arm's, or the one after the last for doing nothing."""
    return [*decision["adopt"].to_numpy(), True].index(True)


def _chances_of_being_best(decision: xr.Dataset) -> list[float]:
    chances = decision["prob_best"].to_numpy().tolist()
    return [*chances, 1 - sum(chances)]


def standing_warnings(parts: list[OutcomePart], words: dict[str, str]) -> list[str]:
    """The keys of the warnings that hold whatever the reader chooses.

    No grave note of the summary goes without one.
    """
    keys = []
    for part in parts:
        for note in part.notes:
            if note.kind in words:
                keys.append(note.kind)
            elif _SHOUTED.search(note.text):
                keys.append("other")
        spec = part.sections.fit.spec
        if isinstance(spec, TrialSpecification) and any((spec.trial.counted_out or {}).values()):
            keys.append("dropout_unknown")
        if any(note.kind == "missing_over_time" for note in part.notes):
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
