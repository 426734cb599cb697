"""Sets a second cohort against the one that is trained on."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from adpatch.cohort.names import person_key
from adpatch.volumes.array import StoredArray
from adpatch.volumes.copies import find_copies, sketch
from adpatch.volumes.dataset import Dataset
from adpatch.volumes.threads import in_threads


def shared_people(first: Dataset, second: Dataset) -> pd.Series:
    """Those of the second cohort whose ID or image is in the first."""
    rows = [(StoredArray(d.path, d.digests, d.mean), row) for d in (first, second) for row in range(len(d.digests))]

    def read(index: int) -> np.ndarray:
        array, row = rows[index]
        return array.read(row)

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
