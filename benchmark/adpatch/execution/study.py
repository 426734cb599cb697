"""A suite with all that it needs, read and checked: its plugins, its data and the store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from adpatch._util.console import say
from adpatch._util.store import Store, replacing
from adpatch._util.tables import write_csv
from adpatch.cohort.assemble import load_cohort
from adpatch.errors import InputError
from adpatch.registry import Registry
from adpatch.report.destination import require_writable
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


@dataclass(frozen=True)
class Study:
    suite: Suite
    registry: Registry
    store: Store
    dataset: Dataset
    test_dataset: Dataset | None
    out: Path

    @property
    def folder(self) -> Path:
        """Where this suite's private files are."""
        return self.store.private_folder(self.suite.name)

    def write_private(self, name: str, table: pd.DataFrame) -> None:
        with replacing(self.folder / name) as temporary:
            write_csv(table, temporary)

    def write_cohorts(self) -> None:
        for prefix, dataset in (("", self.dataset), ("test_", self.test_dataset)):
            if dataset:
                self.write_private(f"{prefix}cohort.csv", dataset.cohort.subjects)
                self.write_private(f"{prefix}exclusions.csv", dataset.cohort.exclusions)


@contextmanager
def open_study(
    name: str | Path,
    data: str | Path | None,
    out: str | Path | None,
    work: str | Path | None,
    settings: Sequence[str],
    *,
    reporting: bool = False,
) -> Iterator[Study]:
    """With `reporting`, an `out` that cannot be written is refused before the minutes that reading a cohort takes."""
    suite = load_suite(name, data=data, settings=settings)
    registry = Registry(suite.plugins)
    suite = resolve_methods(suite, registry)
    out, work = Path(out or Path("reports", suite.name)), Path(work or ".adpatch")
    if (work / suite.name).resolve().is_relative_to(out.resolve()):
        raise InputError(f"--out {out}: is for publishing, but would hold the private {work}; choose another folder")
    if reporting:
        require_writable(out)
    if suite.is_rehearsal:
        say(REHEARSAL_NOTICE)
    store = Store(work)
    with store.in_use():
        assert suite.data is not None
        dataset = _dataset(suite, suite.data, suite.cohort, store)
        second = _second_dataset(suite, dataset, store)
        yield Study(suite, registry, store, dataset, second, out)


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
