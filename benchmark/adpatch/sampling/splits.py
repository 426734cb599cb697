"""Who is trained, validated and tested on in each repeat. Subjects are rows of the cohort, which is in ID order."""

from dataclasses import dataclass
from math import floor

import numpy as np

from adpatch._util.hashing import seeded
from adpatch.suite.settings import SplitSettings

CLASSES = {1: "positive", 0: "negative"}


@dataclass(frozen=True)
class Split:
    """Each part's rows, ascending."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def split(labels: np.ndarray, settings: SplitSettings, seed: int, repeat: int, train_fraction: float = 1) -> Split:
    """A stratified split. A smaller `train_fraction` keeps a subset of the training set, and changes nothing else."""
    rng = seeded(seed, repeat, "split")
    parts: dict[str, list[int]] = {"train": [], "validation": [], "test": []}
    for label, name in CLASSES.items():
        rows = rng.permutation(np.flatnonzero(labels == label))
        # The small term keeps a product such as 0.29 x 100 from rounding down.
        test, validation = (floor(share * len(rows) + 0.5 + 1e-9) for share in (settings.test, settings.validation))
        rest = rows[test + validation :]
        chosen = rest[: floor(train_fraction * len(rest) + 1e-9)], rows[test : test + validation], rows[:test]
        for part, members in zip(parts, chosen, strict=True):
            if not len(members):
                raise ValueError(f"the {name} class, of {len(rows)}, would have nobody in the {part} set")
            parts[part].extend(members)
    return Split(**{part: np.sort(rows) for part, rows in parts.items()})


def match(volumes: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The balanced test set: each subject of the smaller class, in order, and the nearest unused one of the other."""
    smaller, larger = sorted((test[labels[test] == label].tolist() for label in CLASSES), key=len)
    if len(smaller) == len(larger):
        return test
    partners = []
    difference = np.empty(volumes.shape[1:], np.float32)
    for row in smaller:
        distances = [
            np.abs(np.subtract(volumes[row], volumes[other], difference), difference).sum() for other in larger
        ]
        partners.append(larger.pop(int(np.argmin(distances))))
    return np.sort(smaller + partners)
