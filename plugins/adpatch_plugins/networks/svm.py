from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat

import adpatch

BLOCK_BYTES = 2**27
FOLDS = 5
MOST_SHARED_ROWS = 10_000  # their inner products take 800 MB, and each inner fold copies most of them


class _Calibration(NamedTuple):
    loss: float
    c: float
    slope: float
    intercept: float


class Svm(adpatch.Network):
    """A control: a class-weighted linear SVM on the patch's voxels.

    Cross-validation within the training set chooses C and the sigmoid that turns distances into probabilities.
    The one feature is the log odds.
    """

    citation = "After Klöppel et al. (2008), Brain 131:681-689"

    c: tuple[PositiveFloat, ...] = Field((0.1, 1, 10, 100, 1000), min_length=1, max_length=100)
    """The values of C to choose from, for maps scaled to a mean squared distance of 1 from their mean."""

    def fit(
        self, train: adpatch.Crops, validation: adpatch.Crops, training: adpatch.Training, rng: np.random.Generator
    ) -> adpatch.FittedNetwork:
        from sklearn.model_selection import cross_val_predict
        from sklearn.svm import SVC

        labels, subjects = train.labels, len(np.unique(train.subjects))
        if len(labels) > max(subjects, MOST_SHARED_ROWS):
            raise adpatch.InputError(
                f"with `share`, svm compares every two patches of all {subjects:,} training subjects. They have "
                f"{len(labels):,} patches, and the limit is {MOST_SHARED_ROWS:,}; "
                "use fewer patches, remove `share`, or use the network `linear`"
            )
        folds = inner_folds(train, rng)
        gram, mean = centred_gram(train)
        scale = gram.diagonal().mean() or 1
        gram /= scale
        weights = "balanced" if training.class_weights else None

        def machine(c: float) -> SVC:
            return SVC(C=c, kernel="precomputed", class_weight=weights)

        best = min(
            _calibrate(
                c, cross_val_predict(machine(c), gram, labels, cv=folds, method="decision_function"), labels, weights
            )
            for c in self.c
        )
        svm = machine(best.c).fit(gram, labels)
        normal = np.zeros(mean.shape)
        for row, alpha in zip(svm.support_, svm.dual_coef_[0], strict=True):
            normal += alpha / scale * (train.volumes[row] - mean)
        # The support vectors are participants' own voxels, so only their weighted sum is kept.
        sigmoid = np.array([best.slope, best.intercept])
        return self.restore(mean.shape, {"mean": mean, "normal": normal, "offset": svm.intercept_, "sigmoid": sigmoid})

    def restore(self, shape: tuple[int, ...], state: Mapping[str, np.ndarray]) -> adpatch.FittedNetwork:
        from scipy.special import expit

        mean, normal, (slope, intercept) = state["mean"], state["normal"], state["sigmoid"]

        def predict(crops: adpatch.Crops) -> tuple[np.ndarray, np.ndarray]:
            distances = np.array([np.sum((volume - mean) * normal) for volume in crops.volumes]) + state["offset"]
            odds = slope * distances + intercept
            return expit(odds), odds[:, None]

        return adpatch.FittedNetwork(predict, state=lambda: state)


def inner_folds(train: adpatch.Crops, rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows to fit and the rows to hold out, for each fold. All rows of a subject stay together."""
    from sklearn.model_selection import StratifiedKFold

    subjects, first_rows = np.unique(train.subjects, return_index=True)
    labels = train.labels[first_rows]
    if (smaller := np.bincount(labels, minlength=2).min()) < 2:
        raise adpatch.InputError("it needs 2 training subjects of each class; add subjects or raise train_fraction")
    folds = StratifiedKFold(min(FOLDS, smaller), shuffle=True, random_state=int(rng.integers(2**32)))
    held_out = [np.isin(train.subjects, subjects[some]) for _, some in folds.split(subjects, labels)]
    return [(np.flatnonzero(~rows), np.flatnonzero(rows)) for rows in held_out]


def centred_gram(train: adpatch.Crops) -> tuple[np.ndarray, np.ndarray]:
    """Inner products between subjects' departures from the mean map, and that map, a few slices at a time."""
    from threadpoolctl import threadpool_limits

    count, *shape = train.volumes.shape
    gram, mean = np.zeros((count, count)), np.zeros(shape, np.float32)
    slices = max(1, BLOCK_BYTES // (4 * count * shape[1] * shape[2]))
    with threadpool_limits(1, "blas"):  # the same bits with any number of workers
        for start in range(0, shape[0], slices):
            span = slice(start, start + slices)
            block = train.volumes[:, span]
            mean[span] = block.mean(axis=0, dtype=np.float64)
            block = (block - mean[span]).reshape(count, -1)
            gram += block @ block.T
    return gram, mean


def _calibrate(c: float, distances: np.ndarray, labels: np.ndarray, weights: str | None) -> _Calibration:
    """Platt's sigmoid, fitted to held-out distances."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.utils.class_weight import compute_sample_weight

    spread = max(distances.std(), 1e-6)
    sigmoid = LogisticRegression(class_weight=weights).fit(distances[:, None] / spread, labels)
    slope, intercept = sigmoid.coef_.item() / spread, sigmoid.intercept_.item()
    if slope <= 0:  # nothing was learned: stay near a half, but do not turn the SVM's ranking round
        slope, intercept = 1e-3, 0
    losses = np.logaddexp(0, np.where(labels, -1, 1) * (slope * distances + intercept))
    return _Calibration(np.average(losses, weights=compute_sample_weight(weights, labels)), c, slope, intercept)
