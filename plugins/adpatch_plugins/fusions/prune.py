from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

import adpatch
from adpatch_plugins.fusions.concat import Concat


class Prune(Concat):
    """The paper's fusion, of only those patches with the lowest class-balanced validation loss."""

    citation = "Proposed by Shen et al. (2023), Brain Sciences 13:254, doi:10.3390/brainsci13020254"

    keep: PositiveInt | None = None
    """How many patches; by default half, rounded up."""

    def parameters(self, sizes: Sequence[int]) -> int:
        """At most: which patches stay is known only after training."""
        return super().parameters(sorted(sizes)[-self._count(len(sizes)) :])

    def fit(
        self,
        train: adpatch.Encodings,
        validation: adpatch.Encodings,
        training: adpatch.Training,
        rng: np.random.Generator,
    ) -> adpatch.FittedFusion:
        kept = self.best_patches(validation)
        return _on_all_patches(super().fit(_pruned(train, kept), _pruned(validation, kept), training, rng), kept)

    def restore(self, sizes: Sequence[int], state: Mapping[str, np.ndarray]) -> adpatch.FittedFusion:
        weights = dict(state)
        kept = weights.pop("kept").tolist()
        return _on_all_patches(super().restore([sizes[patch] for patch in kept], weights), kept)

    def best_patches(self, validation: adpatch.Encodings) -> list[int]:
        positive, probabilities = validation.labels == 1, validation.probabilities
        losses = sum(
            -np.log(p.clip(1e-7)).mean(axis=0) for p in (probabilities[positive], 1 - probabilities[~positive])
        )
        return sorted(np.argsort(losses, kind="stable")[: self._count(probabilities.shape[1])].tolist())

    def _count(self, patches: int) -> int:
        if self.keep and self.keep > patches:
            raise adpatch.OptionError("keep", f"the sampler gives only {patches} patches; keep that many or fewer")
        return self.keep or (patches + 1) // 2


def _pruned(subjects: adpatch.Encodings, kept: list[int]) -> adpatch.Encodings:
    features = [subjects.features[patch] for patch in kept]
    return replace(subjects, features=features, probabilities=subjects.probabilities[:, kept])


def _on_all_patches(fitted: adpatch.FittedFusion, kept: list[int]) -> adpatch.FittedFusion:
    """A fusion of the kept patches, as one that is given all patches."""

    def state() -> dict[str, np.ndarray]:
        assert fitted.state is not None
        return {**fitted.state(), "kept": np.array(kept)}

    return adpatch.FittedFusion(lambda subjects: fitted.predict(_pruned(subjects, kept)), fitted.history, state)
