"""Rough needs of a job, for ordering work, choosing how many workers to start, and telling the time left."""

from collections.abc import Iterable
from math import ceil, prod

from adpatch.execution.job import Fit, Job
from adpatch.execution.sizing import Sizes, shape_of

LIBRARY_BYTES = 1_000_000_000
BYTES_PER_PARAMETER = 28  # the weight, its gradient, Adam's two moments, the best so far, and temporaries
RESIDENT_BYTES = 3_000_000_000  # the most that the trainer holds of its inputs, copies included


def seconds(fit: Fit, job: Job, sizes: Sizes) -> float:
    """About a core's seconds, if no fit stops early. Only the ratios need be right."""
    parameters, training, subjects = sizes.parameters[fit.key], fit.recipe.training, len(job.parts["train"].rows)
    voxels = prod(shape_of(fit, job)) * subjects if fit.patch else 0
    epoch = 7e-8 * voxels + (2e-3 + 4e-9 * parameters) * ceil(subjects / training.batch_size)
    return 0.05 + epoch * (training.epochs if parameters else 1)


def memory(job: Job, sizes: Sizes) -> int:
    """Bytes that a worker needs."""
    subjects = len(job.parts["train"].rows)
    needs = [
        12 * sizes.activations[fit.key] * min(fit.recipe.training.batch_size, subjects)
        + min(8 * subjects * prod(shape_of(fit, job)), RESIDENT_BYTES)
        + BYTES_PER_PARAMETER * sizes.parameters[fit.key]
        for fit in job.networks
    ]
    features = 12 * _subjects(job) * sum(sizes.feature_lengths(job))
    needs += [features + BYTES_PER_PARAMETER * sizes.parameters[fit.key] for fit in job.fusions]
    return LIBRARY_BYTES + max(needs)


def disk(jobs: Iterable[Job], sizes: Sizes) -> int:
    """Bytes of features before compression."""
    return sum(
        {fit.key: 4 * _subjects(job) * (sizes.features[fit.key] or 1) for job in jobs for fit in job.networks}.values()
    )


def _subjects(job: Job) -> int:
    return sum(len(part.rows) for part in job.parts.values())
