"""Unequal assignment shares across strata.

Shrunk strata effects leave part of each stratum's baseline in the treatment contrast, and precision weights are not
the units' weights. Adjusting for the share and its interaction with the treatment removes both biases.
"""

import numpy as np
from scipy import special

from bayesrct.data.covariates import Matrix
from bayesrct.data.frame import Grouping
from bayesrct.data.trial import Trial

_MOST_CLASSES = 8
TERM = "share"


def share_columns(trial: Trial, size: np.ndarray) -> tuple[Matrix, Matrix, str] | None:
    """Return covariates, moderators and a note, over the kept rows, or None if the strata's sizes force the shares.

    `size` is the number of units in every row of the frame: shares are counted before rows are left out.
    """
    if trial.strata is None:
        return None
    strata = trial.strata
    counts = assigned_counts(trial, strata, size)
    site = np.zeros(len(strata), int) if trial.site is None else strata.per_group(trial.site.codes)
    filled = counts.sum(axis=1) > 0
    uneven = np.zeros(len(strata), dtype=bool)
    for code in np.unique(site[filled]):
        here = filled & (site == code)
        low, high = _bounds(counts[here])
        uneven[here] = (low.max(axis=0) >= high.min(axis=0)).any()
    codes, weights = strata.codes[trial.kept], size[trial.kept]
    adjusted = np.append(uneven, False)[codes]
    if not adjusted.any():
        return None
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    classes = np.full(len(strata), -1)
    classes[uneven] = _classes(counts[uneven])
    rows = Grouping(TERM, np.where(adjusted, classes[codes], -1), np.arange(classes.max() + 1))
    treated = 1 - shares[uneven, 0]
    note = (
        f"The treated share runs from {treated.min():.0%} to {treated.max():.0%} across the strata of {strata.name!r}"
    )
    if len(rows) > _MOST_CLASSES:
        values = shares[codes, 1:] * adjusted[:, None]
        names = [f"{TERM}[{label}]" for label in trial.arms.labels[1:]]
        main = moderators = (values, names, adjusted)
        note += ", so the model adjusts for the share and its interaction with the treatment."
    else:
        names = [_class_name(counts[classes == code].sum(axis=0)) for code in rows.labels]
        names = [name if names.count(name) == 1 else f"{name[:-1]} #{at + 1}]" for at, name in enumerate(names)]
        seen = np.zeros((len(rows) + 1, len(trial.arms)), dtype=bool)
        seen[rows.codes, trial.arms.codes[trial.kept]] = True
        complete = seen[:-1].all(axis=1)
        main = _indicators(rows, names, seen[:-1].any(axis=1))
        # A class can lack one treated arm and still tell of another. Each arm is then centred on its own classes.
        compared = seen[:-1, 0] & seen[:-1, 1:].any(axis=1) if trial.site is None else complete
        moderators = _indicators(rows, names, compared)
        note += f", so the model adjusts for {len(rows)} classes of share and their interaction with the treatment."
        if not complete.all():
            note += " Strata that lack an arm are taken to have the average effect of the others."
    sites = np.zeros(len(codes), int) if trial.site is None else trial.site.codes[trial.kept]
    return _centred(*main, sites, weights), _centred(*moderators, sites, weights), note


def equal_shares_p_value(trial: Trial, group: Grouping, size: np.ndarray) -> float:
    """Pearson's test that every group's units, or clusters, had the same chance of each arm."""
    counts = assigned_counts(trial, group, size)
    counts = counts[counts.any(axis=1)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom = (len(counts) - 1) * (len(trial.arms) - 1)
    return float(special.chdtrc(freedom, ((counts - expected) ** 2 / expected).sum())) if freedom else 1.0


def assigned_counts(trial: Trial, strata: Grouping, size: np.ndarray) -> np.ndarray:
    """Count what was randomised, clusters or units, by stratum and arm."""
    rows = (trial.arms.codes >= 0) & (strata.codes >= 0)
    weight = np.nan_to_num(size)
    if trial.cluster is not None:
        codes = trial.cluster.codes
        members = np.bincount(codes[rows] + 1, minlength=len(trial.cluster) + 1)[codes + 1]
        # A row with no label is a unit of a site without clusters, or a row left out whose cluster is unknown.
        clustered = np.isin(strata.codes, strata.codes[codes >= 0])
        weight = np.where(codes >= 0, 1 / np.maximum(members, 1), weight * ~clustered)
    arms = len(trial.arms)
    cells = strata.codes[rows] * arms + trial.arms.codes[rows]
    return np.bincount(cells, weight[rows], len(strata) * arms).reshape(-1, arms).round()


def _bounds(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The open range of intended shares that rounding could turn into these counts."""
    total = counts.sum(axis=1, keepdims=True)
    return (counts - 1) / total, (counts + 1) / total


def _classes(counts: np.ndarray) -> np.ndarray:
    """Class strata by their exact shares or, where those are many, by the intended share that could give them."""
    shares, exact = np.unique(counts / counts.sum(axis=1, keepdims=True), axis=0, return_inverse=True)
    if len(shares) <= _MOST_CLASSES:
        return len(shares) - 1 - exact
    patterns, inverse = np.unique(counts, axis=0, return_inverse=True)
    lows, highs = _bounds(patterns)
    boxes: list[tuple[np.ndarray, np.ndarray]] = []
    classes = np.zeros(len(patterns), int)
    for at in np.argsort(-patterns.sum(axis=1), kind="stable"):
        low, high = lows[at], highs[at]
        fits = [k for k, box in enumerate(boxes) if (np.maximum(box[0], low) < np.minimum(box[1], high)).all()]
        if not fits:
            fits = [len(boxes)]
            boxes.append((low, high))
        classes[at] = best = min(fits, key=lambda k: np.abs(boxes[k][0] + boxes[k][1] - low - high).sum())
        boxes[best] = (np.maximum(boxes[best][0], low), np.minimum(boxes[best][1], high))
        if len(boxes) > _MOST_CLASSES:
            break
    return classes[inverse]


def _class_name(counts: np.ndarray) -> str:
    return f"{TERM}[{'/'.join(f'{share:.0%}' for share in counts[1:] / counts.sum())}]"


def _indicators(rows: Grouping, names: list[str], used: np.ndarray) -> tuple[np.ndarray, list[str], np.ndarray]:
    codes = np.flatnonzero(used)
    return (rows.codes[:, None] == codes[1:]) * 1.0, [names[code] for code in codes[1:]], np.isin(rows.codes, codes)


def _centred(values: np.ndarray, names: list[str], rows: np.ndarray, sites: np.ndarray, weights: np.ndarray) -> Matrix:
    """Centre inside each site, over the rows that the columns describe; the other rows get zero."""
    centred = np.zeros_like(values)
    groups = Grouping("site", sites, np.arange(sites.max() + 1)).take(rows)
    centred[rows] = values[rows] - groups.means(values[rows], weights[rows])[groups.codes]
    return Matrix(centred, names, [TERM] * len(names))
