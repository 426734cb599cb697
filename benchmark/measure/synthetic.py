"""How hard is the synthetic cohort? Cross-validates a linear SVM on its voxels, and times the generator."""

import tempfile
import time
from pathlib import Path

import numpy as np
import typer
from sklearn.model_selection import RepeatedStratifiedKFold, cross_validate
from sklearn.svm import SVC

from adpatch._util.store import Store
from adpatch.suite.settings import Box
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch.volumes.synthetic import synthetic_dataset


def gram_matrix(volumes: np.ndarray, mean: np.ndarray) -> np.ndarray:
    gram = np.zeros((len(volumes), len(volumes)))
    for x in range(volumes.shape[1]):
        plane = (volumes[:, x] - mean[x]).reshape(len(volumes), -1)
        gram += plane @ plane.T
    return gram


def main(seed: int = 0, effect: float = 1.0) -> None:
    with tempfile.TemporaryDirectory() as work:
        started = time.process_time()
        dataset = synthetic_dataset(SyntheticSettings(seed=seed, effect=effect), Box(), Store(Path(work)))
        labels = dataset.cohort.subjects["label"].to_numpy()
        print(f"{len(labels)} people, {(time.process_time() - started) / len(labels):.3f} CPU-s each")
        gram = gram_matrix(dataset.volumes, dataset.mean)
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=5, random_state=0)
    metrics = ["accuracy", "balanced_accuracy", "roc_auc"]
    scores = cross_validate(SVC(kernel="precomputed", class_weight="balanced"), gram, labels, cv=folds, scoring=metrics)
    for metric in metrics:
        print(f"{metric}: {scores[f'test_{metric}'].mean():.3f}")


if __name__ == "__main__":
    typer.run(main)
