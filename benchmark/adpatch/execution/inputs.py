"""Reads and checks what a study is made from: its suite, its plugins and its cohorts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from adpatch._util.console import say
from adpatch._util.store import Store
from adpatch.cohort.assemble import load_cohort
from adpatch.errors import InputError
from adpatch.registry import Registry
from adpatch.suite.cohort_settings import CohortSettings
from adpatch.suite.load import load_suite
from adpatch.suite.method_options import resolve_methods
from adpatch.suite.settings import Suite
from adpatch.volumes.build import load_dataset
from adpatch.volumes.dataset import Dataset

REHEARSAL_NOTICE = (
    "REHEARSAL: no data was named, so this is a small run on a SYNTHETIC cohort. It shows that the suite works, and "
    "nothing about Alzheimer's disease.\nFor a real run, add --data with a cohort table or a folder of maps."
)


def read_suite(name: str | Path, data: str | Path | None, settings: Sequence[str]) -> tuple[Suite, Registry]:
    suite = load_suite(name, data=data, settings=settings)
    registry = Registry(suite.plugins)
    return resolve_methods(suite, registry), registry


def read_cohorts(suite: Suite, store: Store) -> tuple[Dataset, Dataset | None]:
    """The cohort to split, and the second cohort if there is one."""
    assert suite.data is not None
    if suite.is_rehearsal:
        say(REHEARSAL_NOTICE)
    dataset = _dataset(suite, suite.data, suite.cohort, store)
    return dataset, _second_dataset(suite, dataset, store)


def _dataset(suite: Suite, data: str, settings: CohortSettings, store: Store, seed_offset: int = 0) -> Dataset:
    if data == "synthetic":
        from adpatch.volumes.synthetic import synthetic_dataset  # SciPy loads slower than a cached cohort does

        synthetic = suite.synthetic.model_copy(update={"seed": suite.synthetic.seed + seed_offset})
        dataset = synthetic_dataset(synthetic, suite.box, store)
    else:
        dataset = load_dataset(load_cohort(data, settings, store.root / "downloads"), suite.box, settings, store)
    labels = dataset.cohort.subjects["label"]
    say(
        f"Data: {'the SYNTHETIC cohort' if data == 'synthetic' else data}, {labels.sum()} {'/'.join(settings.positive)}"
        f" and {(labels == 0).sum()} {'/'.join(settings.negative)}; {len(dataset.cohort.exclusions)} items excluded"
    )
    for warning in dataset.warnings:
        say(f"Warning: {warning}")
    return dataset


def _second_dataset(suite: Suite, first: Dataset, store: Store) -> Dataset | None:
    # A rehearsal reads no real data, so its second cohort is synthetic too.
    data = "synthetic" if suite.is_rehearsal and suite.test_data else suite.test_data
    if data is None:
        return None
    from adpatch.volumes.pair import differences, shared_people

    second = _dataset(suite, data, suite.test_cohort, store, seed_offset=1)
    if len(shared := shared_people(first, second)):
        raise InputError(
            f"{suite.where('test_data')}: {len(shared)} of its people, by ID or by image, are also in the training "
            f"cohort ({', '.join(shared[:5])}); remove them from one, or if only the IDs coincide, rename them"
        )
    warnings = list(differences(first, second))
    for warning in warnings:
        say(f"Warning: {warning}")
    return replace(second, warnings=(*second.warnings, *warnings))
