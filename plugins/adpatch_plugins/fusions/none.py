from collections.abc import Mapping, Sequence

import numpy as np

import adpatch


class NoFusion(adpatch.Fusion):
    """The only patch's own probability."""

    def parameters(self, sizes: Sequence[int]) -> int:
        if len(sizes) != 1:
            raise ValueError(f"takes one patch, and the sampler gives {len(sizes)}; use concat or vote")
        return 0

    def fit(
        self,
        train: adpatch.Encodings,
        validation: adpatch.Encodings,
        training: adpatch.Training,
        rng: np.random.Generator,
    ) -> adpatch.FittedFusion:
        return self.restore([], {})

    def restore(self, sizes: Sequence[int], state: Mapping[str, np.ndarray]) -> adpatch.FittedFusion:
        return adpatch.FittedFusion(lambda encodings: encodings.probabilities[:, 0], state=dict)
