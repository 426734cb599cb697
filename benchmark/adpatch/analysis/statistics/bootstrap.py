"""Balanced accuracy where every repeat scores the same subjects, so that a test across repeats is invalid."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from adpatch.analysis.metrics import is_correct
from adpatch.analysis.statistics.paired import Difference, holm, pairs_of

RESAMPLES = 2000


def bootstrap_tests(
    predictions: pd.DataFrame,
    arms: Sequence[str],
    seed: int = 0,
    reference: str | None = None,
) -> list[Difference]:
    """Compares balanced accuracy between every pair of `arms`, or each with `reference`, with Holm.

    `predictions` is `Results.test_predictions`. A pair's difference is averaged over the repeats that both arms
    finished. Its standard error comes from resampling the subjects within each class, and the repeats with them,
    since a lucky fit moves every subject at once.
    """
    labels = predictions.groupby("subject")["label"].first()
    correct = {
        arm: rows.pivot(index="subject", columns="repeat", values="correct").reindex(labels.index)
        for arm, rows in predictions.assign(correct=is_correct(predictions).astype(float)).groupby("arm")
    }
    classes = [np.flatnonzero(labels == label) for label in sorted(labels.unique())]
    rng = np.random.default_rng(seed)
    weights, resampled_weights = np.zeros(len(labels)), np.zeros((RESAMPLES, len(labels)))
    for members in classes:
        share = 1 / len(classes)
        weights[members] = share / len(members)
        resampled_weights[:, members] = share * _resample(len(members), rng)

    family = []
    for first, second in pairs_of(arms, reference):
        gains = correct.get(first, pd.DataFrame()) - correct.get(second, pd.DataFrame())
        gains = gains.dropna(axis="columns").to_numpy()  # subjects by repeats
        if gains.size == 0:
            family.append(Difference(first, second, 0, None))
            continue
        repeats = gains.shape[1]
        resampled = (resampled_weights @ gains * _resample(repeats, np.random.default_rng([seed, 1]))).sum(axis=1)
        untested = Difference(first, second, repeats, float(weights @ gains.mean(axis=1)))
        df = len(labels) - len(classes)
        family.append(untested.tested(float(resampled.std(ddof=1)), df) if df else untested)
    return holm(family)


def _resample(size: int, rng: np.random.Generator) -> np.ndarray:
    """Per resample, the share of it that each of `size` items makes up."""
    return rng.multinomial(size, np.full(size, 1 / size), RESAMPLES) / size
