"""Write the page on which experts place their stones.

Its HTML, styles, scripts and words are in templates/.
"""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from bayesrct.core.errors import InputError, listing
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.pages import html_path, read_template, write_page
from bayesrct.elicitation.about import SD_OF_EFFECTS, About, read_about
from bayesrct.elicitation.answer_file import blank_form, fingerprint
from bayesrct.elicitation.questions import (
    ElicitationQuestion,
    check_names,
    is_collection,
    read_questions,
    read_stone_count,
    read_text,
    refuse_unknown_keys,
)

_PACKAGE = "bayesrct.elicitation"
_PRACTICE_EDGES = [None, -6.0, -3.0, 0.0, 3.0, 6.0, None]
_PLACEHOLDER = re.compile(r"\{(\w*)\}")
# A language, then perhaps a script and a region.
_LANGUAGE_TAG = re.compile(
    r"([a-z]{2,3})(-[a-z]{4})?(-[a-z]{2}|-[0-9]{3})?", re.IGNORECASE | re.ASCII
)
_RIGHT_TO_LEFT = ("ar", "ckb", "dv", "fa", "he", "prs", "ps", "sd", "ug", "ur", "yi")


@checks_keywords
def elicitation_page(
    path: str | os.PathLike[str],
    questions: Iterable[Mapping[str, Any]] | Mapping[str, Any],
    *,
    title: str | None = None,
    introduction: str | None = None,
    groups: Iterable[str] | None = None,
    stones: int = 20,
    about: About | None = None,
    wording: Mapping[str, str] | None = None,
    language: str = "en",
    direction: Literal["ltr", "rtl"] | None = None,
) -> Path:
    """Write a questionnaire on which experts show what they expect, by placing stones in bins.

    The page is one HTML file that works offline, on a phone too, and sends nothing anywhere. After
    a practice question it shows a grid for each outcome, and reads each belief back in words. At
    the end the expert downloads a small file to send to you, for `rct.read_stones`.

    Parameters
    ----------
    path : str or Path
        The file to write, ending in .html.
    questions : list of dict, or dict of dicts by outcome
        Each has the `outcome` (or `name`) under which its stones come back, the `text` that the
        expert reads, and the bins' `edges` in rising order, where None or infinity is an open end.
        It may have `units`, `details` to show under the text, its own number of `stones`, and the
        phrases `below_zero` and `above_zero`, such as "exports fall", which complete "the chance
        that ...".
    title, introduction : str, optional
        The page's heading, and what to say about the programme and the trial. A blank line starts a
        paragraph.
    groups : list of str, optional
        The groups that an expert chooses from. `rct.elicit` gives each its own prior. Without a
        list, experts may type a group or leave it blank.
    stones : int
        How many stones an expert has for each question. With 20, each stands for a probability of
        5%.
    about : {"effect", "compliers", "sd(effect)", "difference"}, optional
        What the page explains and asks for: the effect of the offer, as by default; that of taking
        part; how much effects differ; or how much larger the effect is in a subgroup. The answers
        and their priors keep this. If `wording` replaces the explanation, they do so only where it
        is given.
    wording : dict, optional
        Replacements for the page's own words, such as `{"next": "Siguiente"}`. The manual lists the
        keys.
    language : str
        A tag such as "es" or "pt-BR". It sets how numbers are written and how screen readers speak,
        and translates nothing.
    direction : {"ltr", "rtl"}, optional
        The direction of writing. By default, the language's.

    Returns
    -------
    Path
        The file that was written.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", section 3.2
    and Appendix D.

    Examples
    --------
    >>> import tempfile
    >>> exports = {
    ...     "outcome": "exports",
    ...     "text": "By how much will the programme change the average firm's exports?",
    ...     "units": "percent",
    ...     "edges": [None, -10, -5, 0, 5, 10, 20, 40, None],
    ...     "below_zero": "exports fall",
    ...     "above_zero": "exports rise",
    ... }
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = rct.elicitation_page(
    ...         f"{folder}/exports.html", [exports], groups=["academics", "firms"]
    ...     )
    >>> page.name
    'exports.html'
    """
    target = html_path(path, call="elicitation_page")
    stones = read_stone_count(stones)
    asked = read_questions(questions, stones)
    title = read_text(title, "title")
    introduction = read_text(introduction, "introduction")
    groups = _read_groups(groups)
    about = read_about(about)
    if about == SD_OF_EFFECTS:
        _refuse_negative_bins(asked)
    words = _read_wording(wording, about)
    if about is None and "effect_text" not in (wording or {}):
        about = "effect"

    # Answers are pooled, and a browser's saved stones are restored, only where all that the user
    # asked is the same.
    questionnaire = fingerprint(
        [title, introduction, groups, [vars(question) for question in asked]]
    )
    write_page(
        target,
        package=_PACKAGE,
        scripts=["words.js", "page.js"],
        title=title or words["title"],
        introduction=introduction,
        groups=groups,
        questions=[vars(question) for question in [_practice_question(words, stones), *asked]],
        form=blank_form(questionnaire, asked, about),
        words=words,
        language=language,
        direction=_read_direction(language, direction),
    )
    return target


def _refuse_negative_bins(questions: list[ElicitationQuestion]) -> None:
    for position, question in enumerate(questions, start=1):
        if question.edges[0] is None or question.edges[0] < 0:
            raise InputError(
                f"Question {position}: an SD can't be negative, so start its 'edges' at 0."
            )


def _read_groups(groups: Any) -> list[str]:
    if groups is None:
        return []
    if not is_collection(groups):
        raise InputError("Give groups as a list of names, such as ['academics', 'policymakers'].")
    names = [read_text(group, "A group's name", required=True) for group in groups]
    check_names(names, "The groups")
    return names


def _read_wording(wording: Any, about: str | None) -> dict[str, str]:
    """The page's own words, with the user's replacements."""
    words = tomllib.loads(read_template(_PACKAGE, "wording.toml"))
    words |= tomllib.loads(read_template(_PACKAGE, "about.toml")).get(about or "effect", {})
    if wording is None:
        return words
    if not isinstance(wording, Mapping):
        raise InputError("Give wording as a dict, such as {'next': 'Siguiente'}.")
    refuse_unknown_keys(wording, known=list(words), what="wording")
    for key, given in wording.items():
        text = read_text(given, f"wording[{key!r}]", required=key != "effect_text")
        offered = set(_PLACEHOLDER.findall(words[key]))
        used = set(_PLACEHOLDER.findall(text))
        if not used <= offered or (offered and not used):
            raise InputError(
                f"wording[{key!r}] must keep the names in braces of {words[key]!r} as they are, "
                f"but has {listing(sorted(used)) or 'none'}."
            )
        words[key] = text
    return words


def _read_direction(language: Any, direction: Any) -> str:
    tag = _LANGUAGE_TAG.fullmatch(str(language))
    if tag is None:
        raise InputError(f"language must be a tag such as 'en', 'es' or 'pt-BR', not {language!r}.")
    if direction is None:
        return "rtl" if tag[1].casefold() in _RIGHT_TO_LEFT else "ltr"
    if direction not in ("ltr", "rtl"):
        raise InputError(f"direction must be 'ltr' or 'rtl', not {direction!r}.")
    return direction


def _practice_question(words: dict[str, str], stones: int) -> ElicitationQuestion:
    return ElicitationQuestion(
        outcome="",
        text=words["practice_text"],
        edges=_PRACTICE_EDGES,
        stones=stones,
        units=words["practice_units"],
        details=words["practice_details"],
        below_zero=words["practice_below_zero"],
        above_zero=words["practice_above_zero"],
    )
