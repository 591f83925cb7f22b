"""Gather the files that experts sent back into one sheet of stones."""

import os
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.table import Table
from bayesrct.data.frame import is_missing
from bayesrct.elicitation.answer_file import AnswerFile, looks_like_answers, read_answer_file
from bayesrct.elicitation.panel import words
from bayesrct.elicitation.sheets import names_a_summary

Location = str | os.PathLike[str]


@checks_keywords
def read_stones(paths: Location | Iterable[Location]) -> Table:
    """Read the files that experts downloaded from an `rct.elicitation_page`.

    Every expert weighs the same in a prior, so no file is passed over or counted twice. One error
    names each file that is damaged, incomplete, repeated, or from another questionnaire.

    Parameters
    ----------
    paths : path or list of paths
        Files of answers, or folders of them. A folder's other files, and its subfolders, are left
        alone.

    Returns
    -------
    DataFrame
        A row for each `outcome`, `expert` and bin, with the expert's `group`, the bin's `lower` and
        `upper` edges in the question's `units`, its `stones`, and the effect that the page was
        `about`. An open end is infinite. Pass it to `rct.elicit`, with `outcome=` if there were
        several questions.

    Examples
    --------
    >>> import json, pathlib, tempfile
    >>> sent_back = {
    ...     "format": "bayesrct stones",
    ...     "version": 1,
    ...     "questionnaire": "5f0c2a9be417",
    ...     "checksum": "3bd287b618ed",
    ...     "expert": "A1",
    ...     "group": "academics",
    ...     "sitting": "1",
    ...     "answers": [
    ...         {
    ...             "outcome": "exports",
    ...             "units": "%",
    ...             "edges": [None, 0, 10, None],
    ...             "total": 20,
    ...             "stones": [4, 13, 3],
    ...         }
    ...     ],
    ... }
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "answers-A1.json").write_text(json.dumps(sent_back))
    ...     stones = rct.read_stones(folder)
    >>> stones["stones"].tolist()
    [4, 13, 3]
    >>> print(rct.elicit(stones)["academics"].cdf(0).round(1))
    0.2
    """
    files = []
    faults = []
    for path in _list_files(paths):
        try:
            files.append(read_answer_file(path))
        except InputError as error:
            faults.append(f"'{path}' {error}")
    faults += _other_questionnaires(files)
    faults += _repeats(files)
    if faults:
        raise InputError("\n- ".join(["These files can't be used as they are:", *faults]))
    return _sheet(files)


def _list_files(paths: Location | Iterable[Location]) -> list[Path]:
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        paths = [paths]
    files = []
    for given in paths:
        if not isinstance(given, str | os.PathLike):
            raise InputError(
                "Give the path of a file or a folder, or a list of paths, not "
                f"{type(given).__name__}."
            )
        path = Path(given).expanduser()
        if not path.is_dir():
            files.append(path)
            continue
        in_folder = sorted(filter(looks_like_answers, path.iterdir()))
        if not in_folder:
            raise InputError(
                f"The folder '{path}' holds no file of answers. Their names end in .json."
            )
        files += in_folder
    if not files:
        raise InputError(
            "The list of paths is empty. Give the experts' files, or the folder that holds them."
        )
    return files


def _other_questionnaires(files: list[AnswerFile]) -> list[str]:
    """Name the files that differ from the largest set. Where no set is largest, name them all."""
    sizes = Counter(file.questionnaire for file in files).most_common()
    if len(sizes) < 2:
        return []
    (usual, largest), (_, second_largest) = sizes[:2]
    faults = []
    for file in files:
        if file.questionnaire != usual or largest == second_largest:
            other = next(other for other, _ in sizes if other != file.questionnaire)
            example = next(each.path for each in files if each.questionnaire == other)
            faults.append(
                f"'{file.path}' is from another questionnaire than '{example}': the questions, "
                "bins, groups or introduction differ. Read each questionnaire's files apart."
            )
    return faults


def _repeats(files: list[AnswerFile]) -> list[str]:
    """Name each file that has an earlier one's expert, or its very answers under a
    corrected name.
    """
    faults = []
    by_name: dict[tuple[str, ...], AnswerFile] = {}
    by_sitting: dict[tuple[str, ...], AnswerFile] = {}
    for file in files:
        name = (file.questionnaire, *sorted(words(file.expert) or [file.expert]))
        sitting = (
            file.questionnaire,
            file.sitting,
            str([answer.stones for answer in file.answers]),
        )
        same_name = by_name.setdefault(name, file)
        same_sitting = by_sitting.setdefault(sitting, file)
        if same_name is not file and same_name.answers == file.answers:
            faults.append(
                f"'{file.path}' repeats '{same_name.path}', with the same expert and stones. Keep "
                "one."
            )
        elif same_name is not file:
            faults.append(
                f"'{file.path}' repeats the expert {same_name.expert!r} of '{same_name.path}', "
                "with other stones. Keep the later one. If they are two people, change the name "
                'after "expert" in one file.'
            )
        elif same_sitting is not file:
            faults.append(
                f"'{file.path}' repeats '{same_sitting.path}' under another name: the same stones "
                "were downloaded twice in one sitting. Keep one. If they are two people, change "
                'the text after "sitting" in one file.'
            )
    return faults


def _sheet(files: list[AnswerFile]) -> Table:
    experts = _expert_labels(files)
    groups = _group_labels(files)
    rows = []
    for question in range(len(files[0].answers)):
        for file, expert, group in zip(files, experts, groups, strict=True):
            answer = file.answers[question]
            for (lower, upper), stones in zip(pairwise(answer.edges), answer.stones, strict=True):
                lower = -np.inf if lower is None else float(lower)
                upper = np.inf if upper is None else float(upper)
                rows.append(
                    (
                        answer.outcome,
                        group,
                        expert,
                        lower,
                        upper,
                        int(stones),
                        answer.units,
                        file.about,
                    )
                )
    return Table(
        rows, columns=["outcome", "group", "expert", "lower", "upper", "stones", "units", "about"]
    )


def _expert_labels(files: list[AnswerFile]) -> list[str]:
    """The names as typed.

    A person called Na or Sum gets the file's name too, lest they pass for a blank or a total.
    """
    labels = []
    for file in files:
        if names_a_summary(file.expert) or _stands_for_missing(file.expert):
            labels.append(f"{file.expert} (in {file.path.name})")
        else:
            labels.append(file.expert)
    return labels


def _group_labels(files: list[AnswerFile]) -> list[str]:
    """Typed groups that differ in case or spacing alone take the spelling that came first."""
    typed = ["" if _stands_for_missing(file.group) else file.group for file in files]
    spellings = {"": "no group" if any(typed) else "all"}
    return [spellings.setdefault(group.casefold(), group) for group in typed]


def _stands_for_missing(text: str) -> bool:
    return bool(is_missing(pd.Series([text], dtype="str"))[0])
