from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

import adpatch


class Vote(adpatch.Fusion):
    """The mean of the patches' probabilities, each weighted by its balanced accuracy on the validation set."""

    citation = "Wen et al. (2020), Medical Image Analysis 63:101694, doi:10.1016/j.media.2020.101694"

    min_accuracy: float = Field(0, ge=0, le=1)
    """Patches that validate worse get no vote. If all do, the best still votes."""

    def fit(
        self,
        train: adpatch.Encodings,
        validation: adpatch.Encodings,
        training: adpatch.Training,
        rng: np.random.Generator,
    ) -> adpatch.FittedFusion:
        right = (validation.probabilities >= 0.5) == validation.labels[:, None]
        accuracy = np.mean([right[validation.labels == label].mean(axis=0) for label in (0, 1)], axis=0)
        weights = np.where(accuracy >= min(self.min_accuracy, accuracy.max()), accuracy, 0)
        if not weights.any():
            weights += 1
        return self.restore([], {"weights": weights})

    def restore(self, sizes: Sequence[int], state: Mapping[str, np.ndarray]) -> adpatch.FittedFusion:
        def predict(subjects: adpatch.Encodings) -> np.ndarray:
            return np.average(subjects.probabilities, axis=1, weights=state["weights"]).clip(0, 1)

        return adpatch.FittedFusion(predict, state=lambda: state)
