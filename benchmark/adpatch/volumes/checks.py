"""Checks of a cohort as a whole, and of a second cohort against it. Warnings name nobody and no site."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from adpatch._util.hashing import seeded
from adpatch.cohort.names import person_key
from adpatch.volumes.array import row_reader
from adpatch.volumes.copies import find_copies, sketch
from adpatch.volumes.dataset import Dataset
from adpatch.volumes.threads import in_threads

WORST_IQR = 3.5  # where CAT12's grade falls below "satisfactory"
PERMUTATIONS = 1999
LEVEL = 0.05


def shared_people(first: Dataset, second: Dataset) -> pd.Series:
    """Those of the second cohort whose ID or image is in the first."""
    rows = [(read, row) for d in (first, second) for read in [row_reader(d.path)] for row in range(len(d.digests))]

    def read(index: int) -> np.ndarray:
        read_row, row = rows[index]
        return read_row(row)

    sketches = np.array(list(in_threads(lambda index: sketch(read(index)), range(len(rows)))))
    precisions = np.concatenate([d.precisions or np.zeros(len(d.digests)) for d in (first, second)])
    people = second.cohort.subjects["subject"]
    shared = (people.index + len(first.digests)).isin(list(find_copies(read, sketches, precisions)))
    if second.cohort.source != "synthetic":  # whose IDs only count
        shared |= people.map(person_key).isin(first.cohort.subjects["subject"].map(person_key))
    return people[shared]


def differences(first: Dataset, second: Dataset) -> Iterator[str]:
    """Warnings that may be published."""
    for what, values in (
        ("pipeline", [d.cohort.pipeline for d in (first, second)]),
        (
            "smoothing",
            ["unknown" if d.smoothing_fwhm_mm is None else f"{d.smoothing_fwhm_mm:g} mm" for d in (first, second)],
        ),
        ("grid", [d.grid or "the box" for d in (first, second)]),
    ):
        if values[0] != values[1]:
            yield (
                f"The second cohort's {what} ({values[1]}) is not the training cohort's ({values[0]}), "
                "so its scores also reflect that difference."
            )


def mark_outliers(subjects: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Outliers are marked and kept: atrophy itself lowers the correlation."""
    tests = {"correlate unusually little with the cohort's mean": _far_above(-subjects["correlation"], 0.02)}
    if "iqr" in subjects:
        iqr = subjects["iqr"].astype(float)
        tests["have a poor CAT12 quality rating"] = (iqr > WORST_IQR) | _far_above(iqr, 0.5)
    flags = [
        f"{marked.sum()} of {len(subjects)} maps {what} ({subjects['label'][marked].sum()} of them in the positive "
        "class). They are kept, and marked as outliers in the work folder's cohort.csv."
        for what, marked in tests.items()
        if marked.any()
    ]
    return pd.DataFrame(tests).any(axis="columns"), flags


def _far_above(values: pd.Series, least: float) -> pd.Series:
    """Over 3.5 robust standard deviations above the median, and over `least`."""
    excess = values - values.median()
    return excess > max(3.5 * 1.4826 * excess.abs().median(), least)


def confounds(subjects: pd.DataFrame) -> list[str]:
    """A flag for each of site, field strength, sex and age that follows the diagnosis."""
    flags = []
    for column, describe in (("site", _site), ("field_strength", _field_strength), ("sex", _sex), ("age", _age)):
        if column not in subjects:
            continue
        known = subjects.dropna(subset=column)
        values, labels = known[column], known["label"].to_numpy(int)
        if values.nunique() < 2 or len(set(labels)) < 2:
            continue
        statistic = _mean_difference(values) if column == "age" else _chi_square(values)
        if (p := _permutation_p(statistic, labels)) < LEVEL:
            name, significance = column.replace("_", " ").capitalize(), "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
            flags.append(
                f"{name} follows the diagnosis ({describe(values, labels)}; {significance}), "
                "so a classifier may learn it in place of the disease."
            )
    return flags


def _permutation_p(statistic: Callable[[np.ndarray], float], labels: np.ndarray) -> float:
    """Valid with many small sites, where the chi-square distribution is not."""
    rng, observed = seeded("confounds"), statistic(labels)
    as_large = sum(statistic(rng.permutation(labels)) >= observed - 1e-9 for _ in range(PERMUTATIONS))
    return (1 + as_large) / (1 + PERMUTATIONS)


def _mean_difference(values: pd.Series) -> Callable[[np.ndarray], float]:
    centred = (values - values.mean()).to_numpy(float)
    return lambda labels: abs(centred @ labels)


def _chi_square(values: pd.Series) -> Callable[[np.ndarray], float]:
    """Rises with Pearson's statistic, the margins being fixed."""
    groups = pd.factorize(values)[0]
    sizes = np.bincount(groups)
    return lambda labels: (np.bincount(groups, labels) ** 2 / sizes).sum()


def _site(values: pd.Series, labels: np.ndarray) -> str:
    classes = pd.Series(labels).groupby(values.to_numpy()).nunique()
    return f"{(classes == 1).sum()} of {len(classes)} sites hold one class only"


def _field_strength(values: pd.Series, labels: np.ndarray) -> str:
    return f"{_shares(values == values.max(), labels)} were scanned at the highest"


def _sex(values: pd.Series, labels: np.ndarray) -> str:
    return f"{_shares(values == 'F', labels)} are female"


def _age(values: pd.Series, labels: np.ndarray) -> str:
    difference = values[labels == 1].mean() - values[labels == 0].mean()
    return f"the positive class is {abs(difference):.1f} years {'older' if difference > 0 else 'younger'} on average"


def _shares(chosen: pd.Series, labels: np.ndarray) -> str:
    positive, negative = chosen[labels == 1], chosen[labels == 0]
    return f"{positive.sum()} of {len(positive)} positive and {negative.sum()} of {len(negative)} negative subjects"
